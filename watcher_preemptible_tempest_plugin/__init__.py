"""Tempest scenarios for watcher-preemptible."""
