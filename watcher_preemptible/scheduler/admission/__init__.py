"""Whether a server may be scheduled at all: its project's limits, and the pools' headroom.

Our scheduler always asks. A stock one asks through the filters.
"""
