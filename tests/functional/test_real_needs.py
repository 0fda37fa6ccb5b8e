"""Nobody is preempted for a boot that Cinder or Neutron would then refuse."""

import math

from tests.functional import base, scheduling
from watcher_preemptible_sandbox import fixtures, layout, volumes


@base.needs_real
class NeedsTest(scheduling.SchedulingTestCase):
    def test_a_volume_over_cinders_quota_and_cinder_down(self):
        spot = self.fill("compute-1", user="bob")
        root = {"volumes": [volumes.new_root(size=2)]}

        for quota, words in (
            ({"gigabytes": 1}, "quota of gigabytes"),
            ({"gigabytes": 9, "volumes": 0}, "quota of volumes"),
            ({"volumes": 9, "per_volume_gigabytes": 1}, "quota of per_volume_gigabytes"),
        ):
            self.cloud.volumes.set_quota("alice", **quota)
            self.assertIn(words, self.refused("ondemand.large", **root))

        self.sandbox.kill("cinder")
        waiting = self.cloud.boot("ondemand.large", wait=False, **root)
        self.wait_for(lambda: "Cannot make room for" in self.logged("nova"), "a try that fails")
        self.sandbox.start("cinder")
        self.assertIn("quota of per_volume_gigabytes", self.fault(waiting))
        self.assertUntouched(*spot)

    def test_a_server_that_boots_from_a_volume_holds_no_disk_though_it_names_an_image(self):
        self.only("compute-1", "compute-2")
        self.cloud.create_flavor("spot.disk", 1, 512, 160, layout.SPOT)
        self.cloud.create_flavor("ondemand.disk", 1, 512, 160)
        (on_volume,) = self.old(1, "spot.disk", volumes=[volumes.new_root()], age=9 * 3600)
        statement = "UPDATE instances SET image_ref = :image WHERE uuid = :id"
        self.cloud.databases.in_cells(statement, image=fixtures.IMAGE_ID, id=on_volume)
        small = self.old(2, "spot.medium", age=8 * 3600)
        (whole,) = self.old(1, "spot.disk", "compute-2")

        self.cloud.boot("ondemand.disk")

        self.assertEqual([whole], self.gone([on_volume, *small, whole]))

    def test_the_last_address_goes_to_the_boot_that_came_first(self):
        spot = self.fill("compute-1", user="bob")
        # Of its four addresses, two are the subnet's own, and one is the gateway's.
        network = self.cloud.networks.create("192.0.2.0/30", "alice")
        self.cloud.set_faults(destroy_delay=math.inf)
        first = self.cloud.boot("ondemand.large", wait=False, networks=[{"uuid": network}])
        self.wait_for(self.audits, "an audit")

        second = self.cloud.boot("ondemand.large", wait=False, networks=[{"uuid": network}])
        self.wait_for(
            lambda: "waits until the earlier requests" in self.logged("nova"), "its check"
        )
        self.cloud.set_faults(destroy_delay=0)

        self.cloud.wait_for_status(first, "ACTIVE")
        self.assertIn(f"no address on network {network}", self.fault(second))
        self.assertIn("no address", self.refused("ondemand.large", networks="auto"))
        self.assertEqual(spot[:1], self.gone(spot))

    def test_an_address_outside_the_pools_refuses_no_boot(self):
        spot, networks = self.fill("compute-1", user="bob"), self.cloud.networks
        network = networks.create(allocation_pools=[{"start": "10.0.0.9", "end": "10.0.0.9"}])
        networks.add_port(network, fixed_ips=[{"ip_address": "10.0.0.200"}])

        self.cloud.boot("ondemand.large", networks=[{"uuid": network}])

        self.assertIn("no address", self.refused("ondemand.large", networks=[{"uuid": network}]))
        self.assertEqual(spot[:1], self.gone(spot))


@base.needs_real
class RoutedNetworkTest(scheduling.SchedulingTestCase):
    options = {
        "neutron": {
            "DEFAULT": {"service_plugins": "router,segments"},
            "ml2": {"type_drivers": "local,flat"},
        }
    }

    def test_the_victim_is_on_the_segment_that_has_an_address(self):
        spot, networks = self.fill("compute-1", "compute-2", user="bob"), self.cloud.networks
        first = {"provider:network_type": "flat", "provider:physical_network": "rack-1"}
        network = networks.add("network", "admin", shared=True, **first)["id"]
        second = {"network_type": "flat", "physical_network": "rack-2"}
        networks.add("segment", "admin", network_id=network, **second)
        for number, segment in enumerate(networks.all("segment", network_id=network), 1):
            host, only = f"compute-{number}", f"10.0.{number}.9"
            pools = [{"start": only, "end": only}]
            fields = {"segment_id": segment["id"], "allocation_pools": pools, "enable_dhcp": False}
            # An agent would report this.
            mapping = "INSERT INTO segmenthostmappings (segment_id, host) VALUES (:id, :host)"
            self.cloud.databases.run("neutron", mapping, id=segment["id"], host=host)
            networks.add_subnet(network, f"10.0.{number}.0/24", "admin", **fields)

        def segments_hosts():
            aggregates = self.cloud.admin.nova.get("/os-aggregates")["aggregates"]
            return [
                host for each in aggregates if "segment" in each["name"] for host in each["hosts"]
            ]

        self.wait_for(lambda: len(segments_hosts()) == 2, "Neutron to make its aggregates")
        networks.add_port(network, "admin", fixed_ips=[{"ip_address": "10.0.1.9"}])

        server = self.cloud.boot("ondemand.large", networks=[{"uuid": network}])

        self.assertEqual(("compute-2", spot[2:3]), (self.host(server), self.gone(spot)))
        self.assertIn("no address", self.refused("ondemand.large", networks=[{"uuid": network}]))
