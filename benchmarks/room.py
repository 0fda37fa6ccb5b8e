"""Time to room on full clouds, against deleting and booting by hand (wall time, medians)"""

import argparse
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.live import running_sandbox
from watcher_preemptible_sandbox import layout, reset, seeding
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.calls import calls_since
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

#: How many hosts, how many boots at once, how many pairs of runs, and the target.
CASES = ((6, 1, 15, 2.0), (200, 10, 7, 2.5), (600, 1, 11, 2.0), (2000, 1, 11, 2.0))
CROWD, CROWDS_NOTICE = 60, 10
# Each of the four workers of the two schedulers has caches of its own to warm.
_WARMING_BOOTS = 4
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
            warming = [cloud.run(boots) for _ in range(-(-_WARMING_BOOTS // boots))]
            runs = [(cloud.run(boots), cloud.run(boots, by_hand=True)) for _ in range(pairs)]
            ours, by_hand = (
                Run(*map(statistics.median, zip(*each, strict=True)))
                for each in zip(*runs, strict=True)
            )
            name = f"{boots} at once" if boots > 1 else "a preempting boot"
            yield Figure(
                f"{name} / by hand, {hosts} hosts",
                ours.seconds / by_hand.seconds,
                at_most=target,
                detail=f"{ours.seconds:.2f} s against {by_hand.seconds:.2f} s; "
                f"the first {warming[0].seconds:.2f} s",
            )
            one = boots == 1
            yield Figure(
                "  HTTP calls of all services",
                ours.calls,
                at_most=45 if one else None,
                detail=f"by hand {by_hand.calls:g}",
            )
            yield Figure("  servers listed", ours.servers_listed, at_most=100 if one else None)
        yield from crowd(sandbox)


def crowd(sandbox: Sandbox) -> Iterator[Figure]:
    """Boot many at once on a full cloud, on which each needs one victim that is owed a notice."""
    cloud = FullCloud(sandbox, 6, per_host=CROWD // len(layout.HOSTS), notice=CROWDS_NOTICE)
    # It raises unless all are ACTIVE, with one victim each.
    run = cloud.run(CROWD)
    detail = f"all ACTIVE after {run.seconds:.0f} s, with {CROWD} victims"
    yield Figure(
        f"{CROWD} at once, with a notice: calls each", run.calls / CROWD, 80, detail=detail
    )


class FullCloud:
    """Only the sandbox's own hosts have a server that makes room alone, and can boot one."""

    def __init__(self, sandbox: Sandbox, hosts: int, per_host: int = 2, notice: int = 0) -> None:
        self._cloud, self._per_host = SandboxDriver(sandbox.settings), per_host
        reset.reset(self._cloud)
        seeding.seed_full(sandbox, hosts - 6)
        Audits(self._cloud.admin.watcher).create_pool(notice_seconds=notice)
        self._hosts: tuple[str, ...] = _LIVE
        self._size = "large" if per_host == 2 else self._create_slices()
        self.fill()

    def run(self, boots: int, by_hand: bool = False) -> Run:
        victims = sorted(self._live("spot"))
        start = time.time()
        with ThreadPoolExecutor(boots) as pool:
            list(pool.map(self._delete, victims[: boots * by_hand]))
            servers = list(pool.map(self._boot, range(boots)))
            self._wait_until_active(servers)
            seconds = time.time() - start
            wait_for(self._plans_have_ended, "the plans to end")
            calls = calls_since(self._cloud.settings, start)
            if (taken := len(victims) - len(self._live("spot"))) != boots:
                raise RuntimeError(f"{boots} boots took {taken} victims")
            list(pool.map(self._delete, servers))
        self.fill()
        return Run(seconds, len(calls), sum(call.servers for call in calls))

    def _create_slices(self) -> str:
        """Make flavors of which ``per_host`` fill a host's memory, and return their size's name."""
        self._hosts = tuple(layout.HOSTS)
        # The hosts have too few vCPUs for so many.
        memory, no_cpu = 16384 // self._per_host, {"resources:VCPU": "0"}
        self._cloud.create_flavor("spot.slice", 1, memory, 1, {**no_cpu, **layout.SPOT})
        self._cloud.create_flavor("ondemand.slice", 1, memory, 1, no_cpu)
        return "slice"

    def fill(self) -> None:
        wait_for(lambda: not self._live("ondemand"), "the servers to go")
        for host in self._hosts:
            for server in self._cloud.boot_many(
                self._per_host - len(self._live("spot", host)), f"spot.{self._size}", host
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
        query = "SELECT id FROM action_plans WHERE state IN ('RECOMMENDED', 'PENDING', 'ONGOING')"
        return not self._cloud.databases.run("watcher", query)

    def _boot(self, _number: int) -> str:
        return self._cloud.boot(f"ondemand.{self._size}", wait=False)

    def _wait_until_active(self, servers: list[str]) -> None:
        # One query for all, of the database, so that watching does not slow the services.
        query = f"SELECT vm_state FROM instances WHERE uuid IN ({', '.join(map(repr, servers))})"
        count, deadline = len(servers), time.time() + 600
        while (states := self._cloud.databases.in_cells(query)) != ["active"] * count:
            if "error" in states or time.time() > deadline:
                raise RuntimeError(f"of {count} servers, the states are {states}")
            time.sleep(_POLL_SECONDS * (1 + count // 20))

    def _delete(self, server: str) -> None:
        self._cloud.admin.nova.delete(f"/servers/{server}")
        query = "SELECT id FROM allocations WHERE consumer_id = :id"
        while self._cloud.databases.run("placement", query, id=server):
            time.sleep(_POLL_SECONDS)
