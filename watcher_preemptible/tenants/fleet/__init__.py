"""Keeps a number of servers alive, on spot capacity where it can, with a member's credentials."""
