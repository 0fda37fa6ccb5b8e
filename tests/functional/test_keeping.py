"""Nothing is lost that could have been kept, on the real services."""

import json
from concurrent import futures

from tests.functional.evicting import EvictionTestCase
from tests.functional.test_moving import MOVABLE
from tests.functional.test_notice import AT
from watcher_preemptible_sandbox import fixtures, layout, ledger
from watcher_preemptible_sandbox.driver import HOST


class KeepingTestCase(EvictionTestCase):
    def setUp(self):
        super().setUp()
        self.cloud.create_flavor("spot.movable", 4, 4096, 40, MOVABLE)

    def only(self, *hosts):
        for host in self.cloud.settings.hosts.keys() - set(hosts):
            self.cloud.update_host(host, status="disabled")

    def drain(self, *options, code=0):
        """Return the outcome for each server of compute-1."""
        result = self.cloud.openstack(
            "preemptible", "drain", "compute-1", *options, "-f", "json", check=False
        )
        self.assertEqual(code, result.returncode, result.stderr)
        return {row["ID"]: row["Outcome"] for row in json.loads(result.stdout)}

    def host(self, server):
        return self.cloud.server(server)[HOST]

    def resize(self, server, flavor):
        self.cloud.act(server, "resize", {"flavorRef": self.cloud.flavor_id(flavor)}, "alice")
        self.cloud.wait_for_status(server, "VERIFY_RESIZE")


class DrainTest(KeepingTestCase):
    def test_it_finds_the_one_host_that_its_group_and_the_hypervisors_allow(self):
        group = self.cloud.create_group("anti-affinity")
        (mover,) = self.old(1, "spot.movable", group=group)
        self.cloud.boot("ondemand.medium", "compute-2", group=group)
        for host in "compute-3", "compute-4":
            self.cloud.boot("ondemand.small", host)
            self.cloud.set_faults(host, precheck_fails=True)
        self.only("compute-2", "compute-3", "compute-4", "gpu-1")

        self.assertEqual({mover: "would be moved"}, self.drain("--dry-run"))
        self.assertEqual({mover: "moved"}, self.drain())

        self.assertEqual(("gpu-1", ["live-migration"] * 3), (self.host(mover), self.orders(mover)))

    def test_an_evacuated_server_moves_while_its_old_host_is_down(self):
        (mover,) = self.old(1, "spot.movable", "compute-2")
        self.cloud.update_host("compute-2", forced_down=True)
        self.cloud.act(mover, "evacuate", {"host": "compute-1"})
        self.wait_for(
            lambda: (self.host(mover), *self.state(mover)) == ("compute-1", "SHUTOFF", None)
        )
        self.cloud.act(mover, "os-start")
        self.cloud.wait_for_status(mover, "ACTIVE")
        self.assertEqual(8, self.cloud.allocations(mover)["VCPU"])
        self.cloud.update_host("compute-1", status="disabled")

        self.assertEqual({mover: "moved"}, self.drain())

    def test_one_goes_where_its_move_would_cost_the_pool_four(self):
        bystanders = self.old(4, "spot.small", "compute-2", age=9 * 3600)
        (mover,) = self.old(1, "spot.movable")
        self.only("compute-2")
        self.watcher.create_pool(cpu_free_percentage=50)

        self.assertEqual({mover: "deleted"}, self.drain())

        self.assertUntouched(*bystanders)

    def test_one_that_is_resized_under_notice_is_named_and_loses_its_keys(self):
        self.cloud.create_flavor(
            "spot.warned", extra_specs={**layout.SPOT, "lifecycle:preempt_notice": "12"}
        )
        (server,) = self.old(1, "spot.warned")
        self.cloud.update_host("compute-1", status="disabled")
        with futures.ThreadPoolExecutor() as pool:
            drained = pool.submit(self.drain, code=1)
            self.wait_for(lambda: AT in self.metadata(server), "its notice")
            self.resize(server, "ondemand.small")
        self.assertEqual({server: "stays"}, drained.result())

        self.cloud.act(server, "confirmResize", user="alice")
        self.cloud.wait_for_status(server, "ACTIVE")
        self.plan_for(cpu_free_percentage=0)
        self.assertEqual(({}, {}), (self.metadata(server), self.drain()))


