"""The main job, on real services. These run on the full sandbox and on other releases."""

import json

from tests.functional.preempting import OLD, RACK, PreemptingTestCase


class CoreTest(PreemptingTestCase):
    def test_one_shot_audit_deletes_exactly_the_expected_servers(self):
        (on_demand,) = self.old(1, "ondemand.small", age=3 * OLD)
        (locked,) = self.old(1, age=2 * OLD, name="=locked \u00e9")
        second, third = self.old(2)
        young = self.cloud.boot("spot.small", "compute-1")
        self.cloud.act(locked, "lock", user="alice")
        template = self.watcher.create_template(RACK)

        created = self.cloud.openstack(
            *f"optimize audit create -a {template} -p cpu_free_percentage=50 -f json".split(),
            *("-p", "skip_locked=False", "-p", "preemption_preference=[('age', 'dec')]"),
        )
        audit = self.watcher.wait_for_audit(json.loads(created.stdout)["UUID"])
        (plan,) = self.watcher.plans(audit["uuid"])
        self.assertUntouched(locked, second)
        self.assertIn("Preempt 2 servers. VCPU free: 0.0% to 50.0%", plan["status_message"])
        self.assertEqual(
            {
                "preempted_instances_count": 2,
                "vcpu_freed": 4,
                "mem_mb_freed": 8192,
                "disk_gb_freed": 80,
            },
            {each["name"]: each["value"] for each in plan["efficacy_indicators"]},
        )
        self.assertEqual([2], [each["value"] for each in plan["global_efficacy"]])
        inputs = self.actions(plan["uuid"])[locked]["input_parameters"]
        self.assertEqual("=locked \u00e9", inputs["resource_name"])
        self.assertEqual(self.cloud.server(locked)["tenant_id"], inputs["project_id"])
        self.assertEqual(
            ("compute-1", "frees 2 VCPU towards 50% free"), (inputs["host"], inputs["reason"])
        )

        self.assertEqual("SUCCEEDED", self.watcher.run_plan(plan["uuid"])["state"])
        self.assertDeleted(locked, second)
        self.assertUntouched(on_demand, third, young)
        self.assertEqual(4, self.cloud.free("compute-1")["VCPU"])

    def test_shelving_by_mode_and_by_flavor_leaves_no_image_behind(self):
        (by_flavor,) = self.old(1, "spot.shelve", age=2 * OLD)
        (by_mode,) = self.old()
        self.preempt(cpu_free_percentage=75)
        self.assertShelved(by_flavor)
        self.assertUntouched(by_mode)
        self.preempt(cpu_free_percentage=100, preemption_mode="shelve")
        self.assertShelved(by_mode)
        project = self.cloud.server(by_mode)["tenant_id"]
        self.assertEqual([project] * 2, [image["owner"] for image in self.cloud.images()])

        self.cloud.act(by_flavor, "unshelve", user="alice")
        self.cloud.users["alice"].nova.delete(f"/servers/{by_mode}")
        self.cloud.wait_for_status(by_flavor, "ACTIVE")
        self.wait_for(lambda: not self.cloud.images(), "the snapshots to go")

    def test_continuous_audit_restores_headroom_and_then_stays_quiet(self):
        first, second, third = self.old(3)
        audit = self.keep(cpu_free_percentage=25)
        self.wait_for_cycles(audit)
        self.assertUntouched(first, second, third)

        on_demand = self.cloud.boot("ondemand.medium", "compute-1")
        self.cloud.wait_for_status(first, "DELETED")
        self.wait_for_cycles(audit, 2)
        self.assertDeleted(first)
        self.assertUntouched(second, third, on_demand)
        self.assertEqual(("ONGOING", ""), (self.watcher.audit(audit)["state"], self.message(audit)))

    def test_a_plan_of_four_of_which_one_is_still_needed_takes_one(self):
        spot = self.old(4, "spot.small")
        on_demand = self.cloud.boot_many(4, "ondemand.small", "compute-1")
        plan = self.plan_for(cpu_free_percentage=50)
        self.assertEqual(spot, self.victims(plan))
        for server in on_demand[:3]:
            self.cloud.admin.nova.delete(f"/servers/{server}")
        self.wait_for(lambda: self.cloud.free("compute-1")["VCPU"] == 3, "the deletions")

        self.watcher.run_plan(plan)
        self.assertDeleted(spot[0])
        self.assertUntouched(*spot[1:])
        self.assertSkipped(plan, spot[1], "not needed")

    def test_two_plans_for_the_same_room_free_it_once(self):
        servers = self.old(4)
        oldest = self.plan_for(cpu_free_percentage=25)
        youngest = self.plan_for(cpu_free_percentage=25, preemption_preference="age:asc")
        self.assertEqual([servers[0], servers[-1]], self.victims(oldest) + self.victims(youngest))

        for plan in (youngest, oldest):
            self.watcher.start_plan(plan)
        for plan in (youngest, oldest):
            self.watcher.wait_for_plan(plan)
        self.assertEqual(2, self.cloud.free("compute-1")["VCPU"])
        self.assertEqual(3, len(self.cloud.servers()))

    def test_a_refused_server_boots_after_an_audit_for_its_flavor(self):
        small = self.old(2, "spot.small", age=2 * OLD)
        (medium,) = self.old()
        (large,) = self.old(1, "spot.large", age=OLD - 60)
        refused = self.cloud.boot("ondemand.large", "compute-1", wait=False)
        self.cloud.wait_for_status(refused, "ERROR")
        self.assertIn("No valid host", self.cloud.server(refused)["fault"]["message"])

        hopeless = self.watcher.recommend(
            {"request_flavor": "ondemand.large", "request_count": 3}, scope=RACK
        )
        self.assertEqual([], self.victims(hopeless["uuid"]))
        self.assertIn("No room can be made for 3 servers", self.message(hopeless["audit_uuid"]))

        plan = self.preempt(request_flavor="ondemand.large", victim_selection="fewest")
        self.assertIn("Room is made on compute-1", self.watcher.plan(plan)["status_message"])
        self.assertDeleted(large)
        self.assertUntouched(*small, medium)
        self.cloud.boot("ondemand.large", "compute-1")

    def test_a_victim_gets_its_notice_and_comes_back_later(self):
        (server,) = self.old(1, "spot.shelve")
        plan = self.preempt(cpu_free_percentage=100, notice_seconds=1)
        self.assertShelved(server)
        self.assertEqual("SUCCEEDED", self.actions(plan)[None]["state"])

        template = self.watcher.create_template(RACK, strategy="workload_resumption")
        parameters = {"cpu_free_percentage": 25, "min_shelved_seconds": 0}
        self.watcher.run_plan(self.watcher.recommend(parameters, template=template)["uuid"])
        self.assertEqual(
            ("ACTIVE", {}), (self.cloud.status(server), self.cloud.server(server)["metadata"])
        )
