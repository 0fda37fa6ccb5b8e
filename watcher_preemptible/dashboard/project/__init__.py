"""The panel for tenants. It needs only their API."""
