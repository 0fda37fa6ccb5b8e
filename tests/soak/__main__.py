"""Soak a sandbox: tenants churn and services break, under continuous audits."""

import argparse
import json
import os
import sys
import time

from tests.functional import base
from tests.soak import boots, scenario
from tests.soak.soak import soak
from tests.soak.unguarded.sitecustomize import GUARDS
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.reset import reset


def say(line):
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="length of the churn")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--real",
        action="store_true",
        help="use the real sandbox, with guests, volumes, ports and boots that need room",
    )
    parser.add_argument(
        "--boots",
        type=int,
        metavar="N",
        help="in place of the churn, serve N preempting boots while two of each service run",
    )
    parser.add_argument("--without", choices=GUARDS, help="take a guard out; the soak must fail")
    arguments = parser.parse_args()

    if arguments.boots and (arguments.real or arguments.without):
        parser.error("argument --boots: not allowed with --real or --without")

    kind = "real" if arguments.real else "full"
    os.environ.update(SANDBOX_FULL="1", SANDBOX_REAL=str(int(arguments.real)))
    if (found := base.sandbox_kind()) != kind:
        parser.error(f"SANDBOX_DIR names a {found} sandbox; a {kind} one is needed")
    say("starting the sandbox")
    try:
        sandbox, cloud = base.shared_sandbox()
    except SandboxError as error:
        sys.exit(str(error))
    options = boots.OPTIONS if arguments.boots else scenario.OPTIONS
    sandbox.restore(options, "preemptible" if arguments.real or arguments.boots else "stock")
    reset(cloud)
    if arguments.boots:
        report = boots.soak_boots(sandbox, arguments.boots, arguments.seed, say)
    else:
        report = soak(sandbox, 60 * arguments.minutes, arguments.seed, arguments.without, say)
    print(json.dumps({**report.figures, "violations": report.violations}, indent=2))
    return 1 if report.violations else 0


if __name__ == "__main__":
    sys.exit(main())
