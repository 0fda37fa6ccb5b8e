"""A month's report from a million spans, against a tenth of that (CPU time and memory)"""

import argparse
import random
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from benchmarks.figures import Figure, cpu_seconds
from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.database import open_database, sqlite_url
from watcher_preemptible.ledger.present import ACTIONS, SERVERS
from watcher_preemptible.ledger.report.month import report_of
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.store import Ledger

SPANS = 1_000_000
MONTH = Period.of_month("2026-01", time.time())
_SPANS_A_SERVER, _PROJECTS, _FLAVORS, _HOSTS = 2, 500, 20, 2000


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    (few_seconds, few_bytes), (seconds, peak) = _report(SPANS // 10), _report(SPANS)
    yield Figure("time", seconds / few_seconds, at_most=12, detail=f"{seconds:.1f} s")
    yield Figure("memory", peak / few_bytes, at_most=12, detail=f"{peak / 2**20:.0f} MiB")


def _report(count: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as directory:
        ledger = Ledger(open_database(sqlite_url(Path(directory, "ledger.sqlite"))))
        _fill(ledger, count)

        def report() -> None:
            made = report_of(ledger, MONTH, ["project", "flavor"], {}, lambda *_: 0.01)
            if made["total"]["servers"] != count // _SPANS_A_SERVER or made["gaps"]:
                raise RuntimeError(f"{made['total']['servers']} servers, {made['gaps']}")

        seconds, _ = cpu_seconds(report, runs=3)
        tracemalloc.start()
        report()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak


def _fill(ledger: Ledger, count: int) -> None:
    chance = random.Random(count)
    specs = {"lifecycle:preemptable": "true"}
    sizes = {"ram": 2048, "disk": 20, "ephemeral": 0, "swap": 0, "extra_specs": specs}
    flavors = [
        {"hash": str(n), "is_spot": True, "body": {"original_name": f"f{n}", "vcpus": n, **sizes}}
        for n in range(1, _FLAVORS + 1)
    ]

    def span(number: int) -> dict[str, object]:
        server, started = number // _SPANS_A_SERVER, chance.randrange(MONTH.start, MONTH.end)
        return {
            "server_id": f"{server:036}",
            "project_id": f"{server % _PROJECTS:032}",
            "flavor": chance.choice(flavors)["hash"],
            "host": f"host-{chance.randrange(_HOSTS)}",
            "zone": "nova",
            "is_shelved": chance.random() < 0.1,
            "on_volume": False,
            "started": started,
            "ended": started + chance.randrange(1, 86400),
        }

    for name in (SERVERS, ACTIONS):
        turn = ledger.take_turn(name, unless_tried_since=time.time())
        assert turn
        turn.end()
    with ledger.writing() as connection:
        connection.execute(sa.insert(tables.flavors), flavors)
        for start in range(0, count, 50_000):
            connection.execute(
                sa.insert(tables.spans), list(map(span, range(start, start + 50_000)))
            )
