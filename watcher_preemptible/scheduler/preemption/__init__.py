"""Makes room for a request that found no host. Nothing here imports Nova."""
