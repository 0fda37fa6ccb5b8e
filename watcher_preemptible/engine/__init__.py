"""Choosing victims. Pure: no I/O, and no OpenStack service or client."""
