"""The markers in the fault of a refused spot server. Tools look for them, so they never change."""

NO_CAPACITY = "[spot:no-capacity]"
OVER_QUOTA = "[spot:over-quota]"
