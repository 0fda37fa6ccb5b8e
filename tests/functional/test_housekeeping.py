"""Nobody has to clean up after us, and those who do so anyway lose nothing that matters."""

from tests.functional.pooled import DAY, PooledTestCase
from tests.functional.preempting import RACK
from tests.functional.scheduling import WITH_NOTICE
from tests.functional.shell import commands_in
from watcher_preemptible_sandbox.databases import timestamp


class OldRecordsTest(PooledTestCase):
    terms = {}

    def age(self, *tables, seconds=2 * DAY):
        for table in tables:
            change = f"UPDATE {table} SET created_at = :then"
            self.cloud.databases.run("watcher", change, then=timestamp(seconds))

    def listed(self, kind):
        return {each["uuid"] for each in self.watcher.api.pages(f"/{kind}", kind)}

    def test_empty_plans_and_the_audits_of_boots_that_took_nobody_go_after_a_day(self):
        self.only("compute-1")
        self.old(1, "spot.large")
        self.cloud.boot("ondemand.medium")
        self.cloud.boot("ondemand.large")
        self.cloud.create_flavor("spot.warned", 2, 4096, 40, WITH_NOTICE)
        self.old(1, "spot.warned")
        impatient = self.cloud.boot("ondemand.medium", wait=False)
        warned = self.wait_for_notice()
        self.cloud.admin.nova.delete(f"/servers/{impatient}")
        self.wait_for_plans_to_end()
        took, in_vain = (each["uuid"] for each in self.audits())
        empty, waiting = self.preempt(cpu_free_percentage=0), self.plan_for(cpu_free_percentage=25)
        template = self.watcher.create_template(goal="dummy", strategy="dummy")
        foreign = self.watcher.recommend({}, template=template, force=True)["uuid"]
        self.cloud.databases.run(
            "watcher", "UPDATE action_plans SET state = 'SUCCEEDED' WHERE uuid = :id", id=foreign
        )
        self.cloud.databases.run(
            "watcher", "DELETE FROM actions WHERE action_type IN ('nop', 'sleep')"
        )
        history = self.rows("history", "--events")

        self.age("audits", "action_plans")
        fresh = self.preempt(cpu_free_percentage=0)

        kept = {self.watcher.plans(took)[0]["uuid"], waiting, foreign, fresh}
        self.assertEqual(kept, self.listed("action_plans"))
        query = "SELECT id FROM action_plans WHERE uuid = :id"
        self.assertEqual([], self.cloud.databases.run("watcher", query, id=empty))
        self.assertEqual({took}, {took, in_vain} & self.listed("audits"))
        self.sandbox.kill("preemptible")  # Watcher itself still has the history.
        self.assertEqual(history, self.rows("history", "--events"))
        self.assertEqual(
            ["notice given", "notice withdrawn"],
            [r["Outcome"] for r in history if r["ID"] == warned],
        )

    def test_a_plan_that_waited_for_days_still_counts_once_it_runs(self):
        """Its actions lie far from the end of their table, where the bounded queries begin."""
        servers = self.slow_to_go("compute-1")
        old_plan = self.plan_for(cpu_free_percentage=50)
        later = self.plan_for(cpu_free_percentage=100)
        self.watcher.api.patch(
            f"/action_plans/{later}", [{"op": "replace", "path": "/state", "value": "CANCELLED"}]
        )
        self.age("actions", seconds=5 * DAY)
        self.cloud.databases.run("watcher", "UPDATE actions SET updated_at = NULL")
        self.sandbox.restart("watcher")
        self.plan_for(cpu_free_percentage=0, max_instance_age=10**8)  # It learns where they begin.

        self.watcher.start_plan(old_plan)
        self.assertEqual(servers[0], self.wait_for_notice())
        self.assertEqual([], self.victims(self.plan_for(cpu_free_percentage=50)))


class PurgeTest(PooledTestCase):
    scheduler = "stock"

    def test_shelved_servers_come_back_by_what_nova_knows(self):
        resumed, stopped, by_owner = self.old(3, "spot.shelve")
        (aged,) = self.old(1, "spot.shelve", age=3 * DAY)
        for server, action, status in (
            (stopped, "os-stop", "SHUTOFF"),
            (by_owner, "shelve", "SHELVED_OFFLOADED"),
        ):
            self.cloud.act(server, action, user="alice")
            self.cloud.wait_for_status(server, status)
        self.watcher.create_pool(max_instance_age=2 * DAY)
        self.preempt(cpu_free_percentage=100)
        self.assertShelved(resumed, stopped, aged)

        self.cloud.databases.run("watcher", "DELETE FROM actions")
        template = self.watcher.create_template(RACK, strategy="workload_resumption")
        at_once = {"cpu_free_percentage": 0, "min_shelved_seconds": 0}
        plan = self.watcher.recommend(at_once, template=template)["uuid"]
        self.assertEqual([resumed], self.victims(plan))
        self.watcher.run_plan(plan)
        self.cloud.wait_for_status(resumed, "ACTIVE")


class UninstallTest(PooledTestCase):
    scheduler = "stock"

    def test_it_withdraws_notices_and_leaves_only_what_is_not_ours(self):
        servers = self.slow_to_go("compute-1")
        template = self.watcher.create_template(goal="dummy", strategy="dummy")
        foreign = self.watcher.recommend({}, template=template)
        self.plan_for(cpu_free_percentage=100)
        self.keep(interval=2, cpu_free_percentage=50)
        self.wait_for_notice()

        self.assertIn("with --yes", self.openstack("preemptible", "uninstall", code=1)[1])
        count, remove = (each for each in commands_in("upgrading") if "uninstall" in each)
        self.assertRegex(self.openstack(*count)[0], r"2 audits, \d+ plans and 2 templates")
        self.assertEqual(1, len(self.under_notice(servers)))
        self.assertIn("Removed 2 audits", self.openstack(*remove)[0])

        for kind, own in (
            ("audits", foreign["audit_uuid"]),
            ("action_plans", foreign["uuid"]),
            ("audit_templates", template),
        ):
            self.assertEqual(
                [own], [each["uuid"] for each in self.watcher.api.pages(f"/{kind}", kind)]
            )
        self.assertEqual([], self.under_notice(servers))
        self.assertUntouched(*servers)
        self.assertIn(
            "no audits, plans or templates", self.openstack("preemptible", "uninstall")[0]
        )
