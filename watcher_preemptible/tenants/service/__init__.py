"""The read-only API for tenants."""
