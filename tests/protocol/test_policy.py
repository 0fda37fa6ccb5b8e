"""Each way in which a pool's promise could be lost, and what happens instead."""

from tests.protocol.scheduler import LONGEST_WAIT, TIME_LIMIT
from tests.protocol.site import ALICE, EVERYONE, NOT_BOB, Site, SiteTestCase
from tests.protocol.world import BOB, OWNER
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ops.doctor import audits, pools
from watcher_preemptible.ops.doctor.installation import Installation
from watcher_preemptible.ops.policy_report import PolicyReport
from watcher_preemptible.records.events import events_of
from watcher_preemptible.records.history import preempted
from watcher_preemptible.tenants.service.events import for_its_owner
from watcher_preemptible.workflow.pause import pause

DAY = 86400
PROMISES = {"min_instance_age": DAY, "notice_seconds": 120, "preemption_mode": "shelve"}


class PolicyTestCase(SiteTestCase):
    def try_every_path(self, *pools):
        site = self.site
        site.boot()
        for pool in pools:
            site.cycle(pool)
        site.one_shot()
        site.one_shot(max_instance_age=1, min_instance_age=0)
        site.drain("a", "b")
        site.reserve_spares("a", "b", min_instance_age=0)
        for guest in site.servers:
            site.delete_by_hand(guest)

    def doctor(self, check):
        return list(check(Installation(self.site.watcher.clients)))


