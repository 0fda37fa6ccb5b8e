"""Benchmarks. Each module here that has ``measure(options) -> Iterable[Figure]`` is a part."""
