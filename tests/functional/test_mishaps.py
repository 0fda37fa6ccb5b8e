"""What goes wrong between the services costs nobody a server, and leaves nothing behind."""

import math
import signal

from tests.functional import base
from tests.functional.mishaps import MishapTestCase
from tests.functional.preempting import RACK
from watcher_preemptible.clients import Clients
from watcher_preemptible.ops.doctor.examine import examine
from watcher_preemptible.ops.exporter.audits import applier_metrics, audit_metrics
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.history import RecentActions
from watcher_preemptible_sandbox import configuration
from watcher_preemptible_sandbox.client import Client
from watcher_preemptible_sandbox.driver import TASK_STATE


class AuditTest(MishapTestCase):
    def test_an_exclusion_that_is_patched_into_a_running_audit_holds(self):
        excluded, other = self.old(2, "spot.large")
        audit = self.keep(cpu_free_percentage=0)
        self.wait_for_cycles(audit)
        scope = [{"compute": [*RACK, {"exclude": [{"instances": [{"uuid": excluded}]}]}]}]
        self.watcher.update_audit(audit, scope=scope, parameters={"cpu_free_percentage": 50})
        self.cloud.wait_for_status(other, "DELETED")
        self.assertUntouched(excluded)

    def test_a_continuous_audit_outlives_failed_writes(self):
        (server,) = self.old()
        audit = self.keep(cpu_free_percentage=0)
        self.wait_for_cycles(audit)

        def fails_again(task):
            before = self.logged("watcher").count(task)
            self.wait_for(lambda: self.logged("watcher").count(task) >= before + 2, task)

        with self.watcher_refuses("UPDATE OF status_message ON audits"):
            self.watcher.update_audit(audit, parameters={"cpu_free_percentage": "nonsense"})
            fails_again("Cannot save the audit's status")
        with self.watcher_refuses("INSERT ON actions"):
            self.watcher.update_audit(audit, parameters={"cpu_free_percentage": 100})
            fails_again("Cannot save the plan")
            self.assertUntouched(server)
        self.cloud.wait_for_status(server, "DELETED")
        self.assertEqual("ONGOING", self.watcher.audit(audit)["state"])

    def test_a_snapshot_is_handed_over_once_glance_is_back(self):
        (server,) = self.old(1, "spot.shelve")
        self.cloud.set_faults(destroy_delay=math.inf)
        self.watcher.start_plan(plan := self.plan_for(cpu_free_percentage=100))
        self.wait_for(lambda: self.cloud.server(server)[TASK_STATE] == "shelving_offloading")
        self.sandbox.kill("glance")
        self.cloud.set_faults(destroy_delay=0)
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])
        self.sandbox.start("glance")
        alice = self.cloud.users["alice"].project_id
        self.assertNotEqual([alice], [image["owner"] for image in self.cloud.images()])
        self.plan_for(cpu_free_percentage=0)
        self.assertEqual([alice], [image["owner"] for image in self.cloud.images()])


class ShutdownTest(MishapTestCase):
    def test_the_guest_is_started_again_if_placement_fails(self):
        (server,) = self.old()
        self.cloud.set_faults(shutdown_delay=math.inf)
        request = {"request_resources": {"VCPU": 8}, "request_hosts": "compute-1"}
        self.watcher.start_plan(plan := self.plan_for(**request, shutdown_seconds=120))
        self.wait_for(lambda: self.cloud.server(server)[TASK_STATE] == "powering-off")

        self.sandbox.kill("placement")

        self.cloud.set_faults(shutdown_delay=0)
        self.watcher.wait_for_plan(plan)
        self.assertIn("cannot read Placement", self.actions(plan)[server]["status_message"])
        self.cloud.wait_for_status(server, "ACTIVE")
        orders = [each["action"] for each in self.cloud.instance_actions(server)]
        self.assertEqual(["start", "stop", "create"], orders)


@base.needs_full
class BlindApplierTest(MishapTestCase):
    def test_the_audit_the_doctor_and_the_exporter_say_so_until_it_recovers(self):
        (server,) = self.old()
        clients = Clients(Client(self.sandbox.settings).session)

        def alarms():
            faults = [f.problem for result in examine(clients) for f in result.faults]
            metrics = [
                *audit_metrics(clients),
                *applier_metrics(RecentActions(ApiRecords(clients), 3600)),
            ]
            raised = {m.name for m in metrics if m.name.endswith("_fault") and m.samples[0].value}
            return sum("has no credentials" in each for each in faults), len(raised)

        self.sandbox.restart("watcher-applier")
        self.addCleanup(self.sandbox.restart, "watcher-applier")
        own = self.sandbox.settings.config_file("watcher-applier.own")
        none = {"auth_type": ""}
        sections = {"DEFAULT": {"host": "controller"}, "nova": none, "watcher_clients_auth": none}
        configuration.write_options(own, sections)
        self.sandbox.process("watcher-applier").send(signal.SIGHUP)
        self.wait_for(lambda: "sandbox: reloaded" in self.logged("watcher-applier"))

        audit = self.keep(cpu_free_percentage=100)
        self.wait_for_cycles(audit, 2)
        self.assertIn("Nothing preempted: the applier skips its actions", self.message(audit))
        self.assertEqual((2, 2), alarms())
        self.assertUntouched(server)

        self.sandbox.restart("watcher-applier")
        self.cloud.wait_for_status(server, "DELETED")
        self.wait_for(lambda: not self.message(audit), "the message to go")
        self.assertEqual((0, 0), alarms())
