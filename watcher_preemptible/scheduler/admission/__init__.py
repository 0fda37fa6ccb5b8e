"""Where a server may be scheduled: its project's limits, hosts' owners, and room that is kept.

Our scheduler always asks. A stock one asks through the filters.
"""

FRESH_SECONDS = 5
"""A read may take as long again, so a change takes hold within ten seconds."""
