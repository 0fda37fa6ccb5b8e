"""``nova-scheduler-preemptible`` with no ``[preemptible]`` section."""

import math

from tests.functional import scheduling
from tests.functional.preempting import RACK
from watcher_preemptible_sandbox import layout, reset
from watcher_preemptible_sandbox.client import ApiError


class MakingRoomTest(scheduling.SchedulingTestCase):
    def test_boot_takes_the_fewest_victims(self):
        self.only("compute-1")
        small = self.old(2, "spot.medium", age=9 * 3600)
        (large,) = self.old(1, "spot.large")

        command = "server create --flavor ondemand.large --image tiny --no-network --wait db"
        shown = self.cloud.openstack(*command.split(), "-f", "value", "-c", "status", user="bob")

        self.assertEqual("ACTIVE", shown.stdout.strip())
        self.assertDeleted(large)
        self.assertUntouched(*small)
        self.wait_for_plans_to_end()
        (plan,) = self.all_plans()
        self.assertEqual([large], self.victims(plan["uuid"]))

    def test_a_pools_scope_binds_the_boot_and_its_targets_do_not(self):
        self.only("compute-1", "compute-2")
        (protected,) = self.old(1, "spot.large", user="bob")
        victim, other = self.old(2, "spot.medium", age=600)
        outside = self.old(2, "spot.large", "compute-2")
        self.watcher.update_audit(self.cloud_pool, name="retired:cloud")
        bob = {"exclude": [{"projects": [{"uuid": self.cloud.users["bob"].project_id}]}]}
        self.watcher.create_pool("rack", [*RACK, bob], cpu_free_percentage=100, min_instance_age=60)

        self.cloud.boot("ondemand.medium")

        self.wait_for_plans_to_end()
        self.assertDeleted(victim)
        self.assertUntouched(protected, other, *outside)

    def test_a_pool_orders_by_all_its_hosts_and_the_audit_names_no_other_project(self):
        self.only("compute-1", "compute-2")
        (light,) = self.old(1, "spot.large", user="bob", age=9 * 3600)
        (heavy,) = self.old(1, "spot.large")
        elsewhere = self.old(2, "spot.large", "compute-2")
        self.watcher.update_audit(self.cloud_pool, name="retired:cloud")
        self.watcher.create_pool("fair", preemption_preference="project_usage:dec")

        self.cloud.boot("ondemand.large", "compute-1")

        self.assertEqual([heavy], self.gone([light, heavy, *elsewhere]))
        self.assertNotIn(self.cloud.users["bob"].project_id, str(self.audits()))

    def test_a_boot_that_also_needs_a_shared_provider_gets_its_room(self):
        spot = self.fill("compute-1")
        self.share_addresses(1, "compute-1")
        self.cloud.create_flavor("with.address", extra_specs={"resources:IPV4_ADDRESS": "1"})

        self.cloud.boot("with.address")

        self.assertEqual(spot[:1], self.gone(spot))

    def test_multi_create_with_anti_affinity(self):
        spot = self.fill("compute-1", "compute-2")
        group = self.cloud.create_group("anti-affinity")

        self.boot_in_group(group, "ondemand.small", min_count=2)

        members = self.cloud.servers().keys() - set(spot)
        for member in members:
            self.cloud.wait_for_status(member, "ACTIVE")
        self.assertEqual(["compute-1", "compute-2"], sorted(map(self.host, members)))
        self.assertEqual([spot[0], spot[2]], self.gone(spot))

    def test_unshelve_resize_and_evacuation(self):
        self.only("compute-1", "compute-2")
        shelved, resized, stranded = self.cloud.boot_many(3, "ondemand.medium", "compute-1")
        self.cloud.act(shelved, "shelve")
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        self.cloud.update_host("compute-1", status="disabled")
        spot = self.old(4, "spot.medium", "compute-2")

        self.cloud.act(shelved, "unshelve")
        self.cloud.wait_for_status(shelved, "ACTIVE")
        self.assertEqual(spot[:1], self.gone(spot))

        self.cloud.act(resized, "resize", {"flavorRef": self.cloud.flavor_id("ondemand.large")})
        self.cloud.wait_for_status(resized, "VERIFY_RESIZE")
        self.assertEqual(spot[:3], self.gone(spot))

        self.cloud.update_host("compute-1", forced_down=True)
        self.cloud.act(stranded, "evacuate", {})
        # Nova ends the task a moment before it records the new host.
        self.wait_for(lambda: self.host(stranded) == "compute-2", "the evacuation")
        self.assertEqual(spot, self.gone(spot))

    def test_victims_fall_in_the_zone_and_on_the_named_host(self):
        spot = self.fill("compute-1", "compute-2", "compute-3")

        self.cloud.boot("ondemand.large", availability_zone="zone-b")
        self.assertEqual([spot[4]], self.gone(spot))

        self.cloud.boot("ondemand.large", user="admin", availability_zone="zone-a:compute-2")
        self.assertEqual([spot[2], spot[4]], self.gone(spot))

    def test_concurrent_members_of_a_group_get_room_on_different_hosts(self):
        spot = self.fill("compute-1", "compute-2")
        group = self.cloud.create_group("anti-affinity")

        members = [self.boot_in_group(group, "ondemand.large") for _ in range(2)]

        for member in members:
            self.cloud.wait_for_status(member, "ACTIVE")
        self.assertEqual(["compute-1", "compute-2"], sorted(map(self.host, members)))
        self.assertIn("No host could", self.fault(self.boot_in_group(group, "ondemand.large")))
        self.assertEqual([spot[0], spot[2]], self.gone(spot))

    def test_pinned_cpus_and_a_gpu(self):
        self.only("pinned-1", "gpu-1")
        pinned = self.old(4, "spot.pinned", "pinned-1")
        plain = self.old(1, "spot.small", "gpu-1", age=9 * 3600)
        gpus = self.old(4, "spot.gpu", "gpu-1")

        self.cloud.boot("ondemand.pinned")
        self.cloud.boot("ondemand.gpu")

        self.assertEqual(pinned[:1], self.gone(pinned + plain))
        self.assertEqual(1, len(self.gone(gpus)))


