"""What a process remembers of the cloud, and keeps up by following its changes.

A mirror only proposes. ``readers.hosts`` reads the hosts that matter afresh, and that decides.
"""
