"""A month of spot servers, for billing and refunds, and what hosts' owners use and lend."""
