"""The Preemption panel of Horizon's admin dashboard."""
