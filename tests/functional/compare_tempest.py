"""Run watcher-tempest-plugin's API tests without this plugin and with it, and compare.

It takes minutes, so it is no test: run ``python -m tests.functional.compare_tempest``.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from tests.functional import tempest_run
from watcher_preemptible_sandbox.audits import STRATEGY
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver

# Watcher's default. At the sandbox's pace, a continuous audit's start often undoes its cancelling.
_USUAL_PACE = {"watcher_decision_engine": {"continuous_audit_interval": 10}}


def _hiding_entry_points(directory):
    """Of two distributions with one name, only the first on the path has its entry points read."""
    shadow = Path(directory, "path", "watcher_preemptible-0.dist-info")
    shadow.mkdir(parents=True)
    (shadow / "METADATA").write_text("Name: watcher-preemptible\nVersion: 0\n")
    return {"PYTHONPATH": str(shadow.parent)}


def _statuses(with_plugin):
    with tempfile.TemporaryDirectory() as directory:
        sandbox = Sandbox(Path(directory, "sandbox"))
        path = {} if with_plugin else _hiding_entry_points(directory)
        try:
            with mock.patch.dict(os.environ, path):
                sandbox.up()
                sandbox.configure("watcher", _USUAL_PACE)
            cloud = SandboxDriver(sandbox.settings)
            strategies = cloud.admin.watcher.get("/strategies")["strategies"]
            if (STRATEGY in {each["name"] for each in strategies}) != with_plugin:
                sys.exit(f"Watcher {'lacks' if with_plugin else 'still has'} {STRATEGY}")
            statuses, failures = tempest_run.run(cloud, r"^watcher_tempest_plugin\.tests\.api\.")
        finally:
            sandbox.down()
    print(failures)
    print("With" if with_plugin else "Without", "the plugin:", dict(Counter(statuses.values())))
    return statuses


def main():
    before, after = _statuses(with_plugin=False), _statuses(with_plugin=True)
    changed = sorted({name for name, _status in before.items() ^ after.items()})
    for name in changed:
        print(f"{name}: {before.get(name)} without the plugin, {after.get(name)} with it")
    if changed or "success" not in after.values():
        sys.exit("The results differ" if changed else "No test passed")


if __name__ == "__main__":
    main()
