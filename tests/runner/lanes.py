"""Runs tests in lanes side by side. Each worker of a lane has a sandbox of the lane's kind."""

import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.runner.batches import Batches
from tests.runner.outcomes import Tally
from tests.runner.selection import is_marked
from tests.runner.worker import Worker
from watcher_preemptible_sandbox import prerequisites
from watcher_preemptible_sandbox.errors import SandboxError

CORE = "tests.functional.test_core."
# Tests also wait for timers and time-outs, so it takes more workers than cores to use two cores.
LIGHT_WORKERS = 3


@dataclass
class Lane:
    name: str
    tests: list
    python: str = sys.executable
    sandbox: str = "light"
    workers: int = 1


def run_all(tests, other_pythons):
    """Run each test on the sandbox that it needs, the core tests on more, and return the counts."""
    quick = [test for test in tests if not is_marked(test, "needs_sandbox")]
    full = [test for test in tests if is_marked(test, "needs_full")]
    real = [test for test in tests if is_marked(test, "needs_real")]
    elsewhere = {test.id() for test in quick + full + real}
    light = [test for test in tests if test.id() not in elsewhere]
    core = [test for test in light if test.id().startswith(CORE)]

    heavy, left_out = [], 0
    for kind, own in (("full", core + full), ("real", real)):
        try:
            prerequisites.check(kind)
            heavy.append(Lane(kind, own, sandbox=kind))
        except SandboxError as missing:
            left_out += len(own)
            if own:
                print(f"Skipping {len(own)} tests. {missing}")

    side_by_side = [
        [Lane("quick", quick), Lane("light", light, workers=LIGHT_WORKERS)],
        [Lane(python, core, python) for python in other_pythons],
        heavy,  # Each of these is a score of processes, so one follows the other.
    ]
    turns = [[lane for lane in lanes if lane.tests] for lanes in side_by_side]
    sizes = [f"{len(lane.tests)} tests on {lane.name}" for lanes in turns for lane in lanes]
    print("Running", ", ".join(sizes) or "no tests", flush=True)
    with ThreadPoolExecutor() as pool:
        return sum(pool.map(_run_in_turn, turns), Counter(skipped=left_out))


def _run_in_turn(lanes):
    return sum(map(run_lane, lanes), Counter())


def run_lane(lane):
    """Return the counts."""
    tally, batches = Tally(lane.name, lane.tests), Batches(lane.tests)
    with ThreadPoolExecutor(lane.workers) as pool:
        for working in [pool.submit(_work, lane, batches, tally) for _ in range(lane.workers)]:
            working.result()
    return tally.close()


def _work(lane, batches, tally):
    """Run batches in one worker until none is left, or until the worker dies."""
    kinds = {f"SANDBOX_{kind.upper()}": str(int(kind == lane.sandbox)) for kind in ("full", "real")}
    environment = {**os.environ, **kinds}
    environment.pop("SANDBOX_DIR", None)
    try:
        with Worker(lane.python, environment) as worker:
            while batch := batches.take(worker):
                for outcome in worker.run([test.id() for test in batch]):
                    tally.add(outcome)
    except ConnectionError as death:  # The rest of its batch counts as never run.
        print(f"A worker of {lane.name} has died: {death}", flush=True)
