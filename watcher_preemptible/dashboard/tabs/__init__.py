"""The tabs of the operators' panel."""