class SparingTest(scheduling.SchedulingTestCase):
    def test_a_hopeless_boot_preempts_nobody_and_is_told_why(self):
        spot = self.fill("compute-1", user="bob")
        self.cloud.create_flavor("huge", vcpus=9)
        self.cloud.create_flavor("filtered", extra_specs={"capabilities:hypervisor_type": "other"})
        self.cloud.create_flavor("trait", extra_specs={"trait:HW_CPU_X86_AVX2": "required"})
        image = self.cloud.create_image("other", img_hv_type="vmware")

        for flavor, fields, why in (
            ("huge", {}, "cannot make room"),
            ("trait", {}, "cannot make room"),
            ("filtered", {}, "No host could take this server"),
            ("ondemand.small", {"imageRef": image}, "No host could take this server"),
        ):
            message = self.refused(flavor, **fields)
            self.assertIn(why, message)
            self.assertFalse([server for server in spot if server in message])
        self.assertUntouched(*spot)

    def test_spot_boots_migrations_and_rebuilds_ask_for_nothing(self):
        self.only("compute-1", "compute-2")
        server = self.cloud.boot("ondemand.large", "compute-2")
        self.cloud.update_host("compute-2", status="disabled")
        spot = self.old(2, "spot.large")
        image = self.cloud.create_image("other", img_hv_type="vmware")

        self.refused("spot.small")
        for action, body in (
            ("os-migrateLive", {"host": None, "block_migration": "auto"}),
            ("migrate", None),
            ("rebuild", {"imageRef": image}),
        ):
            self.cloud.act(server, action, body)
            self.wait_until_idle(server)

        self.assertEqual("compute-2", self.host(server))
        self.assertEqual([], self.audits())
        self.assertUntouched(*spot)

    def test_a_placement_outage_asks_for_nothing(self):
        self.sandbox.kill("placement")

        self.assertIn("A service", self.refused("ondemand.small"))
        self.assertIn("found. A service", self.refused("spot.small"))

        self.assertEqual([], self.audits())

    def test_waiting_boots_count_against_the_quota(self):
        spot = self.fill("compute-1", user="bob")
        project = self.cloud.users["alice"].project_id
        self.cloud.admin.nova.put(f"/os-quota-sets/{project}", {"quota_set": {"cores": 4}})
        self.cloud.set_faults(destroy_delay=math.inf)
        first = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for(self.audits, "an audit")

        second = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for(
            lambda: "waits until the earlier requests" in self.logged("nova"), "its quota check"
        )
        self.cloud.set_faults(destroy_delay=0)

        self.assertIn("quota of cores", self.fault(second))
        self.cloud.wait_for_status(first, "ACTIVE")
        self.assertEqual(spot[:1], self.gone(spot))

    def test_deleting_the_waiting_server_spares_its_victim(self):
        self.cloud.create_flavor("spot.notice", 4, extra_specs=scheduling.WITH_NOTICE)
        spot = self.fill("compute-1", flavor="spot.notice")
        waiting = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for_notice()

        self.cloud.users["alice"].nova.delete(f"/servers/{waiting}")

        self.wait_for_plans_to_end()
        self.assertUntouched(*spot)

    def test_no_room_is_kept_for_a_boot_after_a_reset_of_the_sandbox(self):
        self.cloud.create_flavor("spot.notice", 4, extra_specs=scheduling.WITH_NOTICE)
        self.fill("compute-1", flavor="spot.notice")
        self.cloud.boot("ondemand.large", wait=False)
        self.wait_for_notice()

        reset.reset(self.cloud)

        self.assertEqual("compute-1", self.host(self.cloud.boot("spot.small", "compute-1")))

    def test_a_multi_create_goes_on_without_a_deleted_server(self):
        notice = {**layout.SPOT, "lifecycle:preempt_notice": "4"}
        self.cloud.create_flavor("spot.notice", 4, extra_specs=notice)
        spot = self.fill("compute-1", flavor="spot.notice")
        self.cloud.boot("ondemand.large", wait=False, min_count=2)
        dropped, kept = self.cloud.servers().keys() - set(spot)

        self.cloud.users["alice"].nova.delete(f"/servers/{dropped}")

        self.cloud.wait_for_status(kept, "ACTIVE")
        self.wait_for_plans_to_end()
        self.assertEqual(1, len(self.gone(spot)))

    def test_freed_room_is_kept_from_spot_boots_and_unshelves(self):
        self.only("compute-1", "compute-2")
        shelved = self.cloud.boot("spot.small", "compute-1")
        self.cloud.act(shelved, "shelve")
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        self.cloud.boot("ondemand.large", "compute-1")
        quick, slow = self.old(2, "spot.medium")
        self.cloud.set_faults(slow, destroy_delay=math.inf)
        waiting = self.cloud.boot("ondemand.large", "compute-1", wait=False)
        self.wait_for(lambda: not self.cloud.allocations(quick), "the first victim to go")

        kept = "[spot:no-capacity] The room that is left is kept for on-demand servers"
        self.assertIn(kept, self.refused("spot.small", "compute-1"))
        self.cloud.act(shelved, "unshelve", {"host": "compute-1"})
        self.wait_until_idle(shelved)
        self.assertEqual("SHELVED_OFFLOADED", self.cloud.status(shelved))
        self.assertIn("cannot make room", self.refused("ondemand.small", "compute-1"))
        self.assertEqual("compute-2", self.host(self.cloud.boot("spot.small")))

        self.cloud.set_faults(slow, destroy_delay=0)
        self.cloud.wait_for_status(waiting, "ACTIVE")


class ValidatorTest(scheduling.SchedulingTestCase):
    def test_bad_values_are_refused_and_other_keys_are_not(self):
        path = f"/flavors/{self.cloud.create_flavor('checked')}/os-extra_specs"

        def store(key, value):
            self.cloud.admin.nova.post(path, {"extra_specs": {f"lifecycle:{key}": value}})

        for key, good, bad in (
            ("preemptable", "True", "yes"),
            ("preempt_policy", "Shelve", "stop"),
            ("preempt_notice", "3600", "3601"),
            ("preempt_priority", "-5", "low"),
            ("min_age", "0", "-1"),
            ("max_age", "1", "0"),
        ):
            store(key, good)
            self.assertEqual(400, self.assertRaises(ApiError, store, key, bad).status)
        store("owner", "anything")

        command = "flavor set --property lifecycle:preempt_policy=stop spot.small"
        result = self.cloud.openstack(
            "--os-compute-api-version", "2.86", *command.split(), check=False
        )
        self.assertIn("Validation failed; 'stop'", result.stderr)
