"""The Tempest plugin, run by Tempest."""

import importlib.util

import testtools

from tests.functional import preempting, tempest_run

PLUGIN = "watcher_preemptible_tempest_plugin"


@testtools.skipUnless(importlib.util.find_spec("watcher_tempest_plugin"), "needs the extra tempest")
class TempestTest(preempting.PreemptingTestCase):
    def test_the_scenarios_pass_and_leave_other_spot_servers_alone(self):
        (bystander,) = self.old()

        statuses, failures = tempest_run.run(self.cloud, PLUGIN)

        scenario = f"{PLUGIN}.tests.scenario.test_preemption.TestPreemption.test_"
        expected = {scenario + name: "success" for name in ("delete", "shelve", "scope", "request")}
        self.assertEqual(expected, statuses, failures)
        self.assertUntouched(bystander)
        self.assertEqual([bystander], list(self.cloud.servers()))
