"""A month of spot servers, for billing and refunds."""
