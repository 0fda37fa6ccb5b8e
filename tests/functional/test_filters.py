"""Our filters, in stock ``nova-scheduler``, and CPU time in the strategy."""

import math
import time

from tests.functional import scheduling
from tests.functional.limits import KeystoneLimits
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible_sandbox import layout


class FilterTest(scheduling.SchedulingTestCase):
    """A host has 4 cores, and room for 8 vCPUs."""

    scheduler = "stock"
    options = {
        "nova": {
            "filter_scheduler": scheduling.filters(
                "CpuUsageFilter",
                "PreemptibleHeadroomFilter",
                "PreemptibleOwnersFilter",
                "PreemptibleQuotaFilter",
            ),
            "preemptible": {"cpu_used_ratio": 0.5},
        }
    }

    def throttled(self, name, vcpus, quota, period=100000, ram=512, **specs):
        specs = {"quota:cpu_quota": str(quota), "quota:cpu_period": str(period), **specs}
        return self.cloud.create_flavor(name, vcpus, ram, 1, specs)

    def set_ratio(self, name, ratio, *hosts):
        aggregate = self.cloud.create_aggregate(name, *hosts)
        body = {"set_metadata": {"metadata": {"cpu_used_ratio": ratio}}}
        self.cloud.admin.nova.post(f"/os-aggregates/{aggregate['id']}/action", body)

    def test_spot_servers_leave_the_headroom_to_on_demand_ones(self):
        self.only("compute-1", "compute-2")
        for name, specs in (("spot.fat", layout.SPOT), ("ondemand.fat", {})):
            self.throttled(name, 1, 1000, ram=8192, **specs)
        shelved = self.cloud.boot("spot.fat")
        self.cloud.act(shelved, "shelve")
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        self.keep_headroom(ram_free_percentage=25)

        self.assertIn("[spot:no-capacity]", self.refused("spot.fat", min_count=4))
        self.cloud.boot_many(3, "spot.fat")
        self.refused("spot.fat")
        self.cloud.act(shelved, "unshelve")
        self.wait_until_idle(shelved)

        self.assertEqual("SHELVED_OFFLOADED", self.cloud.status(shelved))
        self.cloud.boot("ondemand.fat")

    def test_a_guest_gets_neither_an_owned_host_nor_reserved_room(self):
        self.only("compute-1", "compute-2")
        for name, specs in (("spot.fat", layout.SPOT), ("ondemand.fat", {})):
            self.throttled(name, 1, 1000, ram=8192, **specs)
        self.cloud.give_hosts("alice", "compute-1")
        self.assertEqual(
            "compute-1", self.host(self.cloud.boot("spot.fat", "compute-1", user="bob"))
        )
        self.assertEqual("compute-2", self.host(self.cloud.boot("ondemand.fat", user="bob")))
        self.refused("ondemand.fat", "compute-1", user="bob")

        alice, always = (
            self.cloud.users["alice"].project_id,
            {"starts": "@yearly", "seconds": 10**8},
        )
        self.watcher.create_reservation(
            "course", interval=600, flavor="ondemand.fat", count=2, project=alice, **always
        )
        time.sleep(FRESH_SECONDS + 1)
        self.assertIn("[spot:no-capacity]", self.refused("spot.fat"))
        self.assertNotIn("[spot", self.refused("ondemand.fat", user="bob"))
        self.cloud.boot_many(2, "ondemand.fat")

    def test_the_quota_and_cpu_time_give_their_reasons(self):
        self.throttled("spot.thin", 1, 1000, **layout.SPOT)
        self.useFixture(KeystoneLimits(self.cloud)).set("bob", {"spot:servers": 2})

        self.assertIn("[spot:no-capacity]", self.refused("spot.large", user="bob"))
        self.assertNotIn("[spot", self.refused("ondemand.large", user="bob"))
        self.assertIn("[spot:over-quota]", self.refused("spot.thin", user="bob", min_count=3))
        self.cloud.boot("spot.thin", user="bob", min_count=2)
        self.assertIn("with 2 in use", self.refused("spot.thin", user="bob"))

    def test_cpu_time_adds_up_and_the_boundary_is_refused(self):
        """The host offers 4 * 0.5 = 2 cores."""
        self.only("compute-1")
        self.throttled("fifth", 1, 20000)
        self.throttled("halves", 2, 5000, 10000)
        for name, quota in (("1.8", 90000), ("0.8", 40000), ("under-0.8", 39999)):
            self.throttled(name, 2, quota)

        self.cloud.boot("fifth")
        self.refused("1.8")
        halves = self.cloud.boot("halves")
        self.refused("0.8")
        self.cloud.boot("under-0.8")

        report = self.cloud.openstack("preemptible", "capacity", "--cpu-time", "-f", "csv")
        self.assertIn("CPU_TIME", report.stdout)
        self.cloud.act(halves, "forceDelete")
        self.wait_for(lambda: not self.cloud.allocations(halves))
        self.cloud.boot("0.8")

    def test_the_smallest_aggregate_ratio_wins_and_a_bad_one_is_logged(self):
        for command in (
            "aggregate create throttled",
            "aggregate add host throttled compute-1",
            "aggregate set --property cpu_used_ratio=1.25 throttled",
            "flavor create --vcpus 1 --ram 512 --disk 1 --property quota:cpu_quota=20000 "
            "--property quota:cpu_period=100000 tiny.fifth",
        ):
            self.cloud.openstack(*command.split())
        self.set_ratio("generous", "2", "compute-1")
        self.set_ratio("broken", "many", "compute-2")

        self.cloud.boot("ondemand.large", "compute-1")
        self.refused("ondemand.small", "compute-1")
        self.cloud.boot("tiny.fifth", "compute-1")
        self.cloud.boot("ondemand.small", "compute-2")
        self.refused("ondemand.small", "compute-2")
        self.assertIn("compute-2 has an invalid cpu_used_ratio, ['many']", self.logged("nova"))

    def test_a_claim_counts_before_its_host_knows_of_it(self):
        self.only("compute-1")
        self.throttled("0.7", 1, 70000)
        first = self.cloud.boot("0.7")
        self.cloud.act(first, "shelve")
        self.cloud.wait_for_status(first, "SHELVED_OFFLOADED")
        self.cloud.boot("0.7")
        # What Nova has stored between the scheduler's claim and the host's.
        statement = "UPDATE instances SET task_state = 'unshelving' WHERE uuid = :id"
        self.cloud.databases.in_cells(statement, id=first)
        owner = self.cloud.users["alice"].project_id
        claim = {
            "allocations": {layout.HOSTS["compute-1"].uuid: {"resources": {"VCPU": 1}}},
            "project_id": owner,
            "user_id": owner,
            "consumer_generation": None,
            "consumer_type": "INSTANCE",
        }
        self.cloud.admin.placement.put(f"/allocations/{first}", claim)

        self.refused("0.7")

    def test_a_multi_create_a_resize_and_a_migration_count(self):
        self.only("compute-1", "compute-2")
        self.throttled("0.7", 1, 70000)
        bigger = self.throttled("1.4", 2, 70000)
        self.refused("0.7", "compute-1", min_count=3)
        server = self.cloud.boot("0.7", "compute-1")

        self.cloud.act(server, "resize", {"flavorRef": bigger})
        self.cloud.wait_for_status(server, "VERIFY_RESIZE")
        self.refused("1.4")
        self.refused("0.7", "compute-2")
        self.cloud.act(server, "confirmResize")
        self.cloud.wait_for_status(server, "ACTIVE")

        self.cloud.set_faults(migration_delay=math.inf)
        self.cloud.act(server, "os-migrateLive", {"host": None, "block_migration": "auto"})
        self.wait_for(lambda: self.cloud.free("compute-1")["VCPU"] == 6, "the claim")
        self.refused("0.7")
        self.cloud.set_faults(migration_delay=0)
        self.cloud.wait_for_status(server, "ACTIVE")
        self.wait_for(lambda: self.cloud.free("compute-2")["VCPU"] == 8, "the source's release")
        self.cloud.boot("1.4", "compute-2")

    def test_the_strategy_keeps_cpu_time_free_and_sorts_by_it(self):
        """To Watcher, whose ratio is 1, the host offers 4 cores, of which 1.7 are taken."""
        for name, vcpus, quota in (("0.4", 4, 10000), ("0.5", 1, 50000), ("0.8", 1, 80000)):
            self.throttled(name, vcpus, quota, **layout.SPOT)
        least, middle, most = (self.old(1, name)[0] for name in ("0.4", "0.5", "0.8"))

        rising = self.plan_for(cpu_time_free_percentage=75, preemption_preference="cpu_time:asc")
        self.assertEqual([least, middle], self.victims(rising))
        self.preempt(cpu_time_free_percentage=75, preemption_preference="cpu_time:dec")

        self.assertDeleted(most)
        self.assertUntouched(least, middle)
