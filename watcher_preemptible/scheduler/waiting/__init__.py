"""A request that waits for room. Nothing here imports Nova."""
