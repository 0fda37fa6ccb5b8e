"""Whom an audit takes, and what its plan does about changes that come after it."""

import uuid
from dataclasses import replace

from tests.protocol.site import Site, SiteTestCase
from tests.protocol.world import BOB, OLD, OWNER
from watcher_preemptible.common.times import to_text

EMPTY = {"cpu_free_percentage": 100}
HALF = {"cpu_free_percentage": 50}


class OneHostTestCase(SiteTestCase):
    def setUp(self):
        super().setUp()
        self.site = Site("a")

    def old(self, count, flavor="spot.2"):
        """Return servers that may go, the oldest first."""
        return [self.site.server("a", flavor, age=OLD - 10 * n) for n in range(count)]

    def flavor(self, name, like="spot.2", **terms):
        flavors = self.site.world.flavors
        flavors[name] = replace(flavors[like], name=name)
        for key, value in terms.items():
            self.site.set_property(name, f"lifecycle:{key}", str(value))
        return name

    def victims(self, plan):
        return [row.record.server_id for row in plan["actions"] if row.record.action]


class TermsTest(OneHostTestCase):
    def test_a_flavor_overrides_the_ages_and_lifetime_needs_no_pressure(self):
        site = self.site = Site("a", "b")
        site.server("a", self.flavor("long-min", min_age=10 * OLD))
        site.server("a", self.flavor("long-max", max_age=10 * OLD))
        site.server("a", self.flavor("brief", min_age=0, max_age=30), age=60)
        site.server("b", "spot.2")
        site.server("b", "spot.2", age=OLD - 1000)
        self.assertEqual([], self.victims(site.recommend(cpu_free_percentage=1)))

        site.one_shot(max_instance_age=OLD - 100)

        self.assertEqual(["", "", "delete", "delete", ""], self.orders())

    def test_priority_comes_first_and_then_the_heaviest_project(self):
        site, quarter = self.site, {"cpu_free_percentage": 25}
        site.server("a", self.flavor("precious", preempt_priority=1), age=3 * OLD)
        light_user = site.server("a", "spot.2", BOB, age=2 * OLD)
        self.old(2)
        self.assertEqual([light_user.id], self.victims(site.recommend(**quarter)))

        preference = "project_usage:dec,age:dec"
        site.one_shot(**quarter, preemption_preference=preference, victim_selection="fewest")

        self.assertEqual(["", "", "delete", ""], self.orders())

    def test_the_hourly_limit_holds_across_plans(self):
        site, limited = self.site, {**EMPTY, "max_preemptions_per_hour": 2}
        self.old(4)
        planned_early = site.recommend(**limited, preemption_preference="age:asc")
        site.one_shot(**limited, max_preemptions=1)
        site.run(planned_early)

        self.assertIn("A limit on preemptions holds back 2 victims", site.one_shot(**limited))
        self.assertEqual(["delete", "", "", "delete"], self.orders())

    def test_a_request_passes_over_a_notice_that_outlasts_its_time_limit(self):
        self.site.server("a", self.flavor("patient", "spot.4", preempt_notice=3600), age=2 * OLD)
        self.old(1, "spot.4")

        expiry = to_text(self.site.loop.now() + 600)
        self.site.one_shot(request_resources={"VCPU": 4}, request_expires_at=expiry)

        self.assertEqual(["", "delete"], self.orders())

    def test_a_misspelt_scope_preempts_nobody(self):
        self.old(1)
        for entry, complaint in [
            ({"exclude": [{"host_aggregates": [{"name": "rack-one"}]}]}, "aggregate rack-one"),
            ({"exclude": [{"projects": [{"uuid": "alice"}]}]}, "no uuid"),
            ({"exclude": [{"projects": [{"uuid": uuid.uuid4().hex}]}]}, "excludes the project"),
            ({"exclude": [{"compute_nodes": [{"name": "a1"}]}]}, "host a1, which does not"),
            ({"availability_zones": [{"name": "zone-c"}]}, "zone zone-c"),
        ]:
            self.assertIn(complaint, self.site.one_shot([{"compute": [entry]}], **EMPTY))
        self.assertEqual([""], self.orders())


class LimitedRequestTest(OneHostTestCase):
    def test_one_younger_server_goes_if_the_limit_does_not_allow_the_two_oldest(self):
        for limit in "max_preemptions", "max_preemptions_per_hour":
            site = self.site = Site("a")
            self.old(2)
            site.server("a", "spot.4", age=OLD - 100)
            site.cycle(
                site.pool("all", request_flavor="ondemand.4", notice_seconds=30, **{limit: 1})
            )
            self.assertEqual(["", "", "delete"], self.orders(), limit)


