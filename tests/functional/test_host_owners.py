"""Hosts that belong to a project, under our scheduler and under a stock one."""

from tests.functional import scheduling, shell
from watcher_preemptible_sandbox import layout


class OwnersTest(scheduling.SchedulingTestCase, shell.ShellTestCase):
    """Alice owns compute-1, and Bob is her guest."""

    def setUp(self):
        super().setUp()
        self.cloud.give_hosts("alice", "compute-1")

    def test_a_guest_runs_only_spot_and_goes_before_the_owners_older_server(self):
        self.only("compute-1")
        dear = {**layout.SPOT, "lifecycle:preempt_priority": "100"}
        self.cloud.create_flavor("spot.dear", 4, 8192, 40, dear)
        (own,) = self.old(1, "spot.large", age=90000)

        told = self.refused("ondemand.small", user="bob")
        self.assertNotIn(self.cloud.users["alice"].project_id, told)
        (guest,) = self.old(1, "spot.dear", host=None, user="bob")
        self.refused("ondemand.large", user="bob")
        self.assertUntouched(own, guest)

        self.cloud.boot("ondemand.large")
        self.assertDeleted(guest)
        self.assertUntouched(own)

    def test_an_owner_takes_its_own_hosts_unless_that_takes_more_victims(self):
        self.only("compute-1", "compute-2")
        shared = self.old(2, "spot.large", "compute-2", age=90000, user="bob")
        (large,) = self.old(1, "spot.large", user="bob")
        small = self.old(2, "spot.medium", user="bob")

        self.assertEqual("compute-1", self.host(self.cloud.boot("ondemand.large")))
        self.assertEqual("compute-2", self.host(self.cloud.boot("ondemand.large")))
        self.assertEqual({large, shared[0]}, set(self.gone([*shared, large, *small])))

    def test_no_other_operation_brings_a_guests_on_demand_server_there(self):
        self.only("compute-1", "compute-2")
        server, shelved = self.cloud.boot_many(2, "ondemand.large", "compute-2", user="bob")
        self.cloud.act(shelved, "shelve", user="bob")
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        self.cloud.boot("ondemand.large", "compute-2", user="bob")

        self.cloud.act(shelved, "unshelve", user="bob")
        self.wait_until_idle(shelved)
        self.assertEqual("SHELVED_OFFLOADED", self.cloud.status(shelved))
        for action, body in {
            "resize": {"flavorRef": self.cloud.create_flavor("ondemand.slim", 1, 2048, 80)},
            "migrate": None,
            "os-migrateLive": {"host": "compute-1", "block_migration": "auto"},
        }.items():
            self.cloud.act(server, action, body)
            self.wait_until_idle(server)
            self.assertEqual("compute-2", self.host(server), action)
        self.cloud.update_host("compute-2", forced_down=True)
        self.cloud.act(server, "evacuate", {})
        self.wait_until_idle(server)
        self.assertEqual("compute-2", self.host(server))

    def test_it_becomes_a_spare_only_if_it_is_asked_for(self):
        self.only("compute-1", "compute-2")
        reserve = "preemptible", "spare", "reserve", "--count", 1
        self.assertIn("compute-2", self.openstack(*reserve)[0])
        self.openstack(*reserve, code=1)
        self.assertIn("compute-1", self.openstack(*reserve, "--aggregate", "owned-by-alice")[0])

    def test_a_host_belongs_to_the_owners_of_each_aggregate_and_a_mistake_opens_nothing(self):
        self.only("compute-1", "compute-2")
        self.cloud.give_hosts("admin", "compute-2", owners="f" * 32)
        self.refused("ondemand.small", "compute-2")
        as_typed = f" {'e' * 32}, {self.cloud.users['bob'].project_id.upper()} "
        self.cloud.give_hosts("bob", "compute-1", owners=as_typed)

        for user in "alice", "bob":
            self.assertEqual("compute-1", self.host(self.cloud.boot("ondemand.small", user=user)))
