"""Spot instances for OpenStack, as a plugin to Watcher and Nova."""
