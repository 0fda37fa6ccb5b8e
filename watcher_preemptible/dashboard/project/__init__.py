"""The panel for tenants. It reads only their API, and sets a rank through Nova."""
