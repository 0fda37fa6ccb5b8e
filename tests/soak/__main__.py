"""Soak a full sandbox: tenants churn and services break, under continuous audits."""

import argparse
import json
import os
import sys
import time

from tests.functional.base import shared_sandbox
from tests.soak import scenario
from tests.soak.soak import soak
from tests.soak.unguarded.sitecustomize import GUARDS
from watcher_preemptible.sandbox.reset import reset


def say(line):
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="length of the churn")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=GUARDS, help="take a guard out; the soak must fail")
    arguments = parser.parse_args()

    os.environ["SANDBOX_FULL"] = "1"
    say("starting the sandbox")
    sandbox, cloud = shared_sandbox()
    if not sandbox.settings.full:
        parser.error(
            f"SANDBOX_DIR names a light sandbox, {sandbox.directory}; a full one is needed"
        )
    sandbox.restore(scenario.OPTIONS)
    reset(cloud)
    report = soak(sandbox, 60 * arguments.minutes, arguments.seed, arguments.without, say)
    print(json.dumps({**report.figures, "violations": report.violations}, indent=2))
    return 1 if report.violations else 0


if __name__ == "__main__":
    sys.exit(main())
