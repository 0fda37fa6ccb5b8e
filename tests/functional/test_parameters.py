"""Parameters as they reach a real Watcher, good and bad."""

import json

from tests.functional.preempting import RACK, PreemptingTestCase
from watcher_preemptible_sandbox.client import ApiError

TARGET = {"cpu_free_percentage": 100}


class RefusalTest(PreemptingTestCase):
    def test_the_schema_refuses_what_it_can_in_few_lines(self):
        template = self.watcher.create_template(RACK)
        for name, parameters in [
            ("cpu_free_percentage", {"cpu_free_percentage": 120}),
            ("cpu_free_percentage", {"min_instance_age": 60}),
            ("min_instance_ages", {**TARGET, "min_instance_ages": 60}),
            ("min_instance_age", {**TARGET, "min_instance_age": -1}),
            ("preemption_mode", {**TARGET, "preemption_mode": "stop"}),
            ("preemption_preference", {**TARGET, "preemption_preference": "age:down"}),
            ("preemption_preference", {**TARGET, "preemption_preference": [["size", "dec"]]}),
            ("resource_free_percentage", {"resource_free_percentage": {"PGPU": "many"}}),
            ("skip_locked", {**TARGET, "skip_locked": "maybe"}),
        ]:
            error = self.assertRaises(
                ApiError, self.watcher.create_audit, parameters, template=template
            )
            body = json.loads(str(error)[str(error).index("{") :])
            message = json.loads(body["error_message"])["faultstring"]
            self.assertIn(name, message)
            self.assertLess(len(message.splitlines()), 25, message)

    def test_the_rest_preempt_nobody_and_are_named(self):
        (server,) = self.old()
        for name, parameters in [
            ("cpu_free_percentage", {"cpu_free_percentage": float("nan")}),
            ("preemption_preference", {**TARGET, "preemption_preference": "resource:vcpus:dec"}),
            ("request_flavor", {**TARGET, "request_flavor": "nosuch"}),
            ("drain_hosts", {**TARGET, "drain_hosts": ["compute-l"]}),
        ]:
            plan = self.watcher.plan(self.preempt(**parameters))
            self.assertIn(f"Nothing preempted: {name}: ", self.message(plan["audit_uuid"]))
        self.assertUntouched(server)

    def test_a_continuous_audit_outlives_an_update_to_invalid_parameters(self):
        audit = self.keep(cpu_free_percentage=10)
        self.wait_for_cycles(audit)
        self.watcher.update_audit(audit, parameters={**TARGET, "min_instance_ages": 99999})
        (server,) = self.old()
        self.wait_for_cycles(audit)
        self.assertIn("min_instance_ages: no such parameter", self.message(audit))
        self.assertUntouched(server)

        self.watcher.update_audit(audit, parameters=TARGET)
        self.cloud.wait_for_status(server, "DELETED")
        self.assertEqual("", self.message(audit))


class DrainTest(PreemptingTestCase):
    def test_draining_empties_a_disabled_host_of_its_candidates(self):
        drained = self.old(2)
        (on_demand,) = self.old(1, "ondemand.small")
        (elsewhere,) = self.old(host="compute-2")
        self.cloud.update_host("compute-1", status="disabled")
        plan = self.watcher.plan(self.preempt([], drain_hosts="compute-1"))
        self.assertDeleted(*drained)
        self.assertUntouched(on_demand, elsewhere)
        self.assertIn("1 server will stay on the drained hosts", self.message(plan["audit_uuid"]))
