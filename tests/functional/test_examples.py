"""Each audit file in ``etc/audits`` does what its comment says."""

import time

import yaml

from tests.functional.manual import ROOT, ManualTestCase, section
from tests.functional.pooled import NOTICE_KEY, PooledTestCase
from tests.functional.test_reservations import GENERAL, once_a_year
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.scheduler.admission import FRESH_SECONDS

EXAMPLES = ROOT / "etc" / "audits"


class ExamplesTest(PooledTestCase, ManualTestCase):
    def apply(self, path):
        self.openstack("preemptible", "audit", "apply", "--yes", path)

    def warned(self, servers, count, seconds):
        """Wait until so many of the servers have a notice of that length, and return those."""
        self.wait_for(lambda: len(self.under_notice(servers)) >= count, "the notices")
        for each in (warned := self.under_notice(servers)):
            left = to_seconds(self.cloud.server(each)["metadata"][NOTICE_KEY]) - time.time()
            self.assertTrue(seconds - 30 < left <= seconds + 2, left)
        self.assertEqual(count, len(warned))
        return warned

    def let_go(self, servers):
        """End their notices, as their owners may, and wait until they have left."""
        for each in servers:
            ready = {"metadata": {"lifecycle:preempt_ready": "true"}}
            self.cloud.admin.nova.post(f"/servers/{each}/metadata", ready)
        self.wait_for(lambda: not any(map(self.cloud.allocations, servers)), "them to leave")

    def test_every_example_has_its_test(self):
        tested = {f"test_{each.stem.replace('-', '_')}" for each in EXAMPLES.glob("*.yaml")}
        self.assertEqual(set(), tested - set(dir(self)))

    def test_gpu(self):
        *staying, youngest = self.old(4, "spot.gpu", "gpu-1")
        self.apply(EXAMPLES / "gpu.yaml")
        self.cloud.wait_for_status(youngest, "SHELVED_OFFLOADED")
        self.assertUntouched(*staying)
        time.sleep(FRESH_SECONDS)
        self.assertIn("[spot:no-capacity]", self.refused("spot.gpu"))

        for each in staying:
            self.cloud.act(each, "forceDelete")
        # Its resumption audit would first let the server lie for five minutes.
        returning = self.watcher.audit("preemptible:gpu-return")
        impatient = {**returning["parameters"], "min_shelved_seconds": 0}
        self.watcher.update_audit(returning["uuid"], parameters=impatient)
        self.cloud.wait_for_status(youngest, "ACTIVE")

    def test_hpc_slurm(self):
        self.only(*GENERAL)
        workers = [each for host in GENERAL for each in self.old(3, "spot.medium", host)]
        self.apply(EXAMPLES / "hpc-slurm.yaml")
        warned = self.warned(workers, count=2, seconds=300)

        # No host has room for a large server yet. A worker in a gap would be too young to go.
        time.sleep(FRESH_SECONDS)
        self.assertIn("[spot:no-capacity]", self.refused("spot.medium"))
        self.let_go(warned)
        self.refused("spot.medium", min_count=3)
        self.cloud.boot_many(2, "spot.medium")
        self.refused("spot.small")

        self.cloud.boot_many(2, "ondemand.large")
        self.assertEqual(([], warned), (self.audits(), self.gone(workers)))

    def test_public_cloud(self):
        self.cloud.update_host("pinned-1", status="disabled")
        in_zone_a = [*self.old(2, "spot.large", age=9000), *self.old(2, "spot.large", "compute-2")]
        elsewhere = self.old(1, "spot.large", "compute-3")
        self.apply(EXAMPLES / "public-cloud.yaml")

        self.assertEqual(in_zone_a[-1:], self.warned(in_zone_a + elsewhere, count=1, seconds=120))
        self.let_go(in_zone_a[-1:])
        time.sleep(FRESH_SECONDS)
        self.refused("spot.small", availability_zone="zone-a")
        self.cloud.boot("spot.small", availability_zone="zone-b")

    def test_university(self):
        self.only(*GENERAL)
        shared = [*self.old(2, "spot.large", "compute-3"), *self.old(2, "spot.large", "compute-4")]
        lent = self.old(2, "spot.large", "compute-1", user="bob")
        self.publish()
        (self.directory / "etc").symlink_to(ROOT / "etc")
        runbook, _cut, undo = section("university", "Runbook").partition("**Undo:**")
        self.follow(runbook)
        self.follow(section("university", "Reservations"))

        owners_own = self.cloud.boot("ondemand.large", wait=False)
        self.let_go(self.warned(shared + lent, count=1, seconds=60))
        self.cloud.wait_for_status(owners_own, "ACTIVE")
        self.assertEqual(lent[-1:], self.gone(shared + lent))

        # The same course, but in two minutes and not on Tuesday.
        audits = yaml.safe_load((EXAMPLES / "university.yaml").read_text())
        course = audits["audits"][-1]
        course["parameters"] |= {"starts": once_a_year(time.time() + 120), "timezone": "UTC"}
        course["interval"] = 31  # A new audit has its first cycle at once.
        (sooner := self.directory / "sooner.yaml").write_text(yaml.safe_dump(audits))
        self.apply(sooner)
        self.let_go(self.warned(shared + lent[:1], count=3, seconds=120))
        self.assertEqual(12, self.cloud.free("compute-3", "compute-4")["VCPU"])
        self.refused("spot.small", "compute-3")
        self.follow(undo)
