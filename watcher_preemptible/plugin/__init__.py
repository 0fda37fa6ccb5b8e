"""What the plugins share inside Watcher's own processes."""
