"""Runs all tests in lanes side by side, each with its own sandbox, and adds the results up."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import subunit
import testtools

ROOT = Path(__file__).parents[1]
CORE = "tests.functional.test_core."
# Most tests wait for a service more than they compute, so two share the light lane.
LIGHT_WORKERS = 2


@dataclass
class Lane:
    name: str
    tests: list[str]
    python: str = sys.executable
    full: bool = False
    workers: int = 1


def discover():
    """Return the ids of the tests for the light sandbox, and of those that need the full one."""
    loader = unittest.TestLoader()
    tests = list(
        testtools.iterate_tests(loader.discover(str(ROOT / "tests"), top_level_dir=str(ROOT)))
    )
    if loader.errors:
        sys.exit("\n".join(loader.errors))

    def needs_full(test):
        method = getattr(test, test._testMethodName)
        return hasattr(test, "needs_full") or hasattr(method, "needs_full")

    return [t.id() for t in tests if not needs_full(t)], [t.id() for t in tests if needs_full(t)]


def run(lane):
    """Run a lane with stestr, print each failure as it happens, and return the counts."""
    environment = {**os.environ, "SANDBOX_FULL": str(int(lane.full))}
    environment.pop("SANDBOX_DIR", None)
    outcomes = {}

    def report(test):
        if test["status"] == "exists":  # Only listed so far.
            return
        outcome = {"success": "passed", "skip": "skipped"}.get(test["status"], "failed")
        if test["id"] in lane.tests or outcome == "failed":
            outcomes[test["id"]] = outcome
        first, last = test["timestamps"]
        seconds = (last - first).total_seconds() if first and last else 0
        lines = [f"{outcome} on {lane.name}, {seconds:.0f} s: {test['id']}"]
        for detail in test["details"].values() if outcome != "passed" else ():
            lines.append(b"".join(detail.iter_bytes()).decode(errors="replace"))
        if outcome != "passed" or seconds >= 1:
            print("\n".join(lines), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        command = [lane.python, "-m", "stestr", "--repo-url", folder, "--group-regex", r".*\."]
        command += ["run", "--subunit", "--concurrency", str(lane.workers)]
        if lane.python == sys.executable:
            listed = Path(folder, "tests")
            listed.write_text("\n".join(lane.tests))
            command += ["--load-list", str(listed)]
        else:  # Another release's environment lacks what the other test modules import.
            command += ["--no-discover", CORE.rstrip(".")]
        collector = testtools.StreamToDict(report)
        collector.startTestRun()
        with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as stestr:
            subunit.ByteStreamToStreamResult(stestr.stdout, non_subunit_name="stdout").run(
                collector
            )
        collector.stopTestRun()
    for test_id in sorted(set(lane.tests) - outcomes.keys()):
        outcomes[test_id] = "failed"
        print(f"never ran on {lane.name}: {test_id}")
    return Counter(outcomes.values())


def main():
    parser = argparse.ArgumentParser(prog="python -m tests", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests that match")
    parser.add_argument(
        "--also-on",
        action="append",
        default=[],
        metavar="PYTHON",
        help="run the core tests in this environment too, which holds another release",
    )
    options = parser.parse_args()
    light, full = ([each for each in ids if re.search(options.pattern, each)] for ids in discover())
    core = [each for each in light if each.startswith(CORE)]
    lanes = [Lane("light", light, workers=LIGHT_WORKERS)]
    lanes += [Lane(python, core, python) for python in options.also_on]
    left_out = 0
    if all(
        shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
        for name in ("mariadbd", "rabbitmq-server")
    ):
        lanes.append(Lane("full", core + full, full=True))
    else:
        left_out = len(core + full)
        print(
            f"Skipping {left_out} tests: the full sandbox needs mariadb-server and rabbitmq-server."
        )

    lanes = [lane for lane in lanes if lane.tests]
    print(
        "Running",
        ", ".join(f"{len(lane.tests)} tests on {lane.name}" for lane in lanes),
        flush=True,
    )
    with ThreadPoolExecutor() as pool:
        counts = list(pool.map(run, lanes))
    passed, failed, skipped = (
        sum(each[key] for each in counts) for key in ("passed", "failed", "skipped")
    )
    print(
        f"{passed} passed, {failed} failed"
        + (f", {skipped + left_out} skipped" if skipped + left_out else "")
    )
    return int(bool(failed) or not passed)


if __name__ == "__main__":
    sys.exit(main())
