"""Build a cloud from Nova and Placement, or from a snapshot file."""
