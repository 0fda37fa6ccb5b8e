"""The spot quota and the refusals of spot servers, in ``nova-scheduler-preemptible``."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.functional import scheduling
from tests.functional.limits import KeystoneLimits
from tests.functional.shell import ShellTestCase, commands_in
from watcher_preemptible_sandbox import layout

NO_CAPACITY, OVER_QUOTA = "[spot:no-capacity]", "[spot:over-quota]"


class SpotQuotaTest(scheduling.SchedulingTestCase, ShellTestCase):
    options = {
        "nova": {
            "filter_scheduler": scheduling.filters("ImagePropertiesFilter", "CpuUsageFilter"),
            "preemptible": {"cpu_used_ratio": 1.9},
        }
    }

    def setUp(self):
        super().setUp()
        self.limits = self.useFixture(KeystoneLimits(self.cloud))

    def told(self, flavor, user="alice", **options):
        """Return the fault as a member reads it."""
        server = self.cloud.boot(flavor, wait=False, user=user, **options)
        self.cloud.wait_for_status(server, "ERROR")
        return self.cloud.users[user].nova.get(f"/servers/{server}")["server"]["fault"]["message"]

    def resize(self, server, flavor):
        """Return whether Nova takes it as far as the confirmation."""
        self.cloud.act(server, "resize", {"flavorRef": self.cloud.flavor_id(flavor)})
        self.wait_until_idle(server)
        return self.cloud.status(server) == "VERIFY_RESIZE"

    def test_the_manuals_limits_hold_for_concurrent_boots_and_without_keystone(self):
        for command in commands_in("filters"):
            self.openstack(*command)
        self.limits.take_hold()

        def boot(user, count):
            return self.cloud.boot("spot.small", user=user, wait=False, min_count=count)

        # Alice's boots are of one size, so they use up her limit exactly.
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(boot, ["alice", "bob"] * 6, [2, 1, 2, 2, 2, 1] * 2))
        unscheduled = "SELECT id FROM build_requests"
        self.wait_for(lambda: not self.cloud.databases.run("nova_api", unscheduled))

        servers = self.cloud.servers().values()
        faults = [each["fault"]["message"] for each in servers if each["status"] == "ERROR"]
        self.assertEqual([], [each for each in faults if OVER_QUOTA not in each])
        admitted = Counter(each["tenant_id"] for each in servers if each["status"] != "ERROR")
        self.assertEqual(6, admitted[self.cloud.users["alice"].project_id])
        self.assertIn(admitted[self.cloud.users["bob"].project_id], (3, 4))
        self.cloud.boot("ondemand.small")

        # Nova's API needs Keystone too, so only its limits fail.
        self.cloud.databases.run("keystone", "ALTER TABLE registered_limit RENAME TO away")
        self.addCleanup(
            self.cloud.databases.run, "keystone", "ALTER TABLE away RENAME TO registered_limit"
        )
        self.limits.take_hold()
        self.assertEqual(
            f"No valid host was found. {OVER_QUOTA} The project's spot quota does not allow it: "
            "spot:class:VCPU is limited to 6, with 6 in use and 1 more asked for.",
            self.told("spot.small"),
        )
        self.assertIn("limits: not refreshed", self.logged("nova"))

    def test_a_server_counts_all_its_life_and_is_refused_only_for_growing(self):
        self.only("compute-1", "compute-2", "gpu-1")
        gpu = {**layout.SPOT, "pci_passthrough:alias": "gpu:1"}
        self.cloud.create_flavor("spot.whole", extra_specs=gpu)
        self.cloud.boot("spot.whole")
        shelved, moved = self.cloud.boot_many(2, "spot.medium", "compute-1")
        on_demand = self.cloud.boot("ondemand.small", "compute-1")
        self.cloud.act(shelved, "shelve")
        self.limits.set("alice", {"spot:class:VCPU": 4, "spot:class:PGPU": 1})
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")

        self.assertIn("PGPU is limited to 1, with 1 in use", self.told("spot.whole"))
        self.assertIn("VCPU is limited to 4, with 5 in use", self.told("spot.small"))
        self.assertFalse(self.resize(moved, "spot.large"))
        self.assertFalse(self.resize(on_demand, "spot.small"))

        self.cloud.act(shelved, "unshelve")
        self.cloud.wait_for_status(shelved, "ACTIVE")
        self.cloud.act(moved, "os-migrateLive", {"host": None, "block_migration": "auto"})
        self.wait_for(lambda: self.host(moved) != "compute-1", "the migration")
        self.cloud.wait_for_status(moved, "ACTIVE")

        self.assertTrue(self.resize(shelved, "ondemand.medium"))
        self.assertIn("with 5 in use", self.told("spot.small"))
        self.cloud.act(shelved, "confirmResize")
        self.cloud.wait_for_status(shelved, "ACTIVE")
        self.cloud.boot("spot.small")

    def test_on_a_full_cloud_each_refusal_names_its_cause_and_preempts_nobody(self):
        self.limits.set("bob", {"spot:servers": 0, "on-demand:servers": 0})
        shelved = self.cloud.boot("spot.large", "compute-1")
        self.cloud.act(shelved, "shelve")
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        self.only("compute-1")
        # The host has 7.6 cores of CPU time, and 16 GiB.
        self.cloud.create_flavor("spot.fat", ram=8192, extra_specs=layout.SPOT)
        self.assertIn(NO_CAPACITY, self.told("spot.fat", min_count=3))
        spot = self.old(1, "spot.large")
        self.assertIn(NO_CAPACITY, self.told("spot.large"))
        spot += self.old(1, "spot.fat")

        self.assertIn(f"found. {NO_CAPACITY} There is no room", self.told("spot.small"))
        self.assertIn(OVER_QUOTA, self.told("spot.small", "bob"))
        self.assertIn("found. The project's on-demand quota", self.told("ondemand.small", "bob"))
        for name, vcpus, specs in (
            ("huge", 9, {}),
            ("trait", 1, {"trait:HW_CPU_X86_AVX2": "required"}),
            ("unknown", 1, {"resources:CUSTOM_UNKNOWN": "1"}),
        ):
            self.cloud.create_flavor(name, vcpus, extra_specs={**layout.SPOT, **specs})
            self.assertIn("found. No host could", self.told(name))
        image = self.cloud.create_image("other", img_hv_type="vmware")
        self.assertIn("found. No host could", self.told("spot.small", imageRef=image))
        self.assertIn("found. No host could", self.told("spot.gpu", availability_zone="zone-a"))

        self.cloud.act(shelved, "unshelve")
        self.wait_until_idle(shelved)
        request = self.cloud.instance_actions(shelved)[0]["request_id"]
        action = self.cloud.admin.nova.get(f"/servers/{shelved}/os-instance-actions/{request}")
        self.assertIn(NO_CAPACITY, str([e["details"] for e in action["instanceAction"]["events"]]))
        self.assertEqual([], self.audits())
        self.assertUntouched(*spot)
