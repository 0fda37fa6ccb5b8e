"""A QEMU guest is live-migrated for a boot."""

from tests.functional import base, test_moving
from watcher_preemptible_sandbox import volumes


@base.needs_real
class RealMovingTest(test_moving.MovingTestCase):
    def test_a_guest_is_moved_for_a_boot_and_has_not_rebooted(self):
        def guest(host):
            return self.cloud.boot("spot.movable", host, volumes=[volumes.new_root()])

        mover = self.gaps("qemu-1", "qemu-2", guest)
        self.cloud.boot("ondemand.medium", "qemu-2")
        self.cloud.wait_for_guest(mover)

        self.cloud.boot("ondemand.large", user="bob")

        self.assertEqual(("qemu-2", "ACTIVE"), (self.host(mover), self.cloud.status(mover)))
        self.assertIn(mover, self.cloud.running_guests("qemu-2"))
        self.assertNotIn(mover, self.cloud.running_guests("qemu-1"))
        (root,) = self.cloud.server(mover)["os-extended-volumes:volumes_attached"]
        self.assertEqual(1, self.cloud.volumes.record(root["id"]).boots)
