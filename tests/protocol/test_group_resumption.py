"""A group that goes together comes back whole or not at all, and any server within its policy."""

import itertools

from tests.protocol.site import EVERYONE, Site, SiteTestCase
from tests.protocol.watcher import EAGER_RESUMPTION
from tests.protocol.world import OWNER, US, Group
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.readers.shelved import to_be_resumed
from watcher_preemptible.records.activity import POSTPONED_SECONDS
from watcher_preemptible.records.audits import pools_among


def scope_of(*hosts, exclude=()):
    rules = [{"host_aggregates": [{"name": each} for each in hosts]}] if hosts else []
    rules += [{"exclude": [{"instances": [{"uuid": each.id}]}]} for each in exclude]
    return [{"compute": rules}]


class GroupTestCase(SiteTestCase):
    def group(self, *hosts, policy="soft-affinity", together=True, most=1, **timing):
        """Return a group with a member of 4 vCPUs on each of those hosts."""
        self.site = Site("a", "b", "c", **timing)
        self.world = self.site.world
        if together:
            self.site.set_property("shelve.4", "lifecycle:preempt_group", "together")
        members = [self.site.server(host, "shelve.4") for host in hosts]
        self.world.groups.append(Group(policy, members, most))
        return members

    def shelved(self, *hosts, **options):
        members = self.group(*hosts, **options)
        self.site.one_shot()
        self.assertEqual({"SHELVED_OFFLOADED"}, {each.status for each in members})
        return members

    def take(self, **vcpus):
        """Have on-demand servers take that much of each host."""
        return [self.world.create(f"ondemand.{n}", host) for host, n in vcpus.items()]

    def free(self, guest):
        self.world.order("force_delete", guest, OWNER)
        self.site.loop.run()

    def audit(self, scope=(), **parameters):
        return self.site.watcher.create_audit(EAGER_RESUMPTION | parameters, scope, resumes=True)

    def planned(self, scope=(), **parameters):
        return self.site.watcher.cycle(self.audit(scope, **parameters))

    def assertOn(self, hosts, members):
        self.assertEqual(hosts, "".join(each.host or "-" for each in members))


class WholeGroupTest(GroupTestCase):
    def test_it_waits_until_all_fit_and_lets_a_smaller_server_go_first(self):
        members = self.group("a", "a", "b")
        single = self.site.server("c", "shelve.2")
        self.site.one_shot()
        blocker, *_ = self.take(a=8, b=4, c=2)
        self.take(b=2, c=2)

        self.assertEqual(
            "Resume 1 server. Passed over: would use up the headroom that this audit keeps (3).",
            self.site.resume(),
        )
        self.assertOn("---b", [*members, single])
        self.free(single)
        self.free(blocker)
        self.assertEqual("Resume 3 servers.", self.site.resume())
        self.assertOn("aac", members)

    def test_the_headroom_must_hold_with_all_of_them(self):
        members = self.shelved("a", "b")
        self.assertIn(
            "would use up the headroom that this audit keeps (2)",
            self.planned(cpu_free_percentage=75)["status_message"],
        )
        self.site.pool("cloud", cpu_free_percentage=75)
        self.assertIn("would use up a pool's headroom (2)", self.site.resume())
        self.assertOn("--", members)

    def test_a_limit_neither_splits_it_nor_keeps_it_shelved_for_ever(self):
        members = self.shelved("a", "a", "b")
        self.assertEqual([], self.planned(max_resumptions=0)["actions"])
        self.site.run(self.planned(max_resumptions=2))
        self.assertOn("aab", members)

    def test_it_waits_for_a_member_that_is_still_being_shelved(self):
        members = self.group("a", "b", slow_hosts="b")
        self.site.watcher.launch(self.site.recommend(**EVERYONE))
        for _ in "while its applier is at it", "and once that has died":
            self.site.loop.sleep(6)
            self.assertIn(
                "its group is still being preempted (1)", self.planned()["status_message"]
            )
            self.site.watcher.restart("applier")
        self.site.loop.run()
        self.site.resume()
        self.assertOn("ab", members)

    def test_a_member_that_is_not_to_be_resumed_holds_nobody_back(self):
        members = deleted, unshelved, stopped, _last = self.group("a", "a", "b", "b")
        self.world.order("stop", stopped, OWNER)
        self.site.loop.run()
        self.site.one_shot()
        plan = self.planned()
        self.free(deleted)
        self.world.order("unshelve", unshelved, OWNER)
        self.site.run(plan)
        self.assertOn("-a-b", members)

    def test_a_member_that_its_owner_shelved_under_the_notice_comes_back_with_it(self):
        members = self.group("a", "b")
        plan = self.site.recommend(**EVERYONE, notice_seconds=60)
        self.site.run(plan, lambda: self.world.order("shelve", members[0], OWNER), after=10)
        blocker, *_ = self.take(a=8, b=4, c=8)
        self.assertIn(
            "Nothing to resume. Passed over: would use up the headroom that this audit keeps (2).",
            self.site.resume(),
        )
        self.free(blocker)
        self.site.resume()
        self.assertOn("ab", members)

    def test_the_applier_checks_the_whole_group_before_the_first(self):
        members = self.shelved("a", "b")
        plan = self.planned()
        self.take(a=4, b=4, c=4)
        self.take(b=2, c=2)
        ends = self.site.run(plan)
        self.assertEqual({"SKIPPED: there is no room for its whole group"}, set(ends.values()))
        self.assertOn("--", members)

    def test_a_plan_that_has_skipped_one_member_resumes_no_other(self):
        members = self.shelved("a", "b")
        plan, skips = self.planned(), ["nova.servers"]

        def fail_once(call):
            if call in skips:
                raise CloudUnreadable(skips.pop())

        self.site.loop.disturb = fail_once
        ends = self.site.run(plan)
        self.assertIn("would not bring its whole group back", ends[members[1].id])
        self.assertOn("--", members)

    def test_if_nova_refuses_the_first_all_stay(self):
        members = self.shelved("a", "b")
        self.world.filtered.update("abc")
        self.site.resume()
        self.world.filtered.clear()
        self.site.loop.sleep(POSTPONED_SECONDS + 10)
        self.assertIn("another member of its group cannot come back yet (1)", self.site.resume())
        self.assertOn("--", members)

    def test_if_nova_refuses_a_later_one_the_rest_is_soon_tried_again_before_all_others(self):
        members = self.group("a", "b", "b")
        plan = self.site.recommend(**EVERYONE)
        waits_longer = self.site.server("c", "shelve.8")
        self.site.one_shot(scope_of("c"))
        self.site.run(plan)
        self.take(a=4)
        plan = self.planned(scope_of("a", "b"))
        self.take(c=8)
        self.world.filtered.add("b")

        ends = self.site.run(plan).values()
        self.assertEqual(["SUCCEEDED", "FAILED", "SKIPPED"], [each.split(":")[0] for each in ends])
        self.assertOn("a--", members)
        self.world.filtered.clear()
        self.site.loop.sleep(POSTPONED_SECONDS + 10)
        self.site.run(self.planned(margin_percentage=20))
        self.assertOn("abb-", [*members, waits_longer])


