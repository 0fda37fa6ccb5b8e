"""Whether a server may be scheduled at all: its project's limits, and the pools' headroom.

Our scheduler always asks. A stock one asks through the filters.
"""

FRESH_SECONDS = 5
"""A read may take as long again, so a change takes hold within ten seconds."""
