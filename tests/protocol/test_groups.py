"""Server groups and ranks on every path: what is read, decided, verified and done."""

from novaclient import exceptions

from tests.protocol.site import ALICE, Site, SiteTestCase
from tests.protocol.world import BOB, Group
from watcher_preemptible.model.flavor import GROUP, NOTICE
from watcher_preemptible.model.rank import RANK_KEY
from watcher_preemptible.ops.drain import HostDrain
from watcher_preemptible.scheduler.preemption import preempt
from watcher_preemptible.workflow.pause import pause


class GroupTestCase(SiteTestCase):
    def setUp(self):
        super().setUp()
        self.site = Site("a", "b", "c")

    def group(self, *hosts, flavor="spot.4", rule="together", **keys):
        self.site.set_property(flavor, GROUP, rule)
        members = [self.site.server(host, flavor, **keys) for host in hosts]
        self.site.world.groups.append(Group("soft-anti-affinity", members))
        return members

    def fill(self, *hosts, flavor="ondemand.4"):
        for host in hosts:
            self.site.world.create(flavor, host)

    def assert_taken(self, *expected):
        self.assertEqual({each.id for each in expected}, self.site.taken().keys())

    def records(self):
        rows = (row for plan in self.site.watcher.plans.values() for row in plan["actions"])
        return {row.record.server_id: row.record for row in rows}


