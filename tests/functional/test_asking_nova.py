"""The scheduler tries its victims against Nova's own filters, fitting and quotas."""

import math

from tests.functional import scheduling
from watcher_preemptible_sandbox import configuration, layout

PINNED = {"hw:cpu_policy": "dedicated"}
HUGE_PAGES = {**PINNED, "hw:mem_page_size": "2MB"}
FILTERS = scheduling.filters(
    *("NUMATopologyFilter", "PciPassthroughFilter", "SameHostFilter"),
    *("ServerGroupAffinityFilter", "AggregateNumInstancesFilter"),
)


class AskingNovaTestCase(scheduling.SchedulingTestCase):
    options = {"nova": {"filter_scheduler": FILTERS}}

    def flavors(self, name, vcpus, specs, ram=1024, **lifecycle):
        """Make ``spot.NAME`` and ``ondemand.NAME``."""
        terms = {f"lifecycle:{key}": value for key, value in lifecycle.items()}
        self.cloud.create_flavor(f"spot.{name}", vcpus, ram, 20, {**specs, **layout.SPOT, **terms})
        self.cloud.create_flavor(f"ondemand.{name}", vcpus, ram, 20, specs)

    def node(self, server):
        (node,) = self.cloud.admin.nova.get(f"/servers/{server}/topology")["nodes"]
        return node["host_node"]

    def on_nodes(self, *flavors):
        """Boot one after another. Nova spreads them, so they land on the nodes in turn."""
        servers = []
        for number, flavor in enumerate(flavors):
            servers += self.old(1, flavor, "pinned-1", age=9 * 3600 - number * 60)
        nodes = list(map(self.node, servers))
        self.assertEqual([nodes[0], 1 - nodes[0]] * (len(nodes) // 2), nodes)
        return servers


class NumaTest(AskingNovaTestCase):
    def setUp(self):
        super().setUp()
        self.flavors("four", 4, PINNED)

    def test_each_of_two_boots_empties_one_node(self):
        spot = self.on_nodes(*["spot.pinned"] * 4)

        self.cloud.boot("ondemand.four")
        self.assertEqual(spot[::2], self.gone(spot))

        self.cloud.boot("ondemand.four")
        self.assertEqual(spot, self.gone(spot))

    def test_nobody_goes_if_no_node_can_be_emptied(self):
        servers = self.on_nodes(*["ondemand.pinned"] * 2, *["spot.pinned"] * 2)

        self.assertIn("cannot make room", self.refused("ondemand.four"))

        self.assertUntouched(*servers)

    def test_one_victim_mends_split_nodes_for_an_unshelve_and_then_for_a_resize(self):
        shelved = self.cloud.boot("ondemand.four")
        self.cloud.act(shelved, "shelve")
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        spot = self.on_nodes(*["spot.pinned"] * 2)

        self.cloud.act(shelved, "unshelve")
        self.cloud.wait_for_status(shelved, "ACTIVE")
        self.assertEqual(spot[:1], self.gone(spot))

        resized = self.cloud.boot("ondemand.small", "compute-2")
        self.cloud.act(resized, "resize", {"flavorRef": self.cloud.flavor_id("ondemand.four")})
        self.cloud.wait_for_status(resized, "VERIFY_RESIZE")
        self.assertEqual(spot, self.gone(spot))
        # Only a periodic task, which the sandbox lacks, would free the node of a deleted one.
        self.cloud.act(resized, "revertResize")
        self.cloud.wait_for_status(resized, "ACTIVE")

    def test_only_a_holder_of_huge_pages_goes_for_huge_pages(self):
        self.flavors("pages", 1, HUGE_PAGES, ram=layout.HUGE_PAGES_MB_PER_NODE)
        self.flavors("one", 1, PINNED)
        (older,) = self.old(1, "spot.one", "pinned-1", age=9 * 3600)
        holders = self.old(2, "spot.pages", "pinned-1")

        self.cloud.boot("ondemand.pages")

        self.assertEqual(holders[:1], self.gone([older, *holders]))

    def test_a_set_under_notice_is_spared_whole_and_the_next_best_goes(self):
        self.flavors("notice", 2, PINNED, preempt_notice="6")
        spot = self.on_nodes(*["spot.notice"] * 4)
        self.cloud.set_faults(spot[1], destroy_delay=math.inf)
        waiting = self.cloud.boot("ondemand.four", wait=False)
        self.wait_for_notice()

        # The server on the other node is no part of the set, so it makes neither needless.
        self.cloud.users["alice"].nova.delete(f"/servers/{spot[1]}")

        self.cloud.wait_for_status(waiting, "ACTIVE")
        self.assertEqual(spot[::2], self.gone(spot))


class DevicesTest(AskingNovaTestCase):
    def test_groups_spread_over_cards_with_either_policy(self):
        groups = {"resources1:VGPU": "2", "resources2:VGPU": "2"}
        for policy in ("none", "isolate"):
            self.flavors(policy, 1, {**groups, "group_policy": policy})
            spot = self.old(1, "spot.gpu", "gpu-1") + self.old(1, "spot.small", "gpu-1")

            server = self.cloud.boot(f"ondemand.{policy}")

            self.assertEqual(spot[:1], self.gone(spot))
            self.cloud.users["alice"].nova.delete(f"/servers/{server}")
            self.wait_for(lambda s=server: not self.cloud.allocations(s), "its cards to be free")

    def test_the_servers_of_one_call_get_the_room_on_both_cards(self):
        self.flavors("card", 1, {"resources:VGPU": "2"})
        spot = self.old(2, "spot.card", "gpu-1")

        self.cloud.boot("ondemand.card", wait=False, min_count=2)

        for server in self.cloud.servers().keys() - set(spot):
            self.cloud.wait_for_status(server, "ACTIVE")
        self.assertEqual(spot, self.gone(spot))

    def test_whole_gpus_by_an_alias(self):
        for count in (1, 2):
            self.flavors(f"whole{count}", 1, {"pci_passthrough:alias": f"gpu:{count}"})
        (plain,) = self.old(1, "spot.small", "gpu-1", age=9 * 3600)
        spot = self.old(3, "spot.whole1", "gpu-1")

        self.cloud.boot("ondemand.whole2")
        self.assertEqual(spot[:1], self.gone([plain, *spot]))

        self.cloud.boot("ondemand.whole1", wait=False, min_count=2)
        for server in self.cloud.servers().keys() - {plain, *spot}:
            self.cloud.wait_for_status(server, "ACTIVE")
        self.assertEqual(spot, self.gone([plain, *spot]))


class FiltersTest(AskingNovaTestCase):
    def limit(self, host, **metadata):
        aggregate = self.cloud.create_aggregate("limited", host)
        body = {"set_metadata": {"metadata": metadata}}
        self.cloud.admin.nova.post(f"/os-aggregates/{aggregate['id']}/action", body)

    def test_a_multi_create_gets_room_for_all_that_a_filter_counts(self):
        self.only("compute-1")
        spot = self.old(1, "spot.large") + self.old(2, "spot.medium", age=3700)
        self.limit("compute-1", max_instances_per_host="3")

        # Placement would be content with the large one.
        self.cloud.boot("ondemand.small", wait=False, min_count=2)

        for server in self.cloud.servers().keys() - set(spot):
            self.cloud.wait_for_status(server, "ACTIVE")
        self.assertEqual(spot[1:], self.gone(spot))

    def test_a_spot_boot_that_a_count_refuses_is_told_that_capacity_is_short(self):
        self.fill("compute-1", count=1)
        self.limit("compute-1", max_instances_per_host="1")

        self.assertIn("[spot:no-capacity]", self.refused("spot.small"))

    def test_nobody_goes_if_a_filter_would_pass_only_one_of_a_multi_create(self):
        spot = self.fill("compute-1", count=1)
        self.cloud.boot("ondemand.large")
        self.limit("compute-1", max_instances_per_host="2")

        self.assertIn("cannot make room", self.refused("ondemand.small", min_count=2))

        self.assertUntouched(*spot)

    def test_a_stranger_goes_and_never_the_partner(self):
        self.only("compute-1")
        group = self.cloud.create_group("affinity")
        partner = self.boot_in_group(group, "spot.large")
        self.cloud.wait_for_status(partner, "ACTIVE")
        self.cloud.backdate(partner, 9 * 3600)
        (stranger,) = self.old(1, "spot.large")

        self.cloud.wait_for_status(self.boot_in_group(group, "ondemand.large"), "ACTIVE")
        self.assertEqual([stranger], self.gone([partner, stranger]))

        self.assertIn("cannot make room", self.fault(self.boot_in_group(group, "ondemand.large")))
        self.assertUntouched(partner)


class QuotaTest(scheduling.SchedulingTestCase):
    def assert_room_within_a_quota_of_two_servers(self):
        self.only("compute-1")
        self.cloud.boot("ondemand.large")
        spot = self.old(1, "spot.large", user="bob")

        self.cloud.boot("ondemand.large")

        self.assertDeleted(*spot)

    def test_a_waiting_server_does_not_count_twice_where_placement_counts(self):
        self.sandbox.configure(
            "nova", {"quota": {"count_usage_from_placement": True, "instances": 2}}
        )
        self.assert_room_within_a_quota_of_two_servers()

    def test_unified_limits_bind_only_where_nova_enforces_them(self):
        keystone = self.cloud.admin.keystone
        (compute,) = keystone.get("/services", type="compute")["services"]
        endpoint = keystone.get("/endpoints", service_id=compute["id"])["endpoints"][0]
        where = {"service_id": compute["id"], "region_id": endpoint["region_id"]}
        limits = [
            {**where, "resource_name": name, "default_limit": limit}
            for name, limit in (("servers", 3), ("class:MEMORY_MB", 3 * 8192 - 1))
        ]
        for each in keystone.post("/registered_limits", {"registered_limits": limits})[
            "registered_limits"
        ]:
            self.addCleanup(keystone.delete, f"/registered_limits/{each['id']}")
        account = configuration.service_account(self.sandbox.settings, "nova")
        quota = {"driver": "nova.quota.UnifiedLimitsDriver"}
        self.sandbox.configure(
            "nova", {"quota": quota, "oslo_limit": {**account, "endpoint_id": endpoint["id"]}}
        )
        spot = self.fill("compute-1", "compute-2", count=1, flavor="spot.large", user="bob")
        self.cloud.boot_many(2, "ondemand.large", user="admin")
        self.cloud.boot("ondemand.large")
        self.assertEqual(spot[:1], self.gone(spot))

        # Together they are over the limit on memory, but the API counts neither of them yet.
        self.cloud.create_flavor("wide", 1, 8192)
        self.cloud.set_faults(destroy_delay=math.inf)
        first = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for(lambda: len(self.audits()) == 2, "its audit")
        second = self.cloud.boot("wide", wait=False)
        self.cloud.set_faults(destroy_delay=0)

        self.assertIn("quota of class:MEMORY_MB", self.fault(second))
        self.cloud.wait_for_status(first, "ACTIVE")
