"""What became of each victim stays on record."""

import datetime

from tests.functional.pooled import PooledTestCase
from tests.functional.preempting import RACK


class RecordTest(PooledTestCase):
    scheduler = "stock"

    def outcomes(self, *arguments):
        return {row["ID"]: row["Outcome"] for row in self.rows("history", *arguments)}

    def test_an_archived_plan_still_counts_for_history_the_cap_and_resumption(self):
        (shelved,) = self.old(1, "spot.shelve", name="notebook")
        (spared,) = self.old(1, age=5000)
        done = self.preempt(cpu_free_percentage=75)
        never_run = self.plan_for(cpu_free_percentage=100)
        self.assertShelved(shelved)
        before = self.rows("history")

        for plan in (done, never_run):
            self.watcher.api.delete(f"/action_plans/{plan}")

        self.assertEqual(before, self.rows("history"))
        self.assertEqual({shelved: "preempted"}, self.outcomes("--plan", done))
        self.assertEqual({spared: "cancelled"}, self.outcomes("--plan", never_run))
        capped = self.plan_for(cpu_free_percentage=100, max_preemptions_per_hour=1)
        self.assertEqual([], self.victims(capped))
        template = self.watcher.create_template(RACK, strategy="workload_resumption")
        parameters = {"cpu_free_percentage": 0, "min_shelved_seconds": 0}
        self.watcher.run_plan(self.watcher.recommend(parameters, template=template)["uuid"])
        self.cloud.wait_for_status(shelved, "ACTIVE")
        self.check_the_filters(shelved, before[0]["Time"][:10])

    def check_the_filters(self, server, day):
        for name in (server, server.upper(), "notebook"):
            self.assertEqual([server], list(self.outcomes("--server", name)))
        self.assertEqual({}, self.outcomes("--server", "note"))
        for option in ("--until", "--through"):
            out, _err = self.openstack("preemptible", "history", option, day)
            self.assertIn("towards 75% free", out)
        eve = datetime.date.fromisoformat(day) - datetime.timedelta(days=1)
        self.assertEqual({}, self.outcomes("--through", eve))

    def test_a_delete_that_nova_fails_is_failed_with_the_cause_even_once_archived(self):
        (server,) = self.old()
        self.cloud.set_faults(server, destroy_fails=True)
        plan = self.preempt(cpu_free_percentage=100)
        cause = self.cloud.server(server)["fault"]["message"]
        for archived in (False, True):
            (row,) = self.rows("history")
            self.assertEqual("failed", row["Outcome"])
            self.assertIn(f"Nova failed to delete the server: {cause}", row["Message"])
            self.assertEqual([], self.victims(self.plan_for(cpu_free_percentage=100)))
            if not archived:
                self.watcher.api.delete(f"/action_plans/{plan}")

    def test_history_sums_up_whom_a_watching_pool_would_have_taken(self):
        self.assertIn(
            "no pool or reservation is in watch mode",
            self.openstack("preemptible", "history", "--watching", code=1)[1],
        )
        first, second, spared = self.old(3)
        audit = self.watcher.create_audit(
            {"cpu_free_percentage": 75}, RACK, interval=2, name="trial"
        )
        self.wait_for(lambda: len(self.watcher.plans(audit)) >= 3)
        self.watcher.update_audit(audit, state="CANCELLED")
        self.plan_for(cpu_free_percentage=100)

        rows = self.rows("history", "--watching")

        self.assertCountEqual(
            [(first, "trial"), (second, "trial")], [(r["ID"], r["Pool"]) for r in rows]
        )
        self.assertTrue(all(r["Plans"] >= 2 and r["First"] < r["Last"] for r in rows), rows)
        self.assertUntouched(first, second, spared)
