"""Checks an installation, and says what to fix. No check changes anything."""
