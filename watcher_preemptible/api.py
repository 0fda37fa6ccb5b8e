"""The Python names that programs may rely on. Everything else is internal."""

from watcher_preemptible.common.errors import InvalidFile, InvalidParameters, PreemptibleError
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import load_snapshot, parse_snapshot

__all__ = [
    "InvalidFile",
    "InvalidParameters",
    "Parameters",
    "PreemptibleError",
    "decide",
    "load_snapshot",
    "parse_snapshot",
]
