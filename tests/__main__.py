"""Runs the tests in lanes side by side, each with its own sandboxes, and adds the results up."""

import argparse
import gc
import os
import sys

from tests.runner.fork_server import quick_starts
from tests.runner.lanes import WORKERS, run_all
from tests.runner.quick import run_quick
from tests.runner.selection import discover, is_marked
from tests.sampling import QUICK_VARIABLE


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests that match")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--quick", action="store_true", help="run the tests that need no sandbox")
    extent.add_argument(
        "--all", action="store_true", help="add the soak, the installation and DevStack"
    )
    parser.add_argument(
        "--also-on",
        action="append",
        default=[],
        metavar="PYTHON",
        help="run the core tests in this environment too, which holds another release",
    )
    parser.add_argument(
        "--workers",
        type=int,
        default=WORKERS,
        metavar="N",
        help=f"run up to this many sandboxes at once (default: {WORKERS})",
    )
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("argument --workers: must be at least 1")
    if options.quick and options.also_on:
        parser.error("argument --also-on: not allowed with argument --quick")
    return options


def main():
    options = parse_arguments()
    if options.quick:
        os.environ[QUICK_VARIABLE] = "1"
    gc.disable()  # Nearly all that the imports make stays.
    found = discover(options.pattern)
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    tests = [test for test in found if options.all or not is_marked(test, "only_with_all")]
    if len(tests) < len(found):
        print(f"Leaving out {len(found) - len(tests)} tests that run only with --all")
    with quick_starts():
        if options.quick:
            counts = run_quick(tests)
        else:
            counts = run_all(tests, options.also_on, options.workers)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return int(bool(counts["failed"]) or not counts["passed"])


if __name__ == "__main__":
    sys.exit(main())
