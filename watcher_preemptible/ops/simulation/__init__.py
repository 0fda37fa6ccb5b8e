"""Replays a workload through the real engine, with no cloud behind it."""