class StalePlanTest(OneHostTestCase):
    def test_a_flavor_given_the_shelve_policy_stops_a_planned_delete(self):
        (server,) = self.old(1)
        plan = self.site.recommend(**EMPTY)
        self.site.set_property("spot.2", "lifecycle:preempt_policy", "shelve")

        self.assertRegex(self.site.run(plan)[server.id], "SKIPPED: .*its policy is now shelve")
        self.assertEqual([], server.orders)

    def test_a_server_that_leaves_another_host_spares_the_victim(self):
        site = self.site = Site("a", "b", delete=15)
        victim, _other = self.old(2, "spot.4")
        leaving, _staying = (site.server("b", "ondemand.4") for _ in range(2))
        plan = site.recommend(request_resources={"VCPU": 4}, request_hosts=["a", "b"])
        self.assertEqual([victim.id], self.victims(plan))
        site.world.order("force_delete", leaving, OWNER)

        self.assertRegex(site.run(plan)[victim.id], "SKIPPED: .*not needed")
        self.assertEqual([], victim.orders)

    def test_a_boot_that_has_its_claim_needs_no_victim(self):
        site = self.site
        victim, booting = site.server("a", "spot.4"), site.server("a", "ondemand.4")
        request = {"request_resources": {"VCPU": 4}, "request_hosts": "a"}
        plan = site.recommend(**request)
        request["request_servers"] = booting.id
        site.watcher.update_audit(site.watcher.audits[plan["audit"]], parameters=request)
        site.world.change(booting, task="scheduling")

        self.assertEqual([], self.victims(site.recommend(**request)))
        self.assertRegex(site.run(plan)[victim.id], "SKIPPED: .*no longer waits")
        self.assertEqual([], victim.orders)

    def test_a_server_without_a_cell_mapping_gives_way_to_another(self):
        unmapped, _other = self.old(2, "spot.4")
        unmapped.mapped = False

        outcomes = self.site.run(self.site.recommend(**HALF))
        self.site.one_shot(**HALF)

        self.assertRegex(outcomes[unmapped.id], "SKIPPED: .*it is gone")
        self.assertEqual(["", "delete"], self.orders())

    def test_a_victim_that_the_read_leaves_out_is_spared_with_the_cause(self):
        def shelve(site, victim, _plan):
            site.world.order("shelve", victim, OWNER)

        def move(site, victim, _plan):
            site.world.order("live_migrate", victim, OWNER, host="b", block_migration="auto")

        def disable(site, _victim, _plan):
            site.world.disabled.add("a")

        def narrow(site, _victim, plan):
            scope = [{"compute": [{"host_aggregates": [{"name": "b"}]}]}]
            site.watcher.update_audit(site.watcher.audits[plan["audit"]], scope=scope)

        request = {"request_resources": {"VCPU": 8}, "request_hosts": ["a"]}
        for change, target, words in (
            (shelve, EMPTY, "it is SHELVED_OFFLOADED, and no longer on any host"),
            (move, request, "it has moved to b"),
            (disable, request, "its host a is disabled, down, out of scope or unfit"),
            (narrow, EMPTY, "its host a is no longer among those that its audit covers"),
        ):
            site = self.site = Site("a", "b")
            (victim,) = self.old(1)
            plan = site.recommend(**target)
            change(site, victim, plan)
            site.loop.run()

            self.assertRegex(site.run(plan)[victim.id], f"SKIPPED: .*{words}")

    def test_a_victim_that_is_no_longer_needed_is_spared_and_told(self):
        site = self.site
        _first, second = self.old(2)
        on_demand = site.server("a", "ondemand.2")
        plan = site.recommend(cpu_free_percentage=75, notice_seconds=20)

        site.run(plan, lambda: site.world.order("force_delete", on_demand, OWNER))

        self.assertEqual((["delete", "", ""], {}), (self.orders(), second.metadata))
        self.assertEqual([second.id], [server for server, _ in site.notified("notice_withdrawn")])

    def test_a_pool_that_is_suspended_or_cancelled_spares_its_victims_under_notice(self):
        site = self.site
        victim, _other = self.old(2, "spot.4")
        for state in ("SUSPENDED", "CANCELLED"):
            pool = site.pool(state, **HALF, notice_seconds=120)
            plan = site.watcher.cycle(pool)
            site.loop.sleep(10)
            self.assertNotEqual({}, victim.metadata)

            site.watcher.update_audit(pool, state=state)
            site.loop.run()

            record = plan["actions"][-1].record
            self.assertEqual(("SKIPPED", {}), (record.state, victim.metadata))
            self.assertIn(f"its audit was {state.lower()}", record.message)
            site.watcher.update_audit(pool, name=f"retired:{state}")
        self.assertEqual(["", ""], self.orders())