class BootTest(GroupTestCase):
    def setUp(self):
        super().setUp()
        self.site.pool("all", min_instance_age=0)

    def test_of_two_interleaved_jobs_one_goes_whole(self):
        first, _second = self.group("a", "b", "c", age=9000), self.group("a", "b", "c")
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(*first)
        reasons = sorted(self.records()[each.id].inputs.reason for each in first)
        self.assertEqual("goes together with guest, which makes room for the request", reasons[0])

    def test_a_single_server_goes_rather_than_a_group_on_a_better_host(self):
        self.group("a", "b", age=9000)
        single = self.site.server("c", "shelve.4")
        self.fill("a", "b", "c")
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(single)

    def test_a_locked_member_stays_and_protects_no_other(self):
        *free, locked = self.group("a", "b", "c")
        locked.locked_by = "admin"
        locked.orders.append(("lock", self.site.loop.time, "admin"))
        self.fill("a", "b", "c")
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(*free)

    def test_a_member_that_drops_out_during_the_notice_spares_no_other(self):
        self.site.set_property("spot.4", NOTICE, "30")
        needed, along, resized = self.group("a", "b", "c")
        self.fill("a", "b", "c")
        self.site.world.closed_to_boots |= {"b", "c"}
        self.site.loop.spawn(lambda: self.site.world.change(resized, task="resize_prep"), after=10)
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(needed, along)
        self.assertEqual(1, len(self.site.watcher.plans))

    def test_it_does_not_wait_for_the_members_that_go_along_and_they_still_go(self):
        self.site = Site("a", "b", "c", shelve=5, slow_hosts=("b",))
        self.site.pool("all", min_instance_age=0)
        members = self.group("a", "b", "b", "c", flavor="shelve.4")
        self.fill("a", "c")
        self.site.world.closed_to_boots |= {"b", "c"}
        claims = []
        self.site.world.on_claim = lambda guest, host: claims.append(self.site.loop.time)
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(*members)
        first, *others = (self.site.taken()[each.id][1] for each in members)
        self.assertLess(claims[0], first + 10)
        self.assertGreaterEqual(min(others), first + 5)

    def test_the_rest_of_a_group_goes_after_the_lease_has_ended(self):
        members = self.group("a", "b", "c")
        self.fill("a", "b", "c")
        self.site.world.closed_to_boots |= {"b", "c"}
        nova = self.site.watcher.clients.nova
        show = nova.server

        def slow_for_the_others(server_id):
            self.site.loop.sleep(15 if server_id != members[0].id and self.site.taken() else 0)
            return show(server_id)

        self.patch(nova, "server", slow_for_the_others)
        self.site.loop.spawn(lambda: self.site.scheduler.boot("ondemand.4"), after=8)
        self.site.loop.spawn(self.site.world.closed_to_boots.clear, after=7)
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(*members)
        # The second boot has counted on their room, and made no plan with victims.
        self.assertEqual([None, None], list(self.site.scheduler.answers.values()))
        self.assertEqual(3, sum(len(plan["actions"]) for plan in self.site.watcher.plans.values()))

    def test_a_group_that_is_deleted_during_the_notice_loses_only_the_needed_member(self):
        self.site.set_property("spot.4", NOTICE, "30")
        needed, _other = self.group("a", "b")
        self.fill("a", "b", "c", "c")
        self.site.world.closed_to_boots.add("b")
        self.site.loop.spawn(self.site.world.groups.clear, after=10)
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(needed)

    def test_the_scheduler_notices_a_deleted_group(self):
        members = self.group("a", "b", "b", age=9000)
        singles = [self.site.server(host, "shelve.4") for host in "acc"]
        for _each_scheduler in range(2):
            self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(*singles[:2])
        self.site.world.groups.clear()
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(*singles[:2], members[0])

    def test_it_reads_only_the_groups_that_it_touches(self):
        self.group("a", "a", age=9000), self.group("b", "b"), self.group("c", "c")
        nova, asked = self.site.watcher.clients.nova, []
        group_of = nova.server_group_of
        self.patch(nova, "server_groups", lambda: self.fail("it has listed every group"))
        self.patch(nova, "server_group_of", lambda key: asked.append(key) or group_of(key))
        self.assertIsNone(self.site.boot())
        self.assertEqual([self.site.servers[0].id], asked)

    def test_a_group_too_large_for_one_plan_does_not_fail_the_boot(self):
        members = self.group(*"aaaabbbbcccc", flavor="spot.2")
        self.patch(preempt, "_LARGEST_PLAN", 1200)
        self.assertIsNone(self.site.boot("ondemand.2"))
        self.assert_taken(members[0])

    def test_a_rank_turns_it_to_another_host(self):
        _old, ranked = self.site.server("a", age=9000), self.site.server("b")
        self.site.server("c", project=BOB).metadata[RANK_KEY] = "-9"
        ranked.metadata[RANK_KEY] = "-1"
        self.assertIsNone(self.site.boot())
        self.assert_taken(ranked)

    def test_a_rank_changes_nothing_for_another_project(self):
        dear = self.site.server("a", age=9000)
        self.site.server("b", project=BOB, age=8000)
        self.fill("c", "c")
        dear.metadata[RANK_KEY] = "100"
        self.assertIsNone(self.site.boot())
        self.assert_taken(dear)

    def test_the_next_rank_goes_if_the_lowest_is_protected(self):
        self.site.pool(
            "keep", exclude=[{"instance_metadata": [{"keep": "yes"}]}], min_instance_age=0
        )
        servers = [
            self.site.server(host, age=age) for host, age in zip("abc", (9000, 50, 60), strict=True)
        ]
        servers[1].metadata.update({RANK_KEY: "-2", "keep": "yes"})
        servers[2].metadata[RANK_KEY] = "-1"
        self.assertIsNone(self.site.boot())
        self.assert_taken(servers[2])

    def test_with_youngest_first_it_loses_the_least_work(self):
        self.site = Site("a", "b", "c")
        self.site.pool("all", min_instance_age=0, preemption_preference="age:asc")
        self.site.server("a", "spot.8", age=1000)
        least = self.site.server("b", "spot.2", age=3000)
        self.site.server("c", "spot.4", age=2000)
        self.fill("b", "c")
        self.fill("b", flavor="ondemand.2")
        self.assertIsNone(self.site.boot("ondemand.2"))
        self.assert_taken(least)


