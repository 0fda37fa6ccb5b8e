"""Plans that have gone stale, and victims that do not go quietly."""

from tests.functional.preempting import PreemptingTestCase
from watcher_preemptible_sandbox.driver import HOST


class StalePlanTest(PreemptingTestCase):
    def resize(self, server, flavor):
        self.cloud.act(server, "resize", {"flavorRef": self.cloud.flavor_id(flavor)}, user="alice")
        self.cloud.wait_for_status(server, "VERIFY_RESIZE")

    def confirm(self, server):
        self.cloud.act(server, "confirmResize")
        self.cloud.wait_for_status(server, "ACTIVE")

    def test_victims_that_changed_after_planning_survive(self):
        flag = "lifecycle:preemptable"
        braked_flavor = self.cloud.create_flavor("braked", extra_specs={flag: "true"})
        on_demand, other_policy, unconfirmed, migrated, deleted, unchanged = self.old(
            6, "spot.small"
        )
        (braked,) = self.old(1, "braked")
        plan = self.plan_for([], cpu_free_percentage=100)
        self.assertEqual(7, len(self.victims(plan)))

        for server, flavor in [(on_demand, "ondemand.small"), (other_policy, "spot.shelve")]:
            self.resize(server, flavor)
            self.confirm(server)
        self.resize(unconfirmed, "spot.medium")
        self.cloud.act(migrated, "os-migrateLive", {"host": "compute-2", "block_migration": "auto"})
        self.wait_for(lambda: self.cloud.server(migrated)[HOST] == "compute-2", "the migration")
        self.cloud.wait_for_status(migrated, "ACTIVE")
        self.cloud.admin.nova.delete(f"/flavors/{braked_flavor}/os-extra_specs/{flag}")
        self.cloud.admin.nova.delete(f"/servers/{deleted}")
        self.cloud.wait_for_status(deleted, "DELETED")

        self.assertEqual("SUCCEEDED", self.watcher.run_plan(plan)["state"])
        self.assertDeleted(unchanged)
        self.assertUntouched(on_demand, other_policy, unconfirmed, migrated, braked)
        self.assertSkipped(plan, on_demand, "its flavor is not preemptible")
        self.assertSkipped(plan, unconfirmed, "being built, migrated or resized")
        self.assertSkipped(plan, migrated, "it has moved to compute-2")
        self.assertSkipped(plan, braked, "its flavor is no longer preemptible")
        self.assertSkipped(plan, deleted, "it is gone")

    def test_a_server_that_nova_refuses_to_shelve_survives(self):
        refused, next_in_line = self.old(2, "spot.shelve")
        # Nova refuses to shelve a server that has never been launched, as it does one with a vTPM.
        self.cloud.databases.in_cells(
            "UPDATE instances SET launched_at = NULL WHERE uuid = :id", id=refused
        )
        free = self.cloud.free("compute-1")["VCPU"]
        target = {"cpu_free_percentage": (free + 1) * 12.5}
        action = self.actions(self.preempt(**target))[refused]
        self.assertEqual("FAILED", action["state"])
        self.assertIn("Nova did not shelve the server", action["status_message"])
        self.preempt(**target)
        self.assertShelved(next_in_line)
        self.assertUntouched(refused)


class LingeringAllocationTest(PreemptingTestCase):
    options = {"nova": {"DEFAULT": {"reclaim_instance_interval": 3600, "shelved_offload_time": -1}}}

    def test_the_allocation_goes_despite_soft_delete_and_no_offloading(self):
        (deleted,) = self.old(1, "spot.small")
        running, shelved_by_owner = self.old(2, "spot.shelve")
        self.cloud.act(shelved_by_owner, "shelve", user="alice")
        self.cloud.wait_for_status(shelved_by_owner, "SHELVED")
        self.preempt(cpu_free_percentage=100)
        self.assertDeleted(deleted)
        self.assertShelved(running, shelved_by_owner)


class BareActionTest(PreemptingTestCase):
    """Actions that another strategy plans, with ``resource_id`` alone."""

    options = {
        "watcher": {
            "watcher_planners.weight": {
                "weights": "preempt_delete:2,preempt_shelve:1",
                "parallelization": "preempt_delete:9,preempt_shelve:9",
            },
        }
    }

    def run_bare(self, *pairs):
        template = self.watcher.create_template(goal="unclassified", strategy="actuator")
        actions = [
            {"action_type": kind, "resource_id": id_, "input_parameters": {}} for kind, id_ in pairs
        ]
        plan = self.watcher.recommend({"actions": actions}, template=template)["uuid"]
        self.watcher.run_plan(plan)
        return plan

    def test_the_filter_is_the_only_check_and_a_second_run_is_harmless(self):
        deleted, shelved = self.old(2, "spot.small")
        (on_demand,) = self.old(1, "ondemand.small")
        (to_shelve,) = self.old(1, "spot.shelve")
        young = self.cloud.boot("spot.small", "compute-1")
        wanted = [("preempt_delete", deleted), ("preempt_shelve", shelved)]
        plan = self.run_bare(
            *wanted, *(("preempt_delete", s) for s in (on_demand, to_shelve, young))
        )
        self.assertDeleted(deleted)
        self.assertShelved(shelved)
        self.assertUntouched(on_demand, to_shelve, young)
        self.assertSkipped(plan, to_shelve, "its policy is now shelve")
        self.assertSkipped(plan, young, "younger than its minimum age")

        again = self.run_bare(*wanted)
        self.assertSkipped(again, deleted, "it is gone")
        self.assertSkipped(again, shelved, "it is on no host")
