"""Shelved instances come back, and only ours."""

from tests.functional import base
from tests.functional.preempting import OLD, RACK, PreemptingTestCase
from watcher_preemptible_sandbox.driver import HOST


class ResumptionTestCase(PreemptingTestCase):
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

    def test_it_keeps_out_of_a_pools_headroom_under_a_stock_scheduler(self):
        (server,) = self.old(1, "spot.shelve")
        self.preempt(cpu_free_percentage=100)
        cloud_pool = self.watcher.create_pool(cpu_free_percentage=100)
        refused = self.watcher.recommend(**self.resumption([]))
        self.assertIn("1 would eat a pool's headroom", refused["status_message"])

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
