"""Choosing victims for the targets. Trials change copies, never the targets that were given."""