class BindingTest(PolicyTestCase):
    def promised_servers(self):
        """One is excluded, one is too young, and one is owed a notice and a shelve."""
        self.site.server("a", "spot.4", BOB, age=2 * DAY)
        self.site.server("a", "spot.2", age=7200)
        self.site.server("b", "ondemand.8")
        return self.site.server("a", "spot.2", age=2 * DAY)

    def assertPromisesKept(self, old):
        self.assertEqual(["", "", "", "shelve"], self.orders())
        self.assertGreaterEqual(self.site.taken()[old.id][1], self.site.warned()[old.id] + 120)

    def test_a_pools_promises_bind_the_cycles_of_a_pool_around_it(self):
        old = self.promised_servers()
        self.site.pool("inner", "a", exclude=[NOT_BOB], **PROMISES)
        self.site.cycle(self.site.pool("outer", **EVERYONE))
        self.assertPromisesKept(old)

    def test_they_bind_a_one_shot_audit_a_maximum_age_and_plan(self):
        for parameters in EVERYONE, {"max_instance_age": 60, "min_instance_age": 0}:
            self.site = Site("a", "b")
            old = self.promised_servers()
            self.site.pool("inner", "a", exclude=[NOT_BOB], **PROMISES)
            self.assertEqual({old.id: "shelve"}, self.site.plan(**parameters))
            self.site.one_shot(**parameters)
            self.assertPromisesKept(old)

    def test_an_audits_own_parameters_can_protect_more(self):
        self.site.server("a", age=7200)
        self.site.server("b", age=2 * DAY)
        self.site.pool("lax", min_instance_age=0)
        self.site.one_shot(cpu_free_percentage=100, min_instance_age=DAY, preemption_mode="shelve")
        self.assertEqual(["", "shelve"], self.orders())

    def test_a_cancelled_pool_still_binds_and_is_only_a_warning(self):
        old = self.promised_servers()
        self.site.pool("inner", "a", state="cancelled", exclude=[NOT_BOB], **PROMISES)
        self.assertIn("pool inner is cancelled", self.site.boot("ondemand.2"))
        self.assertEqual([True], [each.is_warning for each in self.doctor(audits.not_working)])
        self.try_every_path(self.site.pool("outer", **EVERYONE))
        self.assertPromisesKept(old)

    def test_a_flaw_in_a_pools_scope_loses_no_promise(self):
        for hosts, more in (["a", "deleted"], []), (["a"], [{"instances": [{"uuid": "web-1"}]}]):
            self.site = Site("a", "b")
            old = self.promised_servers()
            broken = self.site.pool("inner", *hosts, exclude=[*more, NOT_BOB], **PROMISES)
            self.assertIn("pool inner cannot be resolved", self.site.boot("ondemand.2"))
            self.assertIn("Nothing preempted: the audit's scope", self.site.cycle(broken))
            self.try_every_path(self.site.pool("outer", **EVERYONE))
            self.assertPromisesKept(old)

    def test_nobody_goes_in_a_suspended_pool_and_the_one_around_it_goes_on_elsewhere(self):
        self.site.server("a")
        self.site.server("b")
        self.site.pool("inner", "a", state="suspended")
        self.try_every_path(self.site.pool("outer", **EVERYONE))
        self.site.drain("a", force=True)
        self.assertEqual(["", "delete"], self.orders())

    def test_tenants_are_shown_the_terms_of_an_acting_pool_inside_a_watching_one(self):
        inside, outside = self.site.server("a", age=0), self.site.server("b", age=0)
        self.site.pool("inner", "a", **PROMISES)
        self.site.pool("outer", state="watches", min_instance_age=60)
        shown = self.site.shown()
        terms = [shown[each.id]["terms"] for each in (inside, outside)]
        self.assertEqual(
            [("shelve", DAY, 120), ("delete", 60, 0)],
            [(each["action"], each["min_age_seconds"], each["notice_seconds"]) for each in terms],
        )
        self.assertEqual(inside.created + DAY + 120, to_seconds(shown[inside.id]["safe_until"]))

    def test_each_hourly_limit_counts_its_own_hosts(self):
        self.site = Site("a", "b", "c")
        for host in "abc":
            for _ in range(4):
                self.site.server(host, "spot.2")
        self.site.pool("limited", "a", max_preemptions_per_hour=2)
        self.site.pool("other", "b", "c")
        self.site.drain("b", "c")
        for host in "bc":
            self.site.server(host, "ondemand.8")
        self.assertIsNone(self.site.boot("ondemand.2"))
        self.site.one_shot()
        self.assertEqual(2, self.orders()[:4].count("delete"))
        self.assertIn("a limit on preemptions", self.site.boot("ondemand.4"))
        self.assertIn("over the limit", self.site.delete_by_hand(self.site.servers[3]))

    def test_an_action_that_is_written_by_hand_does_not_skip_a_notice(self):
        owed, other = self.site.server("a"), self.site.server("b")
        self.site.pool("warning", "a", notice_seconds=8)
        self.assertIn("owed a notice", self.site.delete_by_hand(owed))
        self.assertIsNone(self.site.delete_by_hand(other))
        self.assertEqual(["", "delete"], self.orders())


