"""Pins the strategies' schemas and display names, and the goal's display name and indicators.

Watcher compares them with its database at every start, and cancels operators' audits if any
differs, so they are frozen. If this fails, undo the change and leave the JSON file alone. A new
term is a flavor property or an option.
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
from importlib.metadata import entry_points

def load(group, name):
    (found,) = entry_points(group=group, name=name)
    return found.load()

goal = load("watcher_goals", "workload_optimization")
indicators = goal.get_efficacy_specification().get_indicators_specifications()
found = {goal.get_name(): {
    "display_name": goal.get_translatable_display_name(),
    "efficacy_specification": [indicator.to_dict() for indicator in indicators],
}}
for name in (f"workload_{each}" for each in "preemption request reservation resumption".split()):
    strategy = load("watcher_strategies", name)
    found[strategy.get_name()] = {
        "display_name": strategy.get_translatable_display_name(),
        "goal": strategy.get_goal_name(),
        "parameters_spec": strategy.get_schema(),
    }
# Watcher compares with what comes back from JSON, where a tuple would never be equal.
assert json.loads(json.dumps(found)) == found
print(json.dumps(found))
"""


class SyncedDefinitionsTest(testtools.TestCase):
    def test_they_are_as_released(self):
        found = subprocess.check_output([sys.executable, "-W", "ignore", "-c", _DESCRIBE])
        self.assertEqual(json.loads(PINNED.read_bytes()), json.loads(found), __doc__)
