"""Watcher actions."""
