"""Watcher 14 cannot skip an action, so it must not act at all."""

from importlib import metadata

import testtools

from tests.functional.preempting import PreemptingTestCase

REFUSAL = "cannot skip an action; release 15 or later is needed"
WEIGHTS = {"weights": "preempt_delete:1", "parallelization": "preempt_delete:1"}


@testtools.skipUnless(metadata.version("python-watcher").startswith("14."), "needs Watcher 14")
class OldWatcherTest(PreemptingTestCase):
    # The actuator's planner knows only the actions that it has a weight for.
    options = {"watcher": {"watcher_planners.weight": WEIGHTS}}

    def test_an_audit_plans_nothing_and_logs_why(self):
        (server,) = self.old()
        plan = self.preempt(cpu_free_percentage=100)
        self.assertEqual([], self.victims(plan))
        self.assertIn(REFUSAL, self.logged("watcher"))
        self.assertUntouched(server)

    def test_an_action_that_was_written_by_hand_fails(self):
        (server,) = self.old()
        template = self.watcher.create_template(goal="unclassified", strategy="actuator")
        actions = [{"action_type": "preempt_delete", "resource_id": server, "input_parameters": {}}]
        plan = self.watcher.recommend({"actions": actions}, template=template)["uuid"]
        self.watcher.run_plan(plan)
        self.assertEqual("FAILED", self.actions(plan)[server]["state"])
        self.assertIn(REFUSAL, self.logged("watcher"))
        self.assertUntouched(server)
