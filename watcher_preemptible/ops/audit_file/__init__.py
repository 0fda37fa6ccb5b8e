"""Makes Watcher's continuous audits match a YAML file."""
