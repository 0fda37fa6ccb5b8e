"""Runs the tests that need no sandbox, in forks of the process that has imported them."""

import contextlib
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from unittest import mock

from tests.runner import outcomes
from tests.runner.batches import by_class
from tests.runner.selection import is_marked
from watcher_preemptible_sandbox.control import Sandbox

WORKERS = 2


def run_quick(tests):
    """Run those that need no sandbox, and return the counts."""
    quick = [test for test in tests if not is_marked(test, "needs_sandbox")]
    print(f"Running {len(quick)} tests; {len(tests) - len(quick)} more need a sandbox", flush=True)
    tally = outcomes.Tally("quick", quick)
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork")) as pool:
        running = [
            pool.submit(_run_class, type(batch[0]), [test._testMethodName for test in batch])
            for batch in by_class(quick)
        ]
        for done in as_completed(running):
            with contextlib.suppress(BrokenExecutor):  # Its tests count as never run.
                for outcome in done.result():
                    tally.add(outcome)
    return tally.close()


def _run_class(test_class, names):
    """Return the outcome of each of these tests."""
    found = []
    unmarked = AssertionError("A test that starts a sandbox must be marked with base.needs_sandbox")
    with mock.patch.object(Sandbox, "up", side_effect=unmarked):
        outcomes.run(map(test_class, names), found.append)
    return found