class ShutdownTest(OneHostTestCase):
    def assertRunsAgain(self, reason, interrupt):
        site = self.site = Site("a", stop=15)
        (server,) = self.old(1)
        request = {"request_resources": {"VCPU": 8}, "request_hosts": "a"}
        expiry = to_text(site.loop.now() + 900)
        plan = site.recommend(**request, request_expires_at=expiry, shutdown_seconds=120)

        self.assertIn(reason, site.run(plan, lambda: interrupt(plan))[server.id])

        self.assertEqual("ACTIVE", server.status)
        self.assertEqual(["stop", "start"], [verb for verb, _at, _author in server.orders])

    def test_the_guest_is_started_again_if_the_plan_is_cancelled(self):
        self.assertRunsAgain("the plan was cancelled", lambda plan: self.site.watcher.cancel(plan))

    def test_the_guest_is_started_again_if_the_request_expires(self):
        def let_expire(plan):
            audit = self.site.watcher.audits[plan["audit"]]
            expired = {**audit["parameters"], "request_expires_at": to_text(1)}
            self.site.watcher.update_audit(audit, parameters=expired)

        self.assertRunsAgain("the request has expired", let_expire)


class SlowVictimTest(OneHostTestCase):
    def test_a_failed_shelve_is_reported_and_the_next_cycle_takes_another(self):
        failing, next_in_line = self.old(2)
        failing.snapshot_fails = True
        pool = self.site.pool("rack", cpu_free_percentage=75, preemption_mode="shelve")

        for _ in range(2):
            self.site.cycle(pool)

        self.assertEqual(("SHELVED_OFFLOADED", "a"), (next_in_line.status, failing.claim))
        first = next(iter(self.site.watcher.actions.values())).record
        self.assertEqual((failing.id, "FAILED"), (first.server_id, first.state))
        self.assertIn("Nova gave up shelving", first.message)

    def test_a_slow_delete_counts_as_freed(self):
        site = self.site = Site("a", delete=15)
        slow, *_others = self.old(4)
        pool = site.pool("rack", cpu_free_percentage=25)

        for _ in range(3):
            site.watcher.cycle(pool)
            site.loop.sleep(4)
            self.assertEqual("deleting", slow.task)
        site.loop.run()
        site.cycle(pool)

        self.assertEqual((["delete", "", "", ""], "DELETED"), (self.orders(), slow.status))

    def test_a_delete_that_sticks_ends_at_its_deadline(self):
        site = self.site = Site("a", delete=1000)
        stuck, _other = self.old(2, "spot.4")
        site.watcher.launch(plan := site.recommend(**HALF))
        site.loop.sleep(80)
        record = plan["actions"][0].record
        self.assertEqual("FAILED", record.state)
        self.assertIn("still holds its allocation on a after 20 s", record.message)

        site.run(plan := site.recommend(**HALF))
        said = site.watcher.audits[plan["audit"]]["status_message"]
        self.assertIn(f"stuck being deleted or shelved, such as {stuck.id}", said)
        self.assertEqual(["delete", "delete"], self.orders())


class ResumptionTest(OneHostTestCase):
    def resumption(self, **parameters):
        at_once = {"cpu_free_percentage": 0, "margin_percentage": 0, "min_shelved_seconds": 0}
        return self.site.watcher.create_audit(at_once | parameters, continuous=True, resumes=True)

    def test_longest_waiting_first_with_a_margin_and_no_flapping(self):
        site = self.site
        first, second = self.old(2)
        for percentage in (75, 100):
            site.one_shot(cpu_free_percentage=percentage, preemption_mode="shelve")
        site.server("a", "ondemand.2")
        too_soon = site.watcher.cycle(self.resumption(min_shelved_seconds=3600))
        self.assertIn("shelved too recently (2)", too_soon["status_message"])

        # Both would leave exactly 25% free, which the margin forbids.
        resuming = self.resumption(cpu_free_percentage=25, margin_percentage=5)
        for _ in range(2):
            site.cycle(resuming)
        self.assertEqual(("a", "SHELVED_OFFLOADED"), (first.host, second.status))
        self.assertEqual([first.id], [server for server, _at in site.notified("resumed")])

        # It was created two hours ago, but its minimum age has begun anew.
        said = site.one_shot(cpu_free_percentage=75, preemption_mode="shelve")
        self.assertIn("younger than its minimum age (1)", said)
        self.assertEqual("ACTIVE", first.status)
