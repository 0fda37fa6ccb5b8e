"""All that we use of Nova beyond its filters' interface, its objects and its API.

Any release may change these hooks, so they are checked at start-up.
"""
