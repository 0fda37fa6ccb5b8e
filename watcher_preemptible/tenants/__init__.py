"""For tenants: prices and fleets."""
