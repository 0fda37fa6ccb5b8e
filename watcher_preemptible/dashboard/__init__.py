"""Horizon's panels: the operators' here, the tenants' in ``project``, and what they share."""
