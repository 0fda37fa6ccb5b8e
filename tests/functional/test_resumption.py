"""Shelved instances come back, and only ours."""

from tests.functional.preempting import OLD, RACK, PreemptingTestCase
from watcher_preemptible_sandbox.driver import HOST


class ResumptionTest(PreemptingTestCase):
    def resumption(self, scope=RACK, **parameters):
        template = self.watcher.create_template(scope, strategy="workload_resumption")
        parameters = {
            "cpu_free_percentage": 0,
            "margin_percentage": 0,
            "min_shelved_seconds": 0,
            **parameters,
        }
        return {"parameters": parameters, "template": template, "force": True}

    def test_longest_waiting_first_with_a_margin_and_no_flapping(self):
        first, second = self.old(2, "spot.medium")
        self.preempt(cpu_free_percentage=75, preemption_mode="shelve")
        self.preempt(cpu_free_percentage=100, preemption_mode="shelve")
        self.assertShelved(first, second)
        self.cloud.boot("ondemand.medium", "compute-1")
        too_soon = self.watcher.recommend(**self.resumption(min_shelved_seconds=3600))
        self.assertIn("2 shelved too recently", too_soon["status_message"])

        # Both would leave exactly 25% free, which the margin forbids.
        resuming = self.resumption(cpu_free_percentage=25, margin_percentage=5)
        audit = self.watcher.create_audit(**resuming, interval=2, auto_trigger=True)
        self.cloud.wait_for_status(first, "ACTIVE")
        self.wait_for_cycles(audit)
        self.assertEqual("compute-1", self.cloud.server(first)[HOST])
        self.assertShelved(second)
        self.assertEqual(
            [first],
            [m["payload"]["resource_id"] for m in self.cloud.notifications("preemptible.resumed")],
        )

        # It was created two hours ago, but its minimum age has begun anew.
        pressed = self.watcher.plan(self.preempt(cpu_free_percentage=75, preemption_mode="shelve"))
        self.assertIn("1 younger than its minimum age", self.message(pressed["audit_uuid"]))
        self.assertEqual("ACTIVE", self.cloud.status(first))

    def test_only_what_we_shelved_last_comes_back(self):
        (expired,) = self.old(1, "spot.shelve", age=3 * OLD)
        self.preempt(max_instance_age=2 * OLD)
        ours, reshelved = self.old(2, "spot.shelve")
        self.preempt(cpu_free_percentage=100)
        owners = self.cloud.boot(
            "spot.shelve", "compute-1", metadata={"lifecycle:preempt_action": "shelve"}
        )
        planned = self.watcher.recommend(**self.resumption([]))["uuid"]
        self.assertEqual({ours, reshelved}, set(self.victims(planned)))

        self.cloud.wait_for_status(reshelved, "SHELVED_OFFLOADED")
        self.cloud.act(reshelved, "unshelve", user="alice")
        self.cloud.wait_for_status(reshelved, "ACTIVE")
        for server in (reshelved, owners):
            self.cloud.act(server, "shelve", user="alice")
            self.cloud.wait_for_status(server, "SHELVED_OFFLOADED")
        self.watcher.run_plan(planned)
        self.assertEqual("ACTIVE", self.cloud.status(ours))
        self.assertSkipped(planned, reshelved, "no longer shelved by preemption")
        self.assertEqual([], self.victims(self.watcher.recommend(**self.resumption([]))["uuid"]))
        self.assertShelved(expired, reshelved, owners)
