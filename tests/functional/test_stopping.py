"""The pause, cancelled audits, and drains."""

import math
import time

from tests.functional.pooled import DAY, PooledTestCase
from tests.functional.preempting import RACK
from watcher_preemptible.clients import Clients
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ops.exporter.audits import audit_metrics
from watcher_preemptible_sandbox.client import Client
from watcher_preemptible_sandbox.driver import TASK_STATE

REASON = "ticket <7>: ünï 💥"


class PauseTest(PooledTestCase):
    def pause(self, *arguments):
        return self.openstack("preemptible", "pause", *arguments)[0]

    def metric(self, name):
        metrics = audit_metrics(Clients(Client(self.sandbox.settings).session))
        return next(each.samples for each in metrics if each.name.endswith(name))

    def test_nobody_goes_by_plan_or_by_boot_until_it_is_unpaused(self):
        servers = self.slow_to_go("compute-1", "compute-2")
        self.watcher.create_pool("booting", self.just("compute-2"))
        self.watcher.start_plan(running := self.plan_for(cpu_free_percentage=50))
        booting = self.cloud.boot("ondemand.large", "compute-2", wait=False)
        self.wait_for(lambda: len(self.under_notice(servers)) == 2, "two notices")
        waiting = self.plan_for(cpu_free_percentage=100)

        said = self.pause("--reason", REASON)

        self.assertEqual([], self.under_notice(servers))
        self.assertIn("Spared 2 victims.\nPast saving: none.", said)
        self.assertIn("has paused preemption", self.fault(booting))
        self.watcher.wait_for_plan(running)
        self.assertSkipped(running, servers[0], "preemption is paused")

        self.sandbox.restart("watcher")
        said = self.pause("--reason", "another")
        self.assertRegex(said, "was already paused by admin .*ticket.*\nIt is also .*: another\n")
        self.watcher.run_plan(waiting)
        self.assertSkipped(waiting, servers[1], "preemption is paused")
        audit = self.pool("rack", cpu_free_percentage=100)
        self.assertIn("while preemption is paused, by admin", self.message(audit))
        self.watcher.update_audit(audit, state="CANCELLED", name="retired:rack")
        self.assertIn("has paused preemption", self.refused("ondemand.large"))
        self.assertRegex("\n".join(self.doctor(code=1)), "ticket <7>: ünï.*; and by .*: another")
        sample, second = self.metric("pause_timestamp_seconds")
        self.assertEqual("another", second.labels["reason"])
        self.assertEqual({"by": "admin", "reason": "ticket <7>: ünï ?"}, sample.labels)
        self.assertAlmostEqual(time.time(), sample.value, delta=600)
        self.assertUntouched(*servers)
        self.assertEqual(2, len(self.cloud.notifications("preemptible.notice_withdrawn")))

        self.cloud.update_host("compute-3", status="enabled")
        victim, _spared = self.old(2, "spot.large", "compute-3")
        self.watcher.create_pool()
        self.assertIn("Ended the pause by admin", self.openstack("preemptible", "unpause")[0])
        self.cloud.boot("ondemand.large", "compute-3")
        self.assertDeleted(victim)
        self.assertEqual([0], [each.value for each in self.metric("paused")])
        self.assertIn("was not paused", self.openstack("preemptible", "unpause")[0])
        # One that the pause spared is an ordinary candidate.
        self.assertEqual(servers[:1], self.victims(self.plan_for(cpu_free_percentage=50)))

    def test_it_names_who_is_past_saving_and_that_boot_gets_its_room(self):
        victim, spared = self.fill("compute-1")
        self.watcher.create_pool()
        self.cloud.set_faults(destroy_delay=math.inf)
        booting = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for(lambda: self.cloud.server(victim)[TASK_STATE] == "deleting")

        self.assertIn(f"Spared 0 victims.\nPast saving: 1.\n  {victim}  delete", self.pause())

        self.cloud.set_faults(destroy_delay=0)
        self.cloud.wait_for_status(booting, "ACTIVE")
        self.assertUntouched(spared)

    def test_a_guest_that_is_shutting_down_is_started_again_even_after_an_unpause(self):
        (server,) = self.old()
        self.cloud.set_faults(shutdown_delay=math.inf)
        plan = self.plan_for(cpu_free_percentage=100, shutdown_seconds=120, notice_seconds=1)
        self.watcher.start_plan(plan)
        self.wait_for(lambda: self.cloud.server(server)[TASK_STATE] == "powering-off")

        self.assertIn("Spared 1 victim.\nPast saving: none.", self.pause())
        self.assertEqual([], self.under_notice([server]))
        self.openstack("preemptible", "unpause")

        self.cloud.set_faults(shutdown_delay=0)
        self.watcher.wait_for_plan(plan)
        self.assertSkipped(plan, server, "preemption is paused")
        self.cloud.wait_for_status(server, "ACTIVE")

    def test_a_tenant_cannot_pause(self):
        _out, err = self.openstack("preemptible", "pause", user="alice", code=1)
        self.assertIn("Watcher did not confirm the pause", err)