class MistakeTest(PolicyTestCase):
    def test_a_misspelt_flavor_key_spares_its_servers(self):
        self.site.set_property("spot.8", "lifecycle:preemption_policy", "shelve")
        self.site.server("a")
        self.site.server("b", "shelve.8")
        self.site.set_property("shelve.8", "lifecycle:minage", "5")
        self.try_every_path(self.site.pool("cloud", **EVERYONE))
        self.assertEqual(["", ""], self.orders())

    def test_an_exclusion_that_names_nothing_stops_its_audit(self):
        self.site.server("a", project=BOB)
        wrong_digit = {"projects": [{"uuid": "c" + BOB[1:]}]}
        for exclusion, words in (
            ({"compute_nodes": [{"name": "a1"}]}, "excludes the host a1, which does not exist"),
            (wrong_digit, f"excludes the project c{BOB[1:]}, which does not exist"),
        ):
            self.assertIn(words, self.site.one_shot([{"compute": [{"exclude": [exclusion]}]}]))
            self.assertIn(
                words, self.site.cycle(self.site.pool("p", exclude=[exclusion], **EVERYONE))
            )
        self.assertEqual([""], self.orders())

    def test_a_changed_flavor_protects_running_servers_more_and_never_less(self):
        self.site.set_property("spot.4", "lifecycle:preempt_notice", "40")
        young, warned, kept = (self.site.server("a", f) for f in ("spot.2", "shelve.2", "spot.4"))
        self.site.set_property("spot.2", "lifecycle:min_age", str(DAY))
        self.site.set_property("shelve.2", "lifecycle:preempt_notice", "20")
        self.site.set_property("shelve.2", "lifecycle:preempt_policy", "delete")
        self.site.set_property("spot.4", "lifecycle:preempt_notice", "0")
        pool, shown = self.site.pool("cloud", **EVERYONE), self.site.shown()
        self.assertEqual(DAY, shown[young.id]["terms"]["min_age_seconds"])
        self.assertEqual([20, 40], [shown[g.id]["terms"]["notice_seconds"] for g in (warned, kept)])
        report = PolicyReport(self.site.reader).on_server(
            self.site.reader.clients.nova.server(young.id)
        )
        self.assertIn(("min_instance_age", DAY, "flavor: lifecycle:min_age"), list(report))
        self.assertEqual({warned.id: "shelve", kept.id: "delete"}, self.site.plan())
        self.site.cycle(pool)
        self.assertEqual(["", "shelve", "delete"], self.orders())
        self.assertGreaterEqual(self.site.taken()[kept.id][1], self.site.warned()[kept.id] + 40)

    def test_only_another_projects_lock_protects(self):
        by_admin, by_owner, by_both = (self.site.server("a", "spot.2") for _ in range(3))
        self.site.world.lock(by_owner, ALICE)
        self.site.world.lock(by_both, ALICE)
        self.assertEqual(3, len(self.site.plan()))
        for guest in by_admin, by_both:
            self.site.world.lock(guest, "admin")
        self.try_every_path(self.site.pool("cloud", **EVERYONE))
        self.site.drain("a", force=True)
        self.assertEqual(["", "delete", ""], self.orders())


class BootTest(PolicyTestCase):
    def setUp(self):
        super().setUp()
        self.site.server("b", "ondemand.8")

    def test_it_preempts_nobody_in_no_pool_and_says_what_to_do(self):
        self.site.server("a")
        self.assertIn(
            "in no pool (an operator makes one with 'preemptible audit apply')", self.site.boot()
        )
        (fault,) = self.doctor(pools.surprising)
        self.assertIn("audit apply", fault.fix)
        self.site.pool("other", "b")
        self.assertIn("in no pool", self.site.boot())
        self.assertIn("no pool governs 1 host (a)", self.doctor(pools.surprising)[0].problem)
        self.assertEqual(["", ""], self.orders())

    def test_it_waits_for_a_notice_that_outlasts_its_time_limit(self):
        victim = self.site.server("a")
        self.site.pool("cloud", notice_seconds=10 * TIME_LIMIT)
        self.assertIsNone(self.site.boot())
        waited = self.site.taken()[victim.id][1] - self.site.warned()[victim.id]
        self.assertGreaterEqual(waited, 10 * TIME_LIMIT)

    def test_it_waits_for_the_notice_of_a_cycles_victim_and_takes_no_other(self):
        self.site.server("a", "spot.4")
        self.site.server("a", "spot.4")
        pool = self.site.pool("cloud", cpu_free_percentage=25, notice_seconds=5 * TIME_LIMIT)
        self.site.loop.spawn(lambda: self.site.watcher.cycle(pool), "engine")
        self.site.loop.pause(5)
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assertEqual(1, self.orders().count("delete"))

    def test_its_fault_names_the_cause_and_no_server(self):
        for cause, words in (
            ({"min_instance_age": DAY}, "some are younger than their minimum age"),
            ({"max_preemptions_per_hour": 0}, "a limit on preemptions"),
            ({"exclude": [NOT_BOB]}, "some are excluded or protected"),
            ({"exclude": [{"compute_nodes": [{"name": "a"}]}]}, "a pool excludes their hosts"),
            ({"notice_seconds": LONGEST_WAIT}, "a longer notice than a boot can wait"),
            ({"state": "watches"}, "pool cloud only watches"),
            ({"state": "suspended"}, "pool cloud is suspended"),
            ({"skip_locked": "perhaps"}, "pool cloud has invalid parameters"),
        ):
            site = Site("a")
            guest = site.server("a", project=BOB)
            site.pool("cloud", **cause)
            fault = site.boot()
            self.assertEqual(
                "Preempting spot servers cannot make room for this server: ", fault[:58]
            )
            self.assertIn(words, fault)
            self.assertEqual(0, fault.count(";"), fault)
            for secret in guest.id, guest.name, BOB:
                self.assertNotIn(secret, fault)

    def test_it_blames_no_term_where_even_all_spot_servers_would_not_do(self):
        self.site.server("a", "spot.4", age=0)
        self.site.server("a", "ondemand.4")
        self.site.pool("cloud")
        self.assertEqual(
            "Preempting spot servers cannot make room for this server.", self.site.boot()
        )


