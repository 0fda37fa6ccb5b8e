"""Sorts the tests into lanes, one for each kind of sandbox, and runs those side by side."""

import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.functional.base import sandbox_kind
from tests.runner.batches import Batches
from tests.runner.outcomes import Tally
from tests.runner.selection import is_marked
from tests.runner.worker import Worker
from watcher_preemptible_sandbox import prerequisites
from watcher_preemptible_sandbox.errors import SandboxError

CORE = "tests.functional.test_core."
# Tests also wait for timers and time-outs, so it takes three workers to use two cores.
WORKERS = 3
TESTS_WORTH_A_SANDBOX = 5


class Lane:
    """Tests that need the same Python and the same kind of sandbox."""

    def __init__(self, name, tests, sandbox="light", python=sys.executable):
        self.name, self.size = name, len(tests)
        self.tally = Tally(name, tests)
        self._batches = Batches(tests)
        self._sandbox, self._python = sandbox, python

    def work(self):
        """Run tests in a new worker, with its own sandbox, until none is left or it dies."""
        if not self._batches:
            return
        kinds = {
            f"SANDBOX_{kind.upper()}": str(int(kind == self._sandbox)) for kind in ("full", "real")
        }
        try:
            with Worker(self._python, {**os.environ, **kinds}) as worker:
                while batch := self._batches.take(worker):
                    for outcome in worker.run([test.id() for test in batch]):
                        self.tally.add(outcome)
        except ConnectionError as death:  # The rest of its batch counts as never run.
            print(f"A worker of {self.name} has died: {death}", flush=True)


def run_all(tests, other_pythons, workers):
    """Run each test on the sandbox that it needs, and return the counts.

    The core tests run on the full sandbox, if there is one, and in each of the other Pythons.
    """
    if os.environ.get("SANDBOX_DIR"):
        given = Lane(sandbox_kind(), tests, sandbox_kind())
        given.work()
        return given.tally.close()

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
            heavy.append(Lane(kind, own, kind))
        except SandboxError as missing:
            left_out += len(own)
            if own:
                print(f"Skipping {len(own)} tests. {missing}")
    small = [Lane("quick", quick), *(Lane(python, core, python=python) for python in other_pythons)]
    if any(lane.name == "full" for lane in heavy):
        light = [test for test in light if test not in core]
    shared = Lane("light", light)

    lanes = [*heavy, *small, shared]
    sizes = [f"{lane.size} tests on {lane.name}" for lane in lanes if lane.size]
    print("Running", ", ".join(sizes) or "no tests", flush=True)
    # A heavy sandbox is a score of processes, so one follows the other. Whoever is free then
    # helps with the light lane, unless it is so short that another sandbox would not pay.
    helpers = min(workers, 1 + shared.size // TESTS_WORTH_A_SANDBOX)
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(_work_in_turn, [heavy, small, *[[shared]] * helpers]))
    return sum((lane.tally.close() for lane in lanes), Counter(skipped=left_out))


def _work_in_turn(lanes):
    for lane in lanes:
        lane.work()
