"""What ran, and what happened to it: the cloud's changes, written down as they happen.

``follower`` writes, ``store`` keeps, and ``queries`` and ``report`` read. No decision needs it.
"""
