"""Shares a cloud among reservations that overlap, so that each cycle makes only its own room."""
