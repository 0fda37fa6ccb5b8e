"""Loading and deciding at 200,000 instances, against json.loads and a tenth of the cloud."""

import argparse
import json
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import cases, clouds
from benchmarks.figures import Figure, cpu_seconds
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.readers.snapshot import load_snapshot

HOSTS = 10_000
LOAD = "load the snapshot"
_LIMITS = {"preference": 3, "fewest": 4}


@dataclass(frozen=True)
class Cost:
    limit: int | None
    seconds: float
    peak_bytes: int
    note: str = ""


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    _seconds, small = _costs(HOSTS // 10)
    parsing, large = _costs(HOSTS)
    yield Figure("json.loads, seconds", parsing)
    for name, cost in large.items():
        detail = f"{cost.seconds:.3f} s, {cost.peak_bytes / 2**20:.0f} MiB{cost.note}"
        yield Figure(f"{name}: times json.loads", cost.seconds / parsing, cost.limit, detail=detail)
    for what, limit in (("seconds", 25), ("peak_bytes", 12)):
        growth = {name: getattr(large[name], what) / getattr(small[name], what) for name in large}
        worst = max(growth, key=growth.__getitem__)
        label = f"ten times the cloud: most growth in {what.replace('_', ' ')}"
        yield Figure(label, growth[worst], limit, detail=worst)


def _costs(host_count: int) -> tuple[float, dict[str, Cost]]:
    """Return the time of ``json.loads``, and the cost of each piece of work."""
    text = json.dumps(clouds.generated(host_count))
    parsing = cpu_seconds(partial(json.loads, text))[0]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "snapshot.json")).write_text(text)
        load = partial(load_snapshot, path)
        held, peak = _memory(load)
        seconds, cloud = cpu_seconds(load)
    costs = {LOAD: Cost(15, seconds, peak)}
    for method, limit in _LIMITS.items():
        for case in cases.GENERATED:
            work = partial(decide, cloud, case.parameters(method))
            seconds, decision = cpu_seconds(work)
            costs[f"{method}, {case.name}"] = Cost(
                limit if case.one_kind or method == "preference" else None,
                seconds,
                held + _memory(work)[1],
                f", {len(decision.victims)} victims{'' if decision.proven else ', not proven'}",
            )
    return parsing, costs


def _memory(work: Callable[[], object]) -> tuple[int, int]:
    """Return the bytes that the result holds, and the most that were in use."""
    tracemalloc.start()
    _result = work()
    usage = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return usage
