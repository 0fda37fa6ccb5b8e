"""Reads and deletions on real services, against Watcher's own (wall time, median of 3)"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.figures import Figure
from watcher_preemptible_sandbox import reset, seeding
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver

RUNS = 3
DELETIONS = 50


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    with running_sandbox() as sandbox:
        yield from _reads(sandbox)
    with running_sandbox() as sandbox:
        yield _deletions(SandboxDriver(sandbox.settings))
    with running_sandbox(full=True) as sandbox:
        yield from _later_cycles(sandbox)


@contextlib.contextmanager
def running_sandbox(full: bool = False, with_ledger: bool = False) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as directory:
        sandbox = Sandbox(directory)
        sandbox.up(full)
        if not with_ledger:  # It would read every added host beside what is measured.
            sandbox.kill("preemptible")
        try:
            yield sandbox
        finally:
            sandbox.down()


def timed(sandbox: Sandbox, part: str, runs: int = RUNS) -> tuple[dict[str, float], dict[str, int]]:
    """Return seconds and calls. Each run is a new process, which remembers nothing."""
    config = str(sandbox.settings.config_file("watcher"))
    command = [sys.executable, "-Wignore", "-m", "benchmarks.live_reads", part, config]
    found = [json.loads(subprocess.check_output(command)) for _ in range(runs)]
    return (
        {name: statistics.median(run[name]["seconds"] for run in found) for name in found[0]},
        {name: max(run[name]["calls"] for run in found) for name in found[0]},
    )


def _later_cycles(sandbox: Sandbox) -> Iterator[Figure]:
    seeding.seed_full(sandbox, 600 - 6)
    seconds, calls = timed(sandbox, "later_cycles")
    full = f"a full read {seconds['full read']:.1f} s, {calls['full read']} calls"
    yield Figure(
        "a first cycle that is short / a full read, 600 hosts",
        seconds["first"] / seconds["full read"],
        at_most=1 / 2,
        detail=f"{seconds['first']:.2f} s, {calls['first']} calls; {full}",
    )
    for name in ("short", "out of reach"):
        yield Figure(
            f"a later cycle that is {name} / a full read, 600 hosts",
            seconds[name] / seconds["full read"],
            at_most=1 / 20,
            detail=f"{seconds[name]:.2f} s, {calls[name]} calls; {full}",
        )


def _reads(sandbox: Sandbox) -> Iterator[Figure]:
    seeding.seed(sandbox, hosts=200, full_hosts=50, servers=2000)
    seconds, calls = timed(sandbox, "against_watcher")
    stock = f"Watcher's model {seconds['stock']:.1f} s, {calls['stock']} calls"
    for name, share in (("first idle cycle", 20), ("later idle cycle", 100), ("full read", 3)):
        detail = f"{seconds[name]:.2f} s, {calls[name]} calls; {stock}"
        yield Figure(
            f"{name} / Watcher's model build",
            seconds[name] / seconds["stock"],
            at_most=1 / share,
            detail=detail,
        )
    yield Figure("calls in a later idle cycle", calls["later idle cycle"], at_most=6)


def _deletions(cloud: SandboxDriver) -> Figure:
    watcher = Audits(cloud.admin.watcher)

    def ours(_servers: list[str]) -> dict[str, Any]:
        return watcher.recommend({"ram_free_percentage": 100, "min_instance_age": 0})

    def stock(servers: list[str]) -> dict[str, Any]:
        template = watcher.create_template(goal="unclassified", strategy="actuator")
        actions = [
            {"action_type": "delete", "resource_id": each, "input_parameters": {}}
            for each in servers
        ]
        return watcher.recommend({"actions": actions}, template=template)

    seconds: dict[Any, list[float]] = {ours: [], stock: []}
    for planner in [ours, stock] * RUNS:
        reset.reset(cloud)
        # Without vCPUs, this many fit on the sandbox's hosts.
        specs = {"lifecycle:preemptable": "true", "resources:VCPU": "0"}
        cloud.create_flavor("tiny", ram=64, disk=1, extra_specs=specs)
        plan = planner(cloud.boot_many(DELETIONS, "tiny"))
        cloud.set_faults(destroy_delay=3)
        start = time.perf_counter()
        state = watcher.run_plan(plan["uuid"])["state"]
        seconds[planner].append(time.perf_counter() - start)
        if state != "SUCCEEDED" or cloud.servers():
            raise RuntimeError(f"the plan ended {state}, and {len(cloud.servers())} servers remain")
    our_time, stock_time = (statistics.median(seconds[planner]) for planner in (ours, stock))
    detail = f"{our_time:.1f} s against {stock_time:.1f} s"
    return Figure(
        f"{DELETIONS} deletions / Watcher's delete",
        our_time / stock_time,
        at_most=0.4,
        detail=detail,
    )
