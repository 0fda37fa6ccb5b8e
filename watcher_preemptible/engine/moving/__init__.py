"""Makes room by live migration, where that saves a victim."""
