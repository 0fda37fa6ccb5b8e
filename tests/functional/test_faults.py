"""Services die and stall. Nobody is preempted in doubt, and the audit carries on."""

import math

from tests.functional import base
from tests.functional.preempting import OLD
from tests.functional.test_notice import AT, NoticeTestCase, seconds
from watcher_preemptible_sandbox.driver import TASK_STATE

# Long enough for a healthy call on a busy machine.
IMPATIENT = {"watcher": {"preemptible": {"api_timeout": 8, "api_retries": 0, "delete_timeout": 20}}}


@base.needs_full
class FaultTest(NoticeTestCase):
    options = IMPATIENT

    def test_outages_preempt_nobody_and_the_audit_carries_on(self):
        (server,) = self.old()
        audit = self.keep([], cpu_free_percentage=0)
        self.wait_for_cycles(audit)

        def press(percentage):
            # Through the database, since Watcher's API needs Keystone too.
            statement = "UPDATE audits SET parameters = :values WHERE uuid = :id"
            values = f'{{"cpu_free_percentage": {percentage}}}'
            self.cloud.databases.run("watcher", statement, values=values, id=audit)

        def said():
            query = "SELECT status_message FROM audits WHERE uuid = :id"
            return self.cloud.databases.run("watcher", query, id=audit)[0] or ""

        for service, break_it, complaint in [
            ("keystone", self.sandbox.kill, "Nothing preempted: cannot read"),
            ("keystone", self.sandbox.stall, "Nothing preempted: cannot read"),
            ("placement", self.sandbox.kill, "Nothing preempted: cannot read Placement"),
            ("placement", self.sandbox.stall, "Nothing preempted: cannot read Placement"),
            ("nova-api", self.sandbox.kill, "Nothing preempted: cannot read Nova"),
            ("nova-api", self.sandbox.stall, "Nothing preempted: cannot read Nova"),
            ("mariadb-cell2", self.sandbox.stall, "Nothing preempted: "),
            ("mariadb-cell2", self.sandbox.kill, "Nothing preempted: the cell of host"),
        ]:
            break_it(service)
            press(100)
            self.wait_for(lambda text=complaint: text in said(), f"word of {service}")
            # Lift the pressure with a fault that stays, so that no cycle in flight still has it.
            press('"lifted"')
            self.wait_for(lambda: "lifted" in said(), "the next cycle")
            self.sandbox.start(service)
            self.wait_for(lambda: self.cloud.servers(), f"{service} to be back")
            self.assertUntouched(server)

        press(100)
        self.cloud.wait_for_status(server, "DELETED")
        self.assertEqual(("ONGOING", ""), (self.watcher.audit(audit)["state"], self.message(audit)))

    def test_a_plan_that_starts_in_an_outage_spares_everyone(self):
        (server,) = self.old()
        plan = self.plan_for(cpu_free_percentage=100)
        self.sandbox.stall("placement")
        self.watcher.run_plan(plan)
        self.sandbox.resume("placement")
        self.assertUntouched(server)
        self.assertSkipped(plan, server, "cannot read Placement")

    def test_most_hosts_down_preempts_nobody(self):
        (server,) = self.old()
        for host in ("compute-2", "compute-3", "compute-4", "gpu-1"):
            self.cloud.update_host(host, forced_down=True)
        plan = self.watcher.plan(self.preempt([], cpu_free_percentage=100))
        self.assertIn(
            "4 of the 6 enabled hosts in scope are down", self.message(plan["audit_uuid"])
        )
        self.assertUntouched(server)

    def test_a_delete_on_a_dead_host_ends_at_its_deadline_or_when_nova_knows(self):
        stuck, released = self.old(2)
        self.cloud.set_faults("compute-1", destroy_delay=math.inf)
        first, second = (
            self.plan_for(
                [], cpu_free_percentage=100, max_preemptions=1, preemption_preference=f"age:{way}"
            )
            for way in ("dec", "asc")
        )
        self.watcher.run_plan(first)
        self.assertIn(
            "still holds its allocation on compute-1 after 20 s",
            self.actions(first)[stuck]["status_message"],
        )

        self.watcher.start_plan(second)
        self.wait_for(lambda: self.cloud.server(released)[TASK_STATE] == "deleting", "the delete")
        self.sandbox.kill("compute-1")
        self.cloud.update_host("compute-1", forced_down=True)
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(second)["state"])
        self.assertDeleted(released)
        self.cloud.set_faults("compute-1", destroy_delay=0)

    def test_killing_the_applier_in_mid_plan_harms_nothing(self):
        (deleted,) = self.old(1, age=3 * OLD)
        (shelved,) = self.old(1, "spot.shelve", age=2 * OLD)
        (bystander,) = self.old(1, "spot.large")
        self.cloud.set_faults(shelved, snapshot_delay=math.inf)
        audit = self.keep(cpu_free_percentage=50, notice_seconds=8)

        self.wait_for_notice(deleted, shelved)
        self.sandbox.kill("watcher-applier")
        first_due = self.metadata(deleted)[AT]
        self.sandbox.start("watcher-applier")
        self.wait_for(lambda: self.cloud.server(shelved)[TASK_STATE], "the shelve")
        self.sandbox.restart("watcher-applier")
        alice = self.cloud.users["alice"].project_id
        self.wait_for(self.cloud.images, "the snapshot")
        self.wait_for_cycles(audit, 2)
        # Changing its owner now could undo what Nova writes to it.
        self.assertNotEqual(alice, self.cloud.images()[0]["owner"])
        self.cloud.set_faults(shelved, snapshot_delay=0)

        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        self.cloud.wait_for_status(deleted, "DELETED")
        last_due = self.sent("notice")[deleted]["preempt_at"]
        self.assertGreater(last_due, first_due)
        self.assertGreaterEqual(self.ordered_at(deleted, "delete"), seconds(last_due))
        self.assertEqual({}, self.metadata(shelved))
        self.wait_for(lambda: [i["owner"] for i in self.cloud.images()] == [alice], "the hand-over")
        self.assertUntouched(bystander)
        self.assertEqual("ONGOING", self.watcher.audit(audit)["state"])

    def test_the_next_cycle_withdraws_the_notice_of_a_dead_plan(self):
        (server,) = self.old()
        self.watcher.start_plan(self.plan_for(cpu_free_percentage=100, notice_seconds=3600))
        self.wait_for_notice(server)
        self.sandbox.restart("watcher-applier")
        self.assertIn(AT, self.metadata(server))
        self.plan_for(cpu_free_percentage=0)
        self.assertEqual({}, self.metadata(server))
        self.assertUntouched(server)

    def test_two_appliers_free_the_same_room_once(self):
        self.sandbox.start("watcher-applier-2")
        servers = self.old(4)
        ways = ("dec", "asc", "dec", "asc")
        plans = [
            self.plan_for(cpu_free_percentage=25, preemption_preference=f"age:{w}") for w in ways
        ]
        for plan in plans:
            self.watcher.start_plan(plan)
        appliers = {self.watcher.wait_for_plan(plan)["hostname"] for plan in plans}
        self.assertEqual(2, len(appliers))
        self.assertEqual(3, len(self.cloud.servers().keys() & set(servers)))
