"""Pins what Watcher compares at every start. Any change there cancels operators' audits.

To make one on purpose, run ``python -m tests.unit.test_synced_definitions``, and say in the
release notes that operators must apply their audit file again.
"""

import json
import pathlib
import subprocess
import sys

import testtools

PINNED = pathlib.Path(__file__).with_name("synced_definitions.json")

# In a process of its own, since Watcher's options cannot share one with Nova's.
_DESCRIBE = """
import json
from watcher_preemptible.goal import WorkloadOptimization as goal
from watcher_preemptible.strategies.preemption import WorkloadPreemption
from watcher_preemptible.strategies.resumption import WorkloadResumption

indicators = goal.get_efficacy_specification().get_indicators_specifications()
found = {goal.get_name(): {
    "display_name": goal.get_translatable_display_name(),
    "efficacy_specification": [indicator.to_dict() for indicator in indicators],
}}
for strategy in (WorkloadPreemption, WorkloadResumption):
    found[strategy.get_name()] = {
        "display_name": strategy.get_translatable_display_name(),
        "goal": strategy.get_goal_name(),
        "parameters_spec": strategy.get_schema(),
    }
# Watcher compares with what comes back from JSON, where a tuple would never be equal.
assert json.loads(json.dumps(found)) == found
print(json.dumps(found, indent=1, sort_keys=True))
"""


def definitions():
    return subprocess.check_output([sys.executable, "-W", "ignore", "-c", _DESCRIBE])


class SyncedDefinitionsTest(testtools.TestCase):
    def test_no_change_is_an_accident(self):
        self.assertEqual(json.loads(PINNED.read_bytes()), json.loads(definitions()), __doc__)


if __name__ == "__main__":
    PINNED.write_bytes(definitions())
