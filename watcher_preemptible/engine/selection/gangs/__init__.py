"""Selects among gangs: with regard to server groups, or to the work that is lost."""
