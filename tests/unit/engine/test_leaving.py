"""What is leaving already counts before another victim is chosen."""

import testtools

from tests.unit.engine.clouds import HOUR, ago, decided, host, snapshot, spot, victims, vm
from watcher_preemptible.engine.candidates import Reason

BOOT = {"request_resources": {"VCPU": 2}, "request_expires_at": ago(-60)}


def boot_beside(**leaving):
    return decided(
        snapshot(host("h", vm("a", spot(2), **leaving), vm("b", spot(2)), VCPU=4)), **BOOT
    )


class LeavingTest(testtools.TestCase):
    def test_a_slow_eviction_counts_whatever_the_time_limit(self):
        for task in ("shelving", "shelving_image_uploading", "shelving_offloading", "deleting"):
            decision = boot_beside(task_state=task, updated=ago(500))
            self.assertEqual([], victims(decision), task)
            self.assertIn(Reason.LEAVING, decision.passed_over)

    def test_a_stuck_eviction_does_not_count(self):
        self.assertEqual(["b"], victims(boot_beside(task_state="shelving", updated=ago(HOUR + 1))))

    def test_a_notice_counts_only_if_it_ends_in_time(self):
        self.assertEqual([], victims(boot_beside(leaves_at=ago(-60))))
        late = boot_beside(leaves_at=ago(-61))
        self.assertEqual(["b"], victims(late))
        self.assertIn(Reason.LEAVING_LATE, late.passed_over)
