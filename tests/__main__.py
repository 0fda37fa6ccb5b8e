"""Runs all tests in lanes side by side, each with its own sandbox, and adds the results up."""

import argparse
import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import unittest
import warnings
from collections import Counter, defaultdict
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import subunit
import testtools

from watcher_preemptible_sandbox import prerequisites
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.errors import SandboxError

ROOT = Path(__file__).parents[1]
CORE = "tests.functional.test_core."
# Most tests wait for a service more than they compute, so two share the light lane.
LIGHT_WORKERS = 2
QUICK_WORKERS = 2


@dataclass
class Lane:
    name: str
    tests: list[str]
    python: str = sys.executable
    sandbox: str = "light"
    workers: int = 1


class Tally:
    """The outcomes of one lane. Prints each failure, skip and slow test as it is added."""

    def __init__(self, lane):
        self._lane = lane
        self._outcomes = {}

    def add(self, test_id, outcome, seconds, details):
        if test_id in self._lane.tests or outcome == "failed":
            self._outcomes[test_id] = outcome
        if outcome != "passed" or seconds >= 1:
            heading = f"{outcome} on {self._lane.name}, {seconds:.0f} s: {test_id}"
            print("\n".join([heading, *details]), flush=True)

    def close(self):
        """Return the counts. A test that never ran has failed."""
        for test_id in sorted(set(self._lane.tests) - self._outcomes.keys()):
            self._outcomes[test_id] = "failed"
            print(f"never ran on {self._lane.name}: {test_id}")
        return Counter(self._outcomes.values())


def collector(add):
    """Return a stream result that calls ``add`` with the arguments of ``Tally.add``."""

    def on_test(test):
        if test["status"] == "exists":  # Only listed so far.
            return
        outcome = {"success": "passed", "skip": "skipped"}.get(test["status"], "failed")
        first, last = test["timestamps"]
        seconds = (last - first).total_seconds() if first and last else 0
        details = test["details"].values() if outcome != "passed" else ()
        texts = [b"".join(detail.iter_bytes()).decode(errors="replace") for detail in details]
        add(test["id"], outcome, seconds, texts)

    return testtools.StreamToDict(on_test)


def discover(pattern):
    loader = unittest.TestLoader()
    # Nova's libraries warn of their own deprecations as they are imported.
    with warnings.catch_warnings(record=True):
        suite = loader.discover(str(ROOT / "tests"), top_level_dir=str(ROOT))
    if loader.errors:
        sys.exit("\n".join(loader.errors))
    return [test for test in testtools.iterate_tests(suite) if re.search(pattern, test.id())]


def is_marked(test, mark):
    return hasattr(test, mark) or hasattr(getattr(test, test._testMethodName), mark)


def run(lane):
    """Run a lane with stestr, and return the counts."""
    kinds = {f"SANDBOX_{kind.upper()}": str(int(kind == lane.sandbox)) for kind in ("full", "real")}
    environment = {**os.environ, **kinds}
    environment.pop("SANDBOX_DIR", None)
    tally = Tally(lane)
    with tempfile.TemporaryDirectory() as folder:
        command = [lane.python, "-m", "stestr", "--repo-url", folder, "--group-regex", r".*\."]
        command += ["run", "--subunit", "--concurrency", str(lane.workers)]
        if lane.python == sys.executable:
            listed = Path(folder, "tests")
            listed.write_text("\n".join(lane.tests))
            command += ["--load-list", str(listed)]
        else:  # Another release's environment lacks what the other test modules import.
            command += ["--no-discover", CORE.rstrip(".")]
        result = collector(tally.add)
        result.startTestRun()
        with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as stestr:
            subunit.ByteStreamToStreamResult(stestr.stdout, non_subunit_name="stdout").run(result)
        result.stopTestRun()
    return tally.close()


def run_in_turn(lanes):
    return sum(map(run, lanes), Counter())


def run_all(tests, other_pythons):
    full = [test.id() for test in tests if is_marked(test, "needs_full")]
    real = [test.id() for test in tests if is_marked(test, "needs_real")]
    light = [test.id() for test in tests if test.id() not in {*full, *real}]
    core = [each for each in light if each.startswith(CORE)]
    side_by_side = [[Lane("light", light, workers=LIGHT_WORKERS)]]
    side_by_side += [[Lane(python, core, python)] for python in other_pythons if core]
    # Each of these is a score of processes, so one follows the other.
    heavy, left_out = [], 0
    for kind, ids in (("full", core + full), ("real", real)):
        try:
            prerequisites.check(kind)
            heavy.append(Lane(kind, ids, sandbox=kind))
        except SandboxError as missing:
            left_out += len(ids)
            if ids:
                print(f"Skipping {len(ids)} tests. {missing}")

    turns = [[lane for lane in lanes if lane.tests] for lanes in (*side_by_side, heavy)]
    sizes = [f"{len(lane.tests)} tests on {lane.name}" for lanes in turns for lane in lanes]
    print("Running", ", ".join(sizes) or "no tests", flush=True)
    with ThreadPoolExecutor() as pool:
        return sum(pool.map(run_in_turn, turns), Counter(skipped=left_out))


def run_class(test_class, names):
    """Return the arguments of ``Tally.add`` for each of these tests."""
    found = []
    result = testtools.ExtendedToStreamDecorator(collector(lambda *each: found.append(each)))
    result.startTestRun()
    unmarked = AssertionError("A test that starts a sandbox must be marked with base.needs_sandbox")
    with mock.patch.object(Sandbox, "up", side_effect=unmarked):
        unittest.TestSuite(map(test_class, names)).run(result)
    result.stopTestRun()
    return found


def run_quick(tests):
    """Run those that need no sandbox. Each of stestr's processes would import all tests anew."""
    quick = [test for test in tests if not is_marked(test, "needs_sandbox")]
    print(f"Running {len(quick)} tests; {len(tests) - len(quick)} more need a sandbox", flush=True)
    tally = Tally(Lane("quick", [test.id() for test in quick]))
    classes = defaultdict(list)
    for test in quick:
        classes[type(test)].append(test._testMethodName)
    with ProcessPoolExecutor(QUICK_WORKERS, multiprocessing.get_context("fork")) as pool:
        for done in as_completed([pool.submit(run_class, *each) for each in classes.items()]):
            with contextlib.suppress(BrokenExecutor):  # Its tests count as never run.
                for outcome in done.result():
                    tally.add(*outcome)
    return tally.close()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests that match")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--quick", action="store_true", help="run the tests that need no sandbox")
    extent.add_argument(
        "--also-on",
        action="append",
        default=[],
        metavar="PYTHON",
        help="run the core tests in this environment too, which holds another release",
    )
    options = parser.parse_args()
    tests = discover(options.pattern)
    counts = run_quick(tests) if options.quick else run_all(tests, options.also_on)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return int(bool(counts["failed"]) or not counts["passed"])


if __name__ == "__main__":
    sys.exit(main())
