"""Time to room on full clouds, against deleting and booting by hand (wall time, medians)"""

import argparse
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.live import running_sandbox
from watcher_preemptible_sandbox import reset, seeding
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.calls import calls_since
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

#: How many hosts, how many boots at once, how many pairs of runs, and the target.
CASES = ((6, 1, 11, 2.5), (200, 10, 3, 4), (600, 1, 7, 2.5), (2000, 1, 7, 2.5))
_LIVE = ("compute-1", "compute-2", "compute-3", "compute-4", "gpu-1")
_OLD = 90 * 86400
_POLL_SECONDS = 0.05


class Run(NamedTuple):
    seconds: float
    calls: int
    servers_listed: int


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox(full=True) as sandbox:
        sandbox.configure("nova", seeding.OPTIONS)
        sandbox.use_scheduler("preemptible")
        for hosts, boots, pairs, target in CASES:
            cloud = FullCloud(sandbox, hosts)
            # The first pair warms the caches.
            runs = [(cloud.run(boots), cloud.run(boots, by_hand=True)) for _ in range(1 + pairs)]
            ours, by_hand = (
                Run(*map(statistics.median, zip(*each[1:], strict=True)))
                for each in zip(*runs, strict=True)
            )
            name = f"{boots} at once" if boots > 1 else "a preempting boot"
            yield Figure(
                f"{name} / by hand, {hosts} hosts",
                ours.seconds / by_hand.seconds,
                at_most=target,
                detail=f"{ours.seconds:.2f} s against {by_hand.seconds:.2f} s; "
                f"the first {runs[0][0].seconds:.2f} s",
            )
            one = boots == 1
            yield Figure(
                "  HTTP calls of all services",
                ours.calls,
                at_most=70 if one else None,
                detail=f"by hand {by_hand.calls:g}",
            )
            yield Figure("  servers listed", ours.servers_listed, at_most=100 if one else None)


class FullCloud:
    """Only the sandbox's own hosts have a server that makes room alone, and can boot one."""

    def __init__(self, sandbox: Sandbox, hosts: int) -> None:
        self._cloud = SandboxDriver(sandbox.settings)
        reset.reset(self._cloud)
        seeding.seed_full(sandbox, hosts - 6)
        Audits(self._cloud.admin.watcher).create_pool()
        self._fill()

    def run(self, boots: int, by_hand: bool = False) -> Run:
        victims = sorted(self._live("spot"))
        start = time.time()
        with ThreadPoolExecutor(boots) as pool:
            list(pool.map(self._delete, victims[: boots * by_hand]))
            servers = list(pool.map(self._boot, range(boots)))
            seconds = time.time() - start
            wait_for(self._plans_have_ended, "the plans to end")
            calls = calls_since(self._cloud.settings, start)
            if (taken := len(victims) - len(self._live("spot"))) != boots:
                raise RuntimeError(f"{boots} boots took {taken} victims")
            list(pool.map(self._delete, servers))
        self._fill()
        return Run(seconds, len(calls), sum(call.servers for call in calls))

    def _fill(self) -> None:
        wait_for(lambda: not self._live("ondemand"), "the servers to go")
        for host in _LIVE:
            for server in self._cloud.boot_many(
                2 - len(self._live("spot", host)), "spot.large", host
            ):
                # Not the time of its last change, which in a real cloud never runs backwards.
                self._cloud.backdate(server, _OLD, ("created_at", "launched_at"))

    def _live(self, name: str, host: str = "%") -> list[str]:
        query = (
            "SELECT uuid FROM instances "
            "WHERE deleted = 0 AND display_name LIKE :name AND host LIKE :host"
        )
        return self._cloud.databases.in_cells(query, name=f"{name}%", host=host)

    def _plans_have_ended(self) -> bool:
        query = "SELECT id FROM action_plans WHERE state IN ('PENDING', 'ONGOING')"
        return not self._cloud.databases.run("watcher", query)

    def _boot(self, _number: int) -> str:
        server = self._cloud.boot("ondemand.large", wait=False)
        deadline = time.time() + 120
        # From the database, so that watching does not slow Nova's API.
        query = "SELECT vm_state FROM instances WHERE uuid = :id AND vm_state != 'building'"
        while not (found := self._cloud.databases.in_cells(query, id=server)):
            if time.time() > deadline:
                raise RuntimeError(f"server {server} is {self._cloud.status(server)}")
            time.sleep(_POLL_SECONDS)
        if found != ["active"]:
            raise RuntimeError(f"server {server} is in {found[0]}")
        return server

    def _delete(self, server: str) -> None:
        self._cloud.admin.nova.delete(f"/servers/{server}")
        query = "SELECT id FROM allocations WHERE consumer_id = :id"
        while self._cloud.databases.run("placement", query, id=server):
            time.sleep(_POLL_SECONDS)
