"""The scheduler and the CPU time filter, against stock Nova (wall time, interleaved medians)"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from benchmarks.figures import Figure
from benchmarks.live import _sandbox
from watcher_preemptible.sandbox import seeding
from watcher_preemptible.sandbox.cloud import Cloud
from watcher_preemptible.sandbox.control import Sandbox

PREEMPTIONS = 21
BOOTS = 40
_POLL_SECONDS = 0.03


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with _sandbox() as stock:
        with _sandbox() as ours:
            ours.use_scheduler("preemptible")
            yield _plain_boots(Cloud(ours.settings), Cloud(stock.settings))
            yield _preempting_boots(Cloud(ours.settings))
        yield from _filter(stock)


def _plain_boots(ours: Cloud, stock: Cloud) -> Figure:
    def timed(cloud: Cloud) -> float:
        start = time.perf_counter()
        server = _boot(cloud)
        seconds = time.perf_counter() - start
        _delete(cloud, server)
        return seconds

    name = "boot that needs no preemption / nova-scheduler"
    return _ratio(name, lambda: timed(ours), lambda: timed(stock), BOOTS, at_most=1.05)


def _preempting_boots(cloud: Cloud) -> Figure:
    for host in ("compute-1", "compute-2", "compute-3", "compute-4", "gpu-1"):
        cloud.boot_many(2, "spot.large", host, age=7200)

    def timed(by_hand: bool) -> float:
        before = cloud.servers()
        start = time.perf_counter()
        if by_hand:
            _delete(cloud, next(iter(before)))
        server = _boot(cloud)
        seconds = time.perf_counter() - start
        if len(before.keys() - cloud.servers().keys()) != 1:
            raise RuntimeError("the boot did not take exactly one victim")
        _delete(cloud, server)
        cloud.boot("spot.large", age=7200)
        return seconds

    name = "boot with a preemption / delete and boot by hand"
    return _ratio(name, lambda: timed(False), lambda: timed(True), PREEMPTIONS, at_most=3)


def _filter(sandbox: Sandbox) -> Iterator[Figure]:
    model = Cloud(sandbox.settings).boot("ondemand.small")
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
    name: str, ours: Callable[[], float], theirs: Callable[[], float], runs: int, at_most: float
) -> Figure:
    # The first pair warms the caches.
    pairs = [(ours(), theirs()) for _ in range(1 + runs)][1:]
    our_time, their_time = map(statistics.median, zip(*pairs, strict=True))
    detail = f"{our_time:.2f} s against {their_time:.2f} s"
    return Figure(name, our_time / their_time, at_most=at_most, detail=detail)


def _boot(cloud: Cloud) -> str:
    server = cloud.boot("ondemand.large", wait=False)
    while (status := cloud.status(server)) == "BUILD":
        time.sleep(_POLL_SECONDS)
    if status != "ACTIVE":
        raise RuntimeError(f"server {server} is {status}")
    return server


def _delete(cloud: Cloud, server: str) -> None:
    cloud.admin.nova.delete(f"/servers/{server}")
    while cloud.allocations(server):
        time.sleep(_POLL_SECONDS)
