"""Break a busy cloud under continuous audits, and check who was preempted."""