class AuditTest(GroupTestCase):
    ALL_FREE = {"cpu_free_percentage": 100, "min_instance_age": 0}

    def test_a_cycle_takes_members_in_other_pools_on_their_own_terms(self):
        own, shelved, _watched = self.group("a", "b", "c")
        self.site.server("b", "move.4")
        pool = self.site.pool("a", "a", **self.ALL_FREE)
        self.site.pool("b", "b", preemption_mode="shelve", notice_seconds=20)
        self.site.pool("c", "c", state="watches")
        self.site.cycle(pool)
        self.assertEqual(["delete", "shelve", "", ""], self.orders())
        self.assertEqual(1, len({self.records()[g.id].inputs.preempt_at for g in (own, shelved)}))

    def test_a_host_that_the_scope_excludes_keeps_its_member(self):
        own, other, _excluded = self.group("a", "b", "c")
        scope = [
            {"host_aggregates": [{"name": "a"}]},
            {"exclude": [{"compute_nodes": [{"name": "c"}]}]},
        ]
        self.site.one_shot([{"compute": scope}])
        self.assert_taken(own, other)

    def test_another_pools_limit_keeps_its_members(self):
        own, *_others = self.group("a", "b", "b")
        pool = self.site.pool("a", "a", **self.ALL_FREE)
        self.site.pool("b", "b", max_preemptions_per_hour=1)
        self.site.cycle(pool)
        self.assert_taken(own)

    def test_plan_shows_what_the_audit_does(self):
        members = self.group("a", "b", age=9000)
        self.group("a", "b")
        target = {"cpu_free_percentage": 50, "min_instance_age": 0}
        self.assertEqual({each.id for each in members}, self.site.plan(**target).keys())
        self.site.one_shot(**target)
        self.assert_taken(*members)

    def test_a_group_is_spared_whole(self):
        members, single = self.group("a", "b", age=9000), self.site.server("c")
        plan = self.site.recommend(cpu_free_percentage=50, min_instance_age=0)
        self.site.world.order("force_delete", single, "owner")
        ends = self.site.run(plan)
        self.assertEqual({"SKIPPED: not needed"}, {ends[each.id] for each in members})

    def test_nobody_goes_along_with_a_member_that_nova_refuses(self):
        needed, along = self.group("a", "b", flavor="shelve.4")
        plan = self.site.recommend(drain_hosts=["a"], min_instance_age=0)
        order = self.site.world.order

        def refusing(verb, guest, *more, **keys):
            if guest is needed:
                raise exceptions.Conflict(409)
            return order(verb, guest, *more, **keys)

        self.patch(self.site.world, "order", refusing)
        ends = self.site.run(plan)
        self.assertEqual(
            "SKIPPED: it was only to go along with another member of its group, which has stayed",
            ends[along.id],
        )
        self.assert_taken()

    def test_the_pause_stops_the_rest_of_a_group(self):
        self.site = Site("a", "b", "c", shelve=5)
        needed, _along = self.group("a", "b", flavor="shelve.4")
        plan = self.site.recommend(drain_hosts=["a"], min_instance_age=0)
        self.site.run(plan, lambda: pause(self.site.reader, self.site.loop, "admin", ""), after=2)
        self.assert_taken(needed)

    def test_a_drain_takes_the_members_on_other_hosts_and_says_so(self):
        members = self.group("a", "b", "c")
        self.site.server("b", "shelve.4")
        (row,) = HostDrain(self.site.reader, ["a"]).remaining()
        self.assertIn("takes 2 members of its group along", row.reason)
        self.site.drain("a")
        self.assert_taken(*members)

    def test_a_plan_takes_one_of_three_workers(self):
        workers = self.group("a", "b", "c", rule="apart", age=9000)
        batch = [self.site.server(host, "shelve.4") for host in "abc"]
        self.site.one_shot(cpu_free_percentage=50, min_instance_age=0)
        self.assert_taken(workers[0], *batch[:2])

    def test_a_cycle_goes_by_ranks(self):
        _old, bobs = self.site.server("a", age=9000), self.site.server("b", project=BOB, age=8000)
        ranked = self.site.server("c", project=ALICE)
        ranked.metadata[RANK_KEY] = "-1"
        self.site.one_shot(cpu_free_percentage=60, min_instance_age=0)
        self.assert_taken(ranked, bobs)
