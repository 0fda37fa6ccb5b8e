"""Loading and deciding at 200,000 instances, against json.loads and a tenth of the cloud."""

import argparse
import json
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import cases, clouds
from benchmarks.figures import Figure, cpu_seconds
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.readers.snapshot import load_snapshot

HOSTS = 10_000
LOAD = "load the snapshot"
PARSE = "json.loads"

Work = dict[str, Callable[[], object]]


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        sizes = [_work(count, Path(folder, f"{count}.json")) for count in (HOSTS // 10, HOSTS)]
        small, large = seconds = [dict.fromkeys(work, float("inf")) for work in sizes]
        # In rounds, so that a busy moment on the machine does not hit all runs of one piece.
        for _round in range(5):
            for work, best in zip(sizes, seconds, strict=True):
                for name, piece in work.items():
                    best[name] = min(best[name], cpu_seconds(piece, runs=1)[0])
        peaks = [_peak_bytes(work) for work in sizes]

    yield Figure(f"{PARSE}, seconds", large[PARSE])
    for name, limit in _limits().items():
        detail = f"{large[name]:.3f} s, {peaks[1][name] / 2**20:.0f} MiB"
        yield Figure(f"{name}: times {PARSE}", large[name] / large[PARSE], limit, detail=detail)
    for what, (before, after), limit in (("time", (small, large), 25), ("memory", peaks, 12)):
        growth = {name: after[name] / before[name] for name in _limits()}
        worst = max(growth, key=growth.__getitem__)
        yield Figure(
            f"ten times the cloud: most growth in {what}", growth[worst], limit, None, worst
        )


def _limits() -> dict[str, int | None]:
    return {
        LOAD: 15,
        **{f"preference, {case.name}": 3 for case in cases.GENERATED},
        **{f"fewest, {case.name}": 4 if case.one_kind else None for case in cases.GENERATED},
    }


def _work(host_count: int, path: Path) -> Work:
    path.write_text(text := json.dumps(clouds.generated(host_count)))
    cloud = load_snapshot(path)
    work: Work = {PARSE: partial(json.loads, text), LOAD: partial(load_snapshot, path)}
    for method in ("preference", "fewest"):
        for case in cases.GENERATED:
            work[f"{method}, {case.name}"] = partial(decide, cloud, case.parameters(method))
    return work


def _peak_bytes(work: Work) -> dict[str, float]:
    """A decision's peak includes the cloud that it is given."""
    usage = {}
    for name in _limits():
        tracemalloc.start()
        _result = work[name]()
        usage[name] = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    cloud = usage[LOAD][0]
    return {name: peak + cloud * (name != LOAD) for name, (_held, peak) in usage.items()}
