"""Shelved instances come back, and only ours."""

import json

from tests.functional import base
from tests.functional.preempting import OLD, RACK
from tests.functional.shell import ShellTestCase
from watcher_preemptible_sandbox import layout, ledger
from watcher_preemptible_sandbox.driver import HOST


class ResumptionTestCase(ShellTestCase):
    def resumption(self, scope=RACK, **parameters):
        template = self.watcher.create_template(scope, strategy="workload_resumption")
        parameters = {
            "cpu_free_percentage": 0,
            "margin_percentage": 0,
            "min_shelved_seconds": 0,
            **parameters,
        }
        return {"parameters": parameters, "template": template, "force": True}


class ResumptionTest(ResumptionTestCase):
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
        (resumed,) = self.cloud.notifications("preemptible.resumed")
        self.assertEqual(ours, resumed["payload"]["resource_id"])
        self.assertSkipped(planned, reshelved, "no longer shelved by preemption")
        self.assertEqual([], self.victims(self.watcher.recommend(**self.resumption([]))["uuid"]))
        self.assertShelved(expired, reshelved, owners)

    def test_what_its_owner_removes_under_notice_is_in_the_history_and_is_resumed(self):
        shelved, deleted = self.old(2)
        alice = self.cloud.users["alice"]
        self.watcher.start_plan(plan := self.plan_for(cpu_free_percentage=100, notice_seconds=3600))
        self.wait_for(lambda: len(self.cloud.notifications("preemptible.notice")) == 2, "notices")
        self.cloud.act(shelved, "shelve", user="alice")
        alice.nova.delete(f"/servers/{deleted}")
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])

        audit = self.resumption([])
        self.watcher.run_plan(self.watcher.recommend(**audit)["uuid"])
        back = self.cloud.server(shelved)
        self.assertEqual(("ACTIVE", {}), (back["status"], back["metadata"]))
        self.assertEqual([], self.victims(self.plan_for([], cpu_free_percentage=100)))

        ledger.catch_up(self.cloud.admin)
        expected = {shelved: ("preempted", "shelve"), deleted: ("preempted", "delete")}
        for user in "alice", "admin":
            rows = json.loads(self.openstack("preemptible", "history", "-f", "json", user=user)[0])
            own = [row for row in rows if row["ID"] in expected]
            self.assertEqual(expected, {row["ID"]: (row["Outcome"], row["Action"]) for row in own})
            self.assertEqual({"shelve", "delete"}, {row["Notice Ended By"] for row in own})

    def test_a_group_comes_back_whole_and_within_its_policy(self):
        terms = {"lifecycle:preempt_policy": "shelve", "lifecycle:preempt_group": "together"}
        self.cloud.create_flavor("job", 4, extra_specs={**layout.SPOT, **terms})
        group, hosts = self.cloud.create_group("anti-affinity"), ["compute-1", "compute-2"]
        members = [self.old(1, "job", host, group=group)[0] for host in hosts]
        self.preempt([], cpu_free_percentage=100)
        self.assertShelved(*members)
        for host in self.cloud.settings.hosts.keys() - {"compute-1"}:
            self.cloud.update_host(host, status="disabled")

        # Both would fit on the one host. The audit's scope has only that.
        refused = self.watcher.recommend(**self.resumption())
        self.assertIn("there is no room for its whole group (2)", refused["status_message"])
        self.cloud.databases.run("watcher", "DELETE FROM actions")  # As a purge would.
        refused = self.watcher.recommend(**self.resumption())
        self.assertIn("there is no room for its whole group (2)", refused["status_message"])
        self.cloud.update_host("compute-2", status="enabled")
        self.watcher.run_plan(self.watcher.recommend(**self.resumption())["uuid"])
        self.assertEqual(hosts, [self.cloud.server(each)[HOST] for each in members])

    def test_it_keeps_out_of_a_pools_headroom_under_a_stock_scheduler(self):
        (server,) = self.old(1, "spot.shelve")
        self.preempt(cpu_free_percentage=100)
        cloud_pool = self.watcher.create_pool(cpu_free_percentage=100)
        refused = self.watcher.recommend(**self.resumption([]))
        self.assertIn("would use up a pool's headroom (1)", refused["status_message"])

        self.watcher.update_audit(cloud_pool, state="CANCELLED")
        self.watcher.create_pool(name="rack", scope=RACK, cpu_free_percentage=100)
        self.watcher.run_plan(self.watcher.recommend(**self.resumption([]))["uuid"])
        self.assertEqual("ACTIVE", self.cloud.status(server))
        self.assertNotEqual("compute-1", self.cloud.server(server)[HOST])


@base.needs_full
class CellsTest(ResumptionTestCase):
    def test_a_server_that_found_room_only_in_another_cell_returns_to_its_own_host(self):
        (server,) = self.old(1, "spot.shelve")
        self.preempt(cpu_free_percentage=100)
        two_cells = self.cloud.create_aggregate("two-cells", "compute-1", "compute-3")
        audit = self.resumption([{"host_aggregates": [{"id": two_cells["id"]}]}])
        pool = self.watcher.create_pool(scope=RACK, cpu_free_percentage=100)
        self.watcher.run_plan(plan := self.watcher.recommend(**audit)["uuid"])
        self.assertEqual("FAILED", self.actions(plan)[server]["state"])
        self.assertEqual([], self.victims(self.watcher.recommend(**audit)["uuid"]))

        self.watcher.update_audit(pool, state="CANCELLED")
        plan = self.watcher.recommend(**audit)["uuid"]
        self.assertEqual([server], self.victims(plan))
        self.watcher.run_plan(plan)
        self.assertEqual("compute-1", self.cloud.server(server)[HOST])