class CancellingTest(PooledTestCase):
    def test_a_waiting_plan_deletes_nobody(self):
        (server,) = self.old()
        watching = self.pool("watching", acts=False, cpu_free_percentage=100)
        cancelled, archived = (
            self.watcher.plans(watching)[0]["uuid"],
            self.plan_for(cpu_free_percentage=100),
        )
        self.watcher.update_audit(watching, state="CANCELLED")
        self.watcher.api.delete(f"/audits/{self.watcher.plan(archived)['audit_uuid']}")

        for plan, how in ((cancelled, "cancelled"), (archived, "archived")):
            self.watcher.run_plan(plan)
            self.assertSkipped(plan, server, f"its audit was {how}")
        self.assertUntouched(server)


class DrainTest(PooledTestCase):
    def outcomes(self, *arguments, code=0):
        self.found = {row["ID"]: row for row in self.rows("drain", *arguments, code=code)}
        return {server: row["Outcome"] for server, row in self.found.items()}

    def test_it_clears_hosts_on_their_pools_terms_and_names_who_stays(self):
        first, second = self.old(2, "spot.small")
        (excluded,) = self.old(1, "spot.small", user="bob")
        young, on_demand = (
            self.cloud.boot(f, "compute-1") for f in ("spot.small", "ondemand.small")
        )
        (unpooled,) = self.old(1, "spot.small", "compute-2")
        (elsewhere,) = self.old(1, "spot.small", "compute-3")
        terms = {"preemption_mode": "shelve", "notice_seconds": 2, "max_preemptions": 1}
        self.pool("rack", [*RACK, self.without("bob")], min_instance_age=600, **terms)
        self.cloud.update_host("compute-1", status="disabled")
        staying = dict.fromkeys((excluded, young, on_demand), "stays")
        going = {first: "shelved", second: "shelved", unpooled: "deleted"}

        would = {server: f"would be {outcome}" for server, outcome in going.items()}
        self.assertEqual({**staying, **would}, self.outcomes("compute-1", "compute-2", "--dry-run"))
        self.assertUntouched(*going)

        self.assertEqual({**staying, **going}, self.outcomes("compute-1", "compute-2", code=1))
        self.assertShelved(first, second)
        self.assertDeleted(unpooled)
        self.assertUntouched(*staying, elsewhere)
        self.assertIn("pool rack excludes its project", self.found[excluded]["Reason"])
        born = to_seconds(self.cloud.server(young)["created"])
        self.assertAlmostEqual(born + 600, to_seconds(self.found[young]["Could Go"]), delta=2)

    def test_it_can_wait_for_the_young_or_break_their_terms(self):
        (waited_for,) = self.old(1, age=592)
        forced, locked = self.cloud.boot_many(2, "spot.small", "compute-2")
        self.cloud.act(locked, "lock")
        self.pool("rack", min_instance_age=600)
        self.pool("watching", self.just("compute-2"), acts=False, notice_seconds=600)

        self.assertEqual({waited_for: "deleted"}, self.outcomes("compute-1", "--wait"))
        outcomes = self.outcomes("compute-2", "--force", code=1)

        self.assertEqual({forced: "deleted", locked: "stays"}, outcomes)
        self.assertEqual("protected: another project has locked it", self.found[locked]["Reason"])
        history = {row["ID"]: row for row in self.rows("history")}
        self.assertGreaterEqual(history[waited_for]["Ran Seconds"], 600)
        broken = [key for key, row in history.items() if "terms were broken" in row["Reason"]]
        self.assertEqual([forced], broken)

    def test_it_shows_its_progress_and_obeys_watching_and_the_pause(self):
        (server,) = self.old(1, name="batch", age=DAY)
        pool = self.pool("rack", acts=False)
        self.assertEqual({server: "stays"}, self.outcomes("compute-1", code=1))
        self.assertEqual("once its pool acts", self.found[server]["Could Go"])
        self.watcher.update_audit(pool, state="CANCELLED")
        self.pool("acting", notice_seconds=4)
        self.openstack("preemptible", "pause")
        self.assertEqual({server: "stays"}, self.outcomes("compute-1", code=1))
        self.assertEqual("preemption is paused", self.found[server]["Reason"])
        self.openstack("preemptible", "unpause")
        self.assertIn(
            "no compute host is named c-1", self.openstack("preemptible", "drain", "c-1", code=1)[1]
        )

        _out, err = self.openstack("preemptible", "drain", "compute-1")

        self.assertDeleted(server)
        for words in (
            "batch on compute-1: under notice until",
            "compute-1: preempted",
            "can still land",
        ):
            self.assertIn(words, err)