class QueueTest(KeepingTestCase):
    options = {"watcher": {"preemptible": {"max_moves_per_host": 2, "move_timeout": 12}}}

    def test_time_in_novas_queue_does_not_count_towards_the_time_out(self):
        movers = self.old(2, "spot.movable")
        self.only("compute-2")
        self.cloud.set_faults(migration_delay=7)

        self.assertEqual(dict.fromkeys(movers, "moved"), self.drain())

        first, second = sorted(
            (r for r in self.reader.activity().records if r.is_move),
            key=lambda r: r.inputs.ended_at,
        )
        self.assertLess(second.done_at, first.inputs.ended_at)
        self.assertGreater(second.inputs.ended_at - min(first.done_at, second.done_at), 12)


class AgeTest(KeepingTestCase):
    def taken(self, **parameters):
        return self.victims(self.preempt((), cpu_free_percentage=100, **parameters))

    def test_it_starts_anew_with_a_resize_and_with_an_unshelve_of_what_we_shelved(self):
        (resized,), (shelved,) = self.old(1, "ondemand.small"), self.old(1, "spot.shelve")
        self.assertEqual([shelved], self.taken(notice_seconds=1))
        self.assertShelved(shelved)
        self.assertEqual({}, self.metadata(shelved))
        self.cloud.act(shelved, "unshelve", user="alice")
        self.resize(resized, "spot.small")
        self.cloud.act(resized, "confirmResize", user="alice")
        (rebuilt,) = self.old(1, "spot.small")
        self.cloud.act(rebuilt, "rebuild", {"imageRef": fixtures.IMAGE_ID}, "alice")
        for server in shelved, resized, rebuilt:
            self.cloud.wait_for_status(server, "ACTIVE")

        self.assertEqual([rebuilt], self.taken())

    def test_an_unconfirmed_resize_is_a_candidate_after_an_hour(self):
        deleted, shelved = self.old(2, "ondemand.small")
        self.resize(deleted, "spot.small")
        self.resize(shelved, "spot.shelve")
        self.assertEqual([], self.taken(min_instance_age=0))
        for server in deleted, shelved:
            self.cloud.backdate(server, 3601, columns=("launched_at",))

        self.taken()

        self.assertDeleted(deleted)
        self.assertShelved(shelved)
        self.assertEqual(8, self.cloud.free("compute-1")["VCPU"])


class ProductionTest(KeepingTestCase):
    def test_a_server_with_two_groups_of_vgpus_resumes(self):
        groups = {"resources1:VGPU": "1", "resources2:VGPU": "1", "group_policy": "isolate"}
        terms = {**layout.SPOT, "lifecycle:preempt_policy": "shelve"}
        self.cloud.create_flavor("spot.groups", extra_specs=terms | groups)
        (server,) = self.old(1, "spot.groups", "gpu-1")
        self.cloud.boot_many(2, "ondemand.gpu", "gpu-1")  # No card can then give it two.
        self.preempt((), cpu_free_percentage=100)
        self.assertShelved(server)

        self.resume()

        self.assertEqual(
            ("ACTIVE", 2), (self.state(server)[0], self.cloud.allocations(server)["VGPU"])
        )

    def test_a_store_that_hosts_share_is_not_measured(self):
        self.old(1)
        report = "UPDATE compute_nodes SET disk_available_least = :left"
        self.addCleanup(self.cloud.databases.in_cells, report, left=0)
        self.cloud.databases.in_cells(report, left=1)
        ledger.clear(self.cloud.databases)  # It lists the hypervisors only once an hour.

        plan = self.cloud.openstack(
            "preemptible", "plan", "-p", "disk_free_percentage=100", "-f", "json"
        )
        capacity = self.cloud.openstack("preemptible", "capacity")

        self.assertEqual([], json.loads(plan.stdout)["victims"])
        for said in plan.stdout, capacity.stderr:
            self.assertIn("DISK_GB cannot be measured", said)
        self.assertNotIn("DISK_GB", capacity.stdout)
