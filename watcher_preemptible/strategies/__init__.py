"""Watcher strategies."""
