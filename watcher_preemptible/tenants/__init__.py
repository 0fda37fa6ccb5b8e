"""For tenants: their API, prices and fleets."""
