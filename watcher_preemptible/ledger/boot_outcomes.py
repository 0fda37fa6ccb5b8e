"""How a request for room has ended. The values are stored."""

WAITING = "waiting"
SERVED = "served"
REFUSED = "refused"
ABANDONED = "abandoned"
"""Its owner deleted the server meanwhile."""