class DrainTest(PolicyTestCase):
    def test_wait_goes_on_until_the_young_have_come_of_age(self):
        guests = [self.site.server("a", "spot.2", age=age) for age in (700, 500, 100)]
        self.site.server("a", "spot.2", BOB, age=0)
        self.site.pool("cloud", min_instance_age=600, notice_seconds=8, exclude=[NOT_BOB])
        drain = self.site.drain("a", wait=True)
        self.assertEqual(["delete", "delete", "delete", ""], self.orders())
        for guest in guests:
            age = self.site.taken()[guest.id][1] - guest.created
            self.assertTrue(608 <= age < 730, age)
        self.assertEqual(2, sum("waiting until" in str(each) for each in self.site.said))
        self.assertEqual(
            ["protected: pool cloud excludes its project"], [r.reason for r in drain.remaining()]
        )

    def test_wait_ends_when_nobody_is_left_that_time_would_free(self):
        self.site.server("a", age=0)
        leaving = self.site.server("b", age=0)
        self.site.pool("watching", "a", state="watches")
        self.site.loop.spawn(
            lambda: self.site.world.order("force_delete", leaving, OWNER), after=100
        )
        began = self.site.loop.now()
        self.site.drain("a", "b", wait=True)
        self.assertEqual(["", ""], self.orders())
        self.assertTrue(100 <= self.site.loop.now() - began < 200)

    def test_force_breaks_age_notice_and_watching_and_the_record_says_so(self):
        self.site.set_property("spot.4", "lifecycle:min_age", str(DAY))
        self.site.server("a", "spot.4", age=0)
        self.site.server("a", "spot.4", BOB)
        self.site.pool("cloud", state="watches", exclude=[NOT_BOB], **PROMISES)
        self.site.drain("a", force=True)
        self.assertEqual((["shelve", ""], {}), (self.orders(), self.site.warned()))
        records = [row.record for row in self.site.watcher.actions.values()]
        self.assertEqual(
            "is on a, which is being drained; its terms were broken by force: its minimum age of "
            "86400 s, its notice of 120 s, its pool's watch mode",
            preempted(records)[0].reason,
        )
        self.assertIn("terms were broken", for_its_owner(events_of(records)[0])["reason"])

    def test_force_that_was_not_needed_is_not_held_against_anybody(self):
        self.site.server("a")
        self.site.drain("a", force=True)
        records = [row.record for row in self.site.watcher.actions.values()]
        self.assertEqual("is on a, which is being drained", preempted(records)[0].reason)

    def test_force_overrides_neither_the_pause_nor_an_excluded_host(self):
        self.site.server("a")
        self.site.server("b")
        self.site.pool("cloud", exclude=[{"compute_nodes": [{"name": "a"}]}])
        self.site.drain("a", force=True)
        pause(self.site.reader, self.site.loop, "admin", "")
        self.site.drain("b", force=True)
        self.assertEqual(["", ""], self.orders())
