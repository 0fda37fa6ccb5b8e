"""Empty hosts that are held in reserve."""

REASON = "preemptible: spare host"
"""A spare is a compute service that is disabled with exactly this reason."""
