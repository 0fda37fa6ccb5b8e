"""The scheduler and the CPU time filter, against stock Nova (wall time, interleaved medians)"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from benchmarks.figures import Figure
from benchmarks.live import running_sandbox
from watcher_preemptible_sandbox import reset, seeding
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver

BOOTS = 100
_POLL_SECONDS = 0.03
_CHANCE = random.Random(1)


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox() as stock:
        with running_sandbox() as ours:
            ours.use_scheduler("preemptible")
            for each in (ours, stock):
                seeding.seed_full(each, 600)
            Audits(SandboxDriver(ours.settings).admin.watcher).create_pool(cpu_free_percentage=1)
            clouds = SandboxDriver(ours.settings), SandboxDriver(stock.settings)
            yield plain_boots(*clouds, "with a pool", at_most=1.05)
        reset.reset(SandboxDriver(stock.settings))
        yield from _filter(stock)


def plain_boots(
    ours: SandboxDriver,
    stock: SandboxDriver,
    setting: str,
    at_most: float | None,
    flavor: str = "ondemand.large",
) -> Figure:
    """Boot on both clouds in turns, and compare the times."""

    def timed(cloud: SandboxDriver) -> float:
        start = time.perf_counter()
        server = _boot(cloud, flavor)
        seconds = time.perf_counter() - start
        _delete(cloud, server)
        return seconds

    name = f"boot that needs no preemption / nova-scheduler, {setting}"
    return _ratio(name, lambda: timed(ours), lambda: timed(stock), BOOTS, at_most)


def _filter(sandbox: Sandbox) -> Iterator[Figure]:
    model = SandboxDriver(sandbox.settings).boot("ondemand.small")
    seeding.seed(sandbox, hosts=200, full_hosts=0, servers=2000)
    config = sandbox.settings.config_file("nova")
    command = [sys.executable, "-m", "benchmarks.scheduling_calls", str(config), model]
    found = json.loads(subprocess.check_output(command))
    ours, stock = found["with"], found["without"]
    yield Figure(
        "scheduling with CpuUsageFilter / without, 200 hosts",
        ours["seconds"] / stock["seconds"],
        at_most=1.1,
        detail=f"{ours['seconds']:.3f} s against {stock['seconds']:.3f} s",
    )
    yield Figure(
        "the same, while a server is on its way", found["busy"]["seconds"] / stock["seconds"]
    )
    yield Figure("SQL statements that the filter adds", ours["sql"] - stock["sql"], at_most=10)


def _ratio(
    name: str,
    ours: Callable[[], float],
    theirs: Callable[[], float],
    runs: int,
    at_most: float | None,
) -> Figure:
    # The first pair warms the caches.
    pairs = [(ours(), theirs()) for _ in range(1 + runs)][1:]
    our_time, their_time = map(statistics.median, zip(*pairs, strict=True))
    detail = f"{our_time:.2f} s against {their_time:.2f} s"
    return Figure(name, our_time / their_time, at_most=at_most, detail=detail)


def _boot(cloud: SandboxDriver, flavor: str) -> str:
    server = cloud.boot(flavor, wait=False)
    while (status := cloud.status(server)) == "BUILD":
        # Even pauses would round each median up to a poll, which is a sixth of a boot.
        time.sleep(_CHANCE.uniform(0, 2 * _POLL_SECONDS))
    if status != "ACTIVE":
        raise RuntimeError(f"server {server} is {status}")
    return server


def _delete(cloud: SandboxDriver, server: str) -> None:
    cloud.admin.nova.delete(f"/servers/{server}")
    while cloud.allocations(server):
        time.sleep(_POLL_SECONDS)
