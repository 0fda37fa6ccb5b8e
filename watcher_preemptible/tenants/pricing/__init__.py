"""What a flavor costs in a zone, and how likely its servers are to be preempted."""