class AcrossPoolsTest(GroupTestCase):
    def setUp(self):
        super().setUp()
        self.members = self.shelved("a", "a", "b", "b")
        self.pools = [self.site.pool(host, host) for host in "ab"]

    def test_an_audit_that_covers_one_member_brings_each_back_to_its_own_pool(self):
        self.assertEqual("Nothing to resume.", self.site.resume(scope_of("c")))
        self.assertEqual("Resume 4 servers.", self.site.resume(scope_of("a")))
        self.assertOn("aabb", self.members)

    def test_the_other_pools_headroom_holds_all_back(self):
        self.site.watcher.update_audit(self.pools[1], parameters={"cpu_free_percentage": 25})
        for host in "ab":
            self.assertIn("Nothing to resume", self.site.resume(scope_of(host)))
        self.assertOn("----", self.members)

    def test_two_audits_at_once_resume_each_member_once(self):
        for order in (0,), (1,), (0, 1, 2), (2, 0, 1, 1):
            self.members = self.shelved("a", "a", "b", "b")
            self.site.loop.order = itertools.cycle(order)
            for plan in [self.planned(scope_of(host)) for host in "ab"]:
                self.site.watcher.launch(plan)
            self.site.loop.run()

            self.assertOn("aabb", self.members)
            orders = [(verb, who) for each in self.members for verb, _at, who in each.orders]
            self.assertEqual(4, orders.count(("unshelve", US)))

    def test_tenants_are_told_the_same(self):
        reader = self.site.reader
        servers = reader.clients.nova.servers()
        shelves = {each.server_id: each for each in reader.activity().records}
        for scope, count in (
            (scope_of("a"), 4),
            (scope_of("c"), 0),
            (scope_of(exclude=self.members[:1]), 0),
        ):
            audit = self.site.watcher.create_audit(EAGER_RESUMPTION, scope, True, resumes=True)
            audits = pools_among([audit.record], self.site.loop.now())
            self.assertEqual(count, len(to_be_resumed(servers, shelves, audits, reader.places())))

    def test_a_member_that_the_scope_excludes_keeps_all_shelved(self):
        summary = self.site.resume(scope_of(exclude=self.members[:1]))
        self.assertIn("the scope excludes a member of its group (4)", summary)


class PolicyTest(GroupTestCase):
    def test_affinity_needs_one_host_for_all(self):
        members = self.shelved("a", "a", policy="affinity")
        *_, blocker = self.take(a=4, b=4, c=4)
        self.assertIn("there is no room for its whole group (2)", self.site.resume())
        self.free(blocker)
        self.site.resume()
        self.assertOn("cc", members)

    def test_anti_affinity_allows_as_many_on_a_host_as_its_rule_says(self):
        for most, hosts in (1, "---"), (2, "aab"):
            members = self.shelved("a", "b", "c", policy="anti-affinity", most=most)
            self.take(c=8)
            self.site.resume()
            self.assertEqual(hosts, "".join(sorted(each.host or "-" for each in members)))

    def test_members_that_still_run_count_with_or_without_going_together(self):
        for together in True, False:
            for policy, hosts, full in ("affinity", "aa", "a"), ("anti-affinity", "ab", "bc"):
                staying, victim = self.group(*hosts, policy=policy, together=together)
                self.world.lock(staying, "admin")
                self.site.one_shot()
                blockers = self.take(**{host: self.world.free(host) for host in full})

                self.assertIn(
                    "fits on no host that its server group allows (1)", self.site.resume()
                )
                self.free(blockers[-1])
                self.site.resume()
                self.assertEqual(full[-1], victim.host)

    def test_servers_that_do_not_go_together_come_back_one_by_one_within_the_policy(self):
        members = self.shelved("a", "b", policy="anti-affinity", together=False)
        self.take(b=8, c=8)
        self.assertEqual(
            "Resume 1 server. Passed over: fits on no host that its server group allows (1).",
            self.site.resume(),
        )
        self.assertOn("a-", members)
