"""What a preemption does to a QEMU guest and its things: the table of ``tenants.rst``."""

from types import SimpleNamespace

from tests.functional import base
from tests.functional.preempting import PreemptingTestCase
from watcher_preemptible_sandbox import layout, volumes
from watcher_preemptible_sandbox.driver import HOST
from watcher_preemptible_sandbox.guest import DiskRecord

QEMU_ZONE = [{"availability_zones": [{"name": "zone-qemu"}]}]
FIRST_BOOT = DiskRecord(boots=1, clean=False)


def quota_used(cloud):
    used = cloud.users["alice"].nova.get("/limits")["limits"]["absolute"]
    return used["totalInstancesUsed"], used["totalCoresUsed"], used["totalRAMUsed"]


@base.needs_real
class GuestTest(PreemptingTestCase):
    scheduler = "preemptible"

    def furnished_guest(self):
        """Boot one with a root, an ephemeral and a swap disk, two volumes and two ports."""
        cloud = self.cloud
        cloud.create_flavor(
            "furnished", 2, 512, 1, layout.SPOT, swap=1, **{"OS-FLV-EXT-DATA:ephemeral": 1}
        )
        # Its BIOS shows the guest every IDE disk, of which there can be four, but no other.
        image = cloud.create_guest_image("slow", shutdown_seconds=2, hw_disk_bus="ide")
        kept, doomed = cloud.volumes.create(), cloud.volumes.create()
        network = cloud.networks.create()
        own_port = cloud.networks.add_port(network)
        (server,) = self.old(
            1,
            "furnished",
            "qemu-1",
            imageRef=image,
            networks=[{"port": own_port["id"]}, {"uuid": network}],
            volumes=[
                volumes.mapping(kept),
                volumes.mapping(doomed, delete_on_termination=True, disk_bus="virtio"),
            ],
        )
        cloud.networks.add_floating_ips(*cloud.networks.all("port", device_id=server))
        self.assertEqual(4 * [FIRST_BOOT], cloud.wait_for_guest(server))
        self.assertEqual((1, 2, 512), quota_used(self.cloud))
        return SimpleNamespace(id=server, kept=kept, doomed=doomed, own_port=own_port["id"])

    def ports(self, **query):
        """The addresses of alice's ports, but for her router's."""
        project = self.cloud.users["alice"].project_id
        return {
            port["id"]: port["fixed_ips"]
            for port in self.cloud.networks.all("port", project_id=project, **query)
            if not port["device_owner"].startswith("network:")
        }

    def floating_ips(self):
        listed = self.cloud.users["alice"].neutron.get("/floatingips")["floatingips"]
        return {each["floating_ip_address"]: each["port_id"] for each in listed}

    def private_images(self):
        return [image for image in self.cloud.images() if image["visibility"] != "public"]

    def assertNothingOnTheHost(self, server):
        self.assertEqual([], self.cloud.running_guests("qemu-1"))
        self.assertEqual([], list(self.cloud.settings.data("instances").glob(f"{server}*")))

    def test_a_deleted_guest_shuts_down_cleanly_and_leaves_what_the_manual_says(self):
        guest = self.furnished_guest()
        ports, floating = self.ports(), self.floating_ips()

        self.preempt(QEMU_ZONE, cpu_free_percentage=100, shutdown_seconds=100)

        self.assertDeleted(guest.id)
        self.assertEqual(DiskRecord(boots=1, clean=True), self.cloud.volumes.record(guest.kept))
        # Memory, and the root, ephemeral and swap disks.
        self.assertNothingOnTheHost(guest.id)
        self.assertEqual([], self.private_images())
        # Volumes.
        self.cloud.volumes.wait_for_status(guest.kept, "available")
        self.cloud.volumes.wait_for_status(guest.doomed, "deleted")
        # Fixed and floating addresses.
        self.assertEqual(2, len(ports))
        self.assertEqual({guest.own_port: ports[guest.own_port]}, self.ports())
        self.assertEqual(floating.keys(), self.floating_ips().keys())
        self.assertEqual({guest.own_port, None}, set(self.floating_ips().values()))
        self.assertEqual((0, 0, 0), quota_used(self.cloud))

    def test_a_shelved_guest_comes_back_with_what_the_manual_says(self):
        guest = self.furnished_guest()
        ports, floating = self.ports(device_id=guest.id), self.floating_ips()
        self.assertEqual(ports.keys(), set(floating.values()))

        self.preempt(QEMU_ZONE, cpu_free_percentage=100, preemption_mode="shelve")

        self.assertShelved(guest.id)
        self.assertNothingOnTheHost(guest.id)
        (image,) = self.private_images()
        self.assertEqual(self.cloud.users["alice"].project_id, image["owner"])
        self.assertEqual((ports, floating), (self.ports(device_id=guest.id), self.floating_ips()))
        self.assertEqual((1, 2, 512), quota_used(self.cloud))

        template = self.watcher.create_template(QEMU_ZONE, strategy="workload_resumption")
        parameters = {"cpu_free_percentage": 0, "min_shelved_seconds": 0}
        plan = self.watcher.recommend(parameters, template=template, force=True)
        self.assertEqual("SUCCEEDED", self.watcher.run_plan(plan["uuid"])["state"])

        # It has booted afresh, and finds its own record on its root disk and its volume alone.
        root, ephemeral, swap, volume = self.cloud.wait_for_guest(guest.id)
        self.assertEqual(2 * [DiskRecord(boots=2, clean=True)], [root, volume])
        self.assertEqual(2 * [FIRST_BOOT], [ephemeral, swap])
        for each in (guest.kept, guest.doomed):
            self.cloud.volumes.wait_for_status(each, "in-use")
        self.assertEqual((ports, floating), (self.ports(device_id=guest.id), self.floating_ips()))

    def test_a_boot_from_a_volume_gets_room_but_none_for_a_root_disk(self):
        # Either victim frees enough CPUs, and it would take both to free the flavor's disk.
        self.cloud.create_flavor("spot.half", 4, 512, 1, layout.SPOT)
        self.cloud.create_flavor("whole-disk", 4, 512, 160)
        oldest, spared = self.old(2, "spot.half", "qemu-1")

        server = self.cloud.boot(
            "whole-disk",
            "qemu-1",
            volumes=[volumes.new_root()],
            networks=[{"uuid": self.cloud.networks.create()}],
        )

        self.assertEqual([FIRST_BOOT], self.cloud.wait_for_guest(server))
        self.assertEqual("qemu-1", self.cloud.server(server)[HOST])
        self.assertEqual({"VCPU": 4, "MEMORY_MB": 512}, self.cloud.allocations(server))
        self.assertDeleted(oldest)
        self.assertUntouched(spared)
        self.assertEqual({server, spared}, set(self.cloud.running_guests("qemu-1")))


class QuotaFromPlacementTest(PreemptingTestCase):
    """The table's one exception, which no hypervisor has a part in."""

    options = {"nova": {"quota": {"count_usage_from_placement": True}}}

    def test_a_shelved_server_counts_only_as_an_instance(self):
        (server,) = self.old(1, "spot.shelve")
        self.assertEqual((1, 2, 4096), quota_used(self.cloud))
        self.preempt(cpu_free_percentage=100)
        self.assertShelved(server)
        self.assertEqual((1, 0, 0), quota_used(self.cloud))
