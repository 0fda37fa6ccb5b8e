"""A boot, a cycle and the ledger at 10,000 hosts and 100,000 servers (wall time, one run)"""

import argparse
import statistics
from collections.abc import Iterator

import psutil

from benchmarks.figures import Figure
from benchmarks.ledger import commands, starts
from benchmarks.live import running_sandbox, timed
from benchmarks.room import FullCloud
from benchmarks.usage import cost_of
from watcher_preemptible_sandbox import seeding
from watcher_preemptible_sandbox.driver import SandboxDriver

ONLY_BY_NAME = True
HOSTS = 10_000


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox(full=True) as sandbox:
        sandbox.configure("nova", seeding.OPTIONS)
        sandbox.use_scheduler("preemptible")
        full = FullCloud(sandbox, HOSTS)
        warming = [full.run(1) for _ in range(4)]
        yield Figure("the first preempting boot, seconds", warming[0].seconds)
        for name, by_hand in ("a later one", False), ("by hand", True):
            runs = [full.run(1, by_hand) for _ in range(3)]
            detail = f"{statistics.median(run.calls for run in runs)} calls"
            yield Figure(name, statistics.median(run.seconds for run in runs), detail=detail)
        sandbox.kill("nova-scheduler", "nova-scheduler-2")

        seconds, calls = timed(sandbox, "largest", runs=1)
        for name, own in seconds.items():
            yield Figure(f"a cycle, {name}", own, detail=f"{calls[name]} calls")

        first, again = starts(sandbox)
        yield Figure("the ledger's first answer at its first start", first.seconds)
        yield Figure("after a restart", again.seconds)
        for name, work in commands(SandboxDriver(sandbox.settings)).items():
            yield Figure(name, cost_of(sandbox, work).seconds)
        memory = psutil.Process(sandbox.process("preemptible").pid).memory_info().rss
        yield Figure("the service's memory, MiB", memory / 2**20)
