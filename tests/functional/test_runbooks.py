"""Follows each runbook, and holds it to what it says its commands print."""

from tests.functional.manual import ManualTestCase, section
from tests.functional.pooled import PooledTestCase


def opening(page, until):
    return section(page).partition(until)[0]


class RunbookTest(PooledTestCase, ManualTestCase):
    def setUp(self):
        super().setUp()
        self.web = self.cloud.boot("ondemand.large", "compute-1", name="web")
        (self.render,) = self.old(1, "spot.large", name="render-1", age=9000, user="bob")

    def fill_the_second_host(self):
        self.only("compute-1", "compute-2")
        self.cloud.boot("ondemand.large", "compute-2")
        self.cloud.boot("spot.medium", "compute-2")
        return self.old(1, "spot.shelve", "compute-2", name="notebook")[0]

    def test_rollout_and_emergency_stop(self):
        notebook = self.fill_the_second_host()
        for step in "123":
            self.follow(section("rollout", step))
        watching, cut, reading = section("rollout", "4").partition("   $ openstack preemptible his")
        self.follow(watching)
        self.wait_for(lambda: self.watcher.plans(self.watcher.audit("preemptible:cloud")["uuid"]))
        self.follow(f".. code-block:: console\n\n{cut}{reading}")
        self.assertEqual([], self.cloud.notifications("preemptible.notice"))
        self.publish()
        for step in "56":
            self.follow(section("rollout", step))
        self.assertEqual(self.render, self.wait_for_notice())

        stopping, undo, rest = section("emergency").partition("**Undo.**")
        self.follow(stopping)
        self.assertEqual([], self.under_notice([self.render]))
        self.follow(undo + rest)
        undone = self.shell("openstack preemptible audit apply watch.yaml")
        self.assertIn("rack: retire", undone.stdout)
        self.wait_for(lambda: not self.under_notice([self.render]), "the notice to go")
        self.assertUntouched(self.web, self.render, notebook)

    def test_packing(self):
        def boot(count=1, **options):
            return {self.host(each) for each in self.cloud.boot_many(count, **options)}

        packing, _cut, undo = section("rollout", "7").partition("**Undo:**")
        self.pool("general", [{"host_aggregates": [{"name": "general"}]}])
        self.publish()
        self.follow(packing)
        self.only("compute-2", "compute-3", "compute-4")
        self.openstack("aggregate", "remove", "host", "general", "compute-2")
        # The one host that is not packed fills first.
        self.assertEqual({"compute-2"}, boot(2, flavor="ondemand.large"))
        (fullest,) = boot(3)
        self.assertEqual({fullest}, boot(flavor="ondemand.medium"))
        self.assertEqual(2, len(boot(2, group=self.cloud.create_group("soft-anti-affinity"))))
        self.follow(undo)
        self.assertNotIn(fullest, boot())

    def test_host_maintenance_and_upgrading(self):
        self.follow(opening("upgrading", "Removal\n="))
        self.follow(section("maintenance"))
        self.assertDeleted(self.render)
        self.assertNotEqual("compute-1", self.host(self.web))
        services = self.cloud.admin.nova.get("/os-services", binary="nova-compute")["services"]
        self.assertEqual({"enabled"}, {each["status"] for each in services})

    def test_why_a_server_went_and_billing(self):
        notebook = self.fill_the_second_host()
        self.preempt(self.just("compute-2"), cpu_free_percentage=20)
        self.assertShelved(notebook)
        self.follow(section("why"))
        self.cloud.wait_for_status(notebook, "ACTIVE")
        self.follow(section("billing"))
        self.follow(section("ledger"))
