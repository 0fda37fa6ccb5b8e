"""What we did, from Watcher's action records."""
