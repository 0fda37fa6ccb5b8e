"""A small real OpenStack cloud on loopback, for trying the plugin and for testing it."""
