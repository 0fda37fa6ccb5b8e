"""Evictions while Cinder or Neutron is down, with QEMU guests."""

import math
import uuid

from tests.functional import base
from tests.functional.evicting import EvictionTestCase
from watcher_preemptible_sandbox import volumes
from watcher_preemptible_sandbox.guest import DiskRecord

QEMU_ZONE = [{"availability_zones": [{"name": "zone-qemu"}]}]


@base.needs_real
class OutageTest(EvictionTestCase):
    def guest(self, flavor, **options):
        (server,) = self.old(1, flavor, "qemu-1", **options)
        self.cloud.wait_for_guest(server)
        return server

    def slow_guest_on_a_volume(self, seconds):
        image = self.cloud.create_guest_image("slow", shutdown_seconds=seconds)
        root = volumes.mapping(self.cloud.volumes.create(imageRef=image), boot_index=0)
        network = {"uuid": self.cloud.networks.create()}
        return self.guest("spot.shelve", volumes=[root], networks=[network])

    def test_nobody_with_a_volume_is_touched_until_cinder_is_back(self):
        cloud, run = self.cloud, self.cloud.databases.run
        root = cloud.volumes.create(imageRef=cloud.create_guest_image("quick"))
        deleted = self.guest("spot.small", volumes=[volumes.mapping(root, boot_index=0)])
        shelved, plain = self.slow_guest_on_a_volume(3), self.guest("spot.small")
        everything = {"cpu_free_percentage": 100, "notice_seconds": 1, "shutdown_seconds": 100}
        planned = self.plan_for(QEMU_ZONE, **everything)

        self.sandbox.kill("cinder")
        self.watcher.run_plan(planned)
        self.assertDeleted(plain)
        self.assertEqual({plain}, set(self.sent("notice")))
        for server in deleted, shelved:
            self.assertSkipped(planned, server, "Cinder does not answer")
        self.assertIn("Cinder does not answer", self.said_of(self.preempt(QEMU_ZONE, **everything)))
        self.assertIn("cannot read Cinder", self.doctor())
        self.assertEqual({deleted, shelved}, set(cloud.running_guests("qemu-1")))
        self.sandbox.start("cinder")

        # Cinder's parts share a process here, so a backend that is down has to be made up.
        (backend,) = run("cinder", "SELECT host FROM volumes WHERE id = :id", id=root)
        move = "UPDATE volumes SET host = :host WHERE id = :id"
        run("cinder", move, host="dead@files#files", id=root)
        run(
            "cinder",
            "INSERT INTO services (host, `binary`, topic, report_count, deleted, disabled, uuid, "
            "created_at) VALUES ('dead@files', 'cinder-volume', 'cinder-volume', 0, 0, 0, :id, "
            "'1971-01-01')",
            id=str(uuid.uuid4()),
        )
        try:
            self.assertEqual([shelved], self.victims(self.plan_for(QEMU_ZONE, **everything)))
        finally:
            forget = "DELETE FROM services WHERE host = 'dead@files'"
            run("cinder", move, forget, host=backend, id=root)

        self.watcher.run_plan(self.plan_for(QEMU_ZONE, **everything))
        self.assertDeleted(deleted)
        cloud.volumes.wait_for_status(root, "available")
        self.assertEqual(DiskRecord(boots=1, clean=True), cloud.volumes.record(root))
        self.assertShelved(shelved)
        self.assertEqual({}, self.metadata(shelved))
        self.resume(QEMU_ZONE)
        self.assertEqual([DiskRecord(boots=2, clean=True)], cloud.wait_for_guest(shelved))

    def test_a_shelve_that_loses_cinder_is_finished_once_that_is_back(self):
        server = self.slow_guest_on_a_volume(6)
        self.watcher.start_plan(plan := self.plan_for(QEMU_ZONE, cpu_free_percentage=100))
        self.wait_for(lambda: self.state(server)[1], "the shelve")
        self.sandbox.kill("cinder")
        self.wait_for(lambda: self.state(server) == ("ACTIVE", None), "the shelve to break off")
        self.assertEqual([], self.cloud.running_guests("qemu-1"))
        self.cloud.act(server, "lock", user="alice")  # Which does not bring the guest back.
        self.sandbox.start("cinder")

        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])
        self.assertShelved(server)
        self.resume(QEMU_ZONE)
        self.assertEqual([DiskRecord(boots=2, clean=True)], self.cloud.wait_for_guest(server))

    def test_a_delete_that_loses_neutron_is_repeated_and_neutron_is_named(self):
        (server,) = self.old(networks=[{"uuid": self.cloud.networks.create()}])
        self.cloud.set_faults(server, destroy_delay=math.inf)
        scope = [{"availability_zones": [{"name": "zone-a"}]}]
        self.watcher.start_plan(plan := self.plan_for(scope, cpu_free_percentage=100))
        self.wait_for(lambda: self.state(server)[1] == "deleting", "the delete")
        self.sandbox.kill("neutron")
        self.cloud.set_faults(server, destroy_delay=0)
        self.assertIn("cannot read Neutron", report := self.doctor())
        self.assertNotIn("cannot read Nova", report)
        query = "SELECT vm_state FROM instances WHERE uuid = :id"
        self.wait_for(lambda: self.cloud.databases.in_cells(query, id=server) == ["error"])
        self.sandbox.start("neutron")

        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])
        self.assertDeleted(server)
        self.assertEqual(["delete", "delete"], self.orders(server))
        self.assertEqual([], self.cloud.networks.all("port", device_id=server))


@base.needs_real
class DefaultTermsTest(EvictionTestCase):
    def test_a_guest_on_a_volume_is_preempted_and_its_volume_is_clean(self):
        cloud = self.cloud
        root = cloud.volumes.create(imageRef=cloud.create_guest_image("slow", shutdown_seconds=3))
        (server,) = self.old(
            1, "spot.small", "qemu-1", volumes=[volumes.mapping(root, boot_index=0)]
        )
        cloud.wait_for_guest(server)
        self.assertEqual(DiskRecord(boots=1, clean=False), cloud.volumes.record(root))

        self.preempt(QEMU_ZONE, cpu_free_percentage=100)

        self.assertDeleted(server)
        self.assertEqual(["stop", "delete"], self.orders(server))
        cloud.volumes.wait_for_status(root, "available")
        self.assertEqual(DiskRecord(boots=1, clean=True), cloud.volumes.record(root))
