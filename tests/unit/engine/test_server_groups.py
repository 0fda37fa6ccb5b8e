"""Groups, ranks and lost work in decisions, by example."""

import testtools

from tests.unit.engine.clouds import HOUR, ago, decided, flavor, host, snapshot, spot, victims, vm
from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.flavor import GROUP, Flavor
from watcher_preemptible.model.rank import RANK_KEY, rank_in
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of

METHODS = ("preference", "fewest")


def member(id_, group, vcpus=2, rule="together", terms=None, **keys):
    return vm(id_, spot(vcpus, preempt_group=rule, **(terms or {})), group=group, **keys)


def worker(id_, vcpus=2, **keys):
    return member(id_, "cluster", vcpus, "apart", **keys)


def full(name, *servers, spare=0, **keys):
    return host(name, *servers, VCPU=spare + sum(s["flavor"]["vcpus"] for s in servers), **keys)


def room_for(vcpus, **more):
    return {"request_resources": {"VCPU": vcpus}, **more}


def reasons(decision):
    return {each.instance.id: each.reason for each in decision.victims}


class DecisionTestCase(testtools.TestCase):
    def assert_takes(self, expected, cloud, **parameters):
        """Both selections take those, and so does an anonymous copy of the snapshot."""
        copy = anonymized(snapshot_of(parse_snapshot(cloud)))
        for method in METHODS:
            decision = decided(cloud, victim_selection=method, **parameters)
            self.assertEqual(expected.split(), sorted(victims(decision)), method)
            if not parameters.keys() & {"drain_hosts", "request_hosts"}:
                same = decided(copy, victim_selection=method, **parameters)
                self.assertEqual(len(decision.victims), len(same.victims), method)
        return decision


class TogetherTest(DecisionTestCase):
    def two_jobs(self, **keys):
        return snapshot(
            full("h1", member("a1", "A"), member("b1", "B"), member("a2", "A"), member("b2", "B")),
            full("h2", member("a3", "A", **keys), member("b3", "B")),
        )

    def test_of_two_interleaved_jobs_one_goes_whole(self):
        decision = self.assert_takes("a1 a2 a3", self.two_jobs(), **room_for(4))
        self.assertEqual(
            {
                "a1": "makes room for the request",
                "a2": "makes room for the request",
                "a3": "goes together with a1, which makes room for the request",
            },
            reasons(decision),
        )
        self.assertEqual({"request"}, {each.cause for each in decision.victims})

    def test_a_second_member_of_a_chosen_group_is_free(self):
        cloud = snapshot(
            full("h1", member("a1", "A")),
            full("h2", vm("loner", spot(2))),
            full("h3", member("a2", "A")),
        )
        self.assert_takes("a1 a2", cloud, **room_for(2, request_count=2))

    def test_fewest_counts_every_member(self):
        members = [member(f"a{n}", "A", 4) for n in range(3)]
        cloud = snapshot(full("h1", *members), full("h2", vm("x", spot(2)), vm("y", spot(2))))
        self.assertEqual(
            ["x", "y"], victims(decided(cloud, victim_selection="fewest", **room_for(4)))
        )

    def test_a_member_that_is_no_candidate_stays_and_protects_no_other(self):
        for keys in ({"created": ago(60)}, {"protected": "locked"}, {"status": "RESIZE"}):
            cloud = snapshot(
                full("h1", member("a1", "A"), member("a2", "A"), member("a3", "A", **keys))
            )
            self.assert_takes("a1 a2", cloud, **room_for(2))

    def test_a_gang_is_of_its_highest_level(self):
        precious = member("a2", "A", terms={"preempt_priority": 5})
        middle = vm("x", spot(2, preempt_priority=1))
        self.assert_takes(
            "x", snapshot(full("h1", member("a1", "A"), precious, middle)), **room_for(2)
        )

    def test_a_soft_deleted_member_neither_takes_its_group_nor_goes_with_it(self):
        deleted = member("a2", "A", 1, status="SOFT_DELETED")
        cloud = snapshot(full("h1", member("a1", "A")), full("h2", deleted))
        self.assert_takes("a2", cloud, **room_for(1))
        self.assert_takes("a1", cloud, **room_for(2))

    def test_one_that_is_due_takes_its_group_along(self):
        cloud = self.two_jobs(created=ago(999 * HOUR))
        decision = self.assert_takes("a1 a2 a3", cloud, max_instance_age=500 * HOUR)
        self.assertEqual({"lifetime"}, {each.cause for each in decision.victims})
        self.assert_takes("a1 a2 a3 b1 b2 b3", cloud, drain_hosts=["h2"])

    def test_a_member_out_of_scope_goes_along_but_frees_nothing(self):
        cloud = snapshot(
            full("h1", member("a1", "A"), vm("x", spot(2, preempt_priority=1))),
            full("far", member("a2", "A", 8), vm("y", spot(2)), in_scope=False),
        )
        decision = self.assert_takes("a1 a2", cloud, cpu_free_percentage=50)
        self.assertEqual((4, 2), (decision.headroom[0].capacity, decision.headroom[0].free_after))
        self.assert_takes("a1 a2 x", cloud, cpu_free_percentage=100)
        self.assert_takes("", cloud, **room_for(8))

    def test_each_member_keeps_its_pools_terms(self):
        shelving = {"name": "kind", "terms": {"preemption_mode": "shelve"}}
        cloud = snapshot(
            full("h1", member("a1", "A", 4), pool={"name": "plain"}),
            full("h2", member("a2", "A"), pool=shelving),
            full("h3", member("a3", "A"), pool={"name": "trial", "stance": "watches"}),
            initiator="boot",
        )
        actions = {v.instance.id: v.action for v in decided(cloud, **room_for(4)).victims}
        self.assertEqual({"a1": "delete", "a2": "shelve"}, actions)

    def test_a_forced_drain_breaks_no_terms_on_other_hosts(self):
        warned = member("warned", "A", terms={"preempt_notice": 60})
        cloud = snapshot(
            full("h1", member("a1", "A", created=ago(1))),
            full("h2", member("old", "A"), member("young", "A", created=ago(1)), warned),
            initiator="forced-drain",
        )
        decision = self.assert_takes("a1 old", cloud, drain_hosts=["h1"])
        stay = {each.id for each in decision.passed_over[Reason.NOT_FORCED]}
        self.assertEqual({"young", "warned"}, stay)

    def test_where_a_limit_does_not_allow_the_group_only_needed_members_go(self):
        cloud = snapshot(full("h1", *(member(f"a{n}", "A") for n in range(4))))
        for target in (room_for(4), {"cpu_free_percentage": 50}):
            decision = self.assert_takes("a0 a1", cloud, max_preemptions=3, **target)
            self.assertTrue(decision.satisfied)
            self.assertIn(
                "a limit on preemptions does not allow taking its whole group",
                reasons(decision)["a0"],
            )

    def test_a_group_that_the_next_plan_can_take_whole_is_not_broken_in_vain(self):
        decision = self.assert_takes(
            "a1 a2 a3", self.two_jobs(), cpu_free_percentage=100, max_preemptions=4
        )
        self.assertIn("A limit on preemptions holds back 3 victims.", decision.shortfalls)

    def test_a_loner_serves_a_request_if_the_limit_does_not_allow_the_needed_members(self):
        cloud = snapshot(full("h", member("a1", "A"), member("a2", "A"), vm("loner", spot(4))))
        self.assert_takes("loner", cloud, **room_for(4, max_preemptions=1))

    def test_an_hourly_limit_does_not_break_two_jobs(self):
        cloud = self.two_jobs()
        for each in cloud["hosts"]:
            each["pool"] = {"name": "all", "terms": {"max_preemptions_per_hour": 3}}
        self.assert_takes("a1 a2 a3", cloud, cpu_free_percentage=100)

    def test_an_earlier_request_holds_a_whole_group(self):
        cloud = self.two_jobs()
        cloud["waiting"] = [{"resources": {"VCPU": 4}, "hosts": ["h1"]}]
        self.assert_takes("b1 b2 b3", cloud, **room_for(4))

    def test_a_flavor_that_has_changed_keeps_the_rule_that_protects_more(self):
        def rule(at_boot, now):
            booted, current = (
                Flavor(
                    "f", 1, 1, 1, extra_specs=spot(1, specs=each and {GROUP: each})["extra_specs"]
                )
                for each in (at_boot, now)
            )
            return booted.with_changes_of(current).terms.group

        self.assertEqual("together", rule(" Together", "together"))
        self.assertEqual((None, None), (rule(None, "together"), rule("together", None)))
        self.assertEqual(("apart", "apart"), (rule("together", "apart"), rule("apart", None)))

    def test_a_rule_that_makes_no_sense_protects(self):
        cloud = snapshot(full("h1", member("a1", "A", rule="yes")))
        self.assertIn(Reason.INVALID_FLAVOR, decided(cloud, **room_for(2)).passed_over)


class MovingTest(DecisionTestCase):
    MOVABLE = {"preempt_migrate": "true"}

    def moved(self, decision):
        return sorted(each.instance.id for each in decision.moves)

    def test_moving_a_member_is_better_than_losing_the_group(self):
        cloud = snapshot(
            full("h1", member("a1", "A", terms=self.MOVABLE), spare=2),
            full("h2", member("a2", "A", terms=self.MOVABLE), vm("db", flavor(8)), spare=2),
        )
        for target in (room_for(4, request_hosts=["h1"]), {"drain_hosts": ["h1"]}):
            self.assertEqual(["a1"], self.moved(self.assert_takes("", cloud, **target)))

    def test_nobody_is_moved_whose_group_goes_anyway(self):
        cloud = snapshot(
            full("h1", member("a1", "A", terms=self.MOVABLE), member("a2", "A", 4)),
            full("h2", vm("db", flavor(1)), spare=2),
        )
        for target in (room_for(6), {"drain_hosts": ["h1"]}):
            self.assertEqual([], self.moved(self.assert_takes("a1 a2", cloud, **target)))

    def test_a_drain_saves_one_group_whole_rather_than_half_of_two(self):
        names = (("a1", "A"), ("b1", "B"), ("a2", "A"), ("b2", "B"))
        members = [member(id_, group, terms=self.MOVABLE) for id_, group in names]
        cloud = snapshot(full("h1", *members), full("h2", vm("db", flavor(1)), spare=4))
        decision = self.assert_takes("a1 a2", cloud, drain_hosts=["h1"])
        self.assertEqual(["b1", "b2"], self.moved(decision))

    def test_a_drain_saves_a_group_before_a_single_server(self):
        cloud = snapshot(
            full("h1", member("a1", "A", terms=self.MOVABLE), vm("x", spot(2, **self.MOVABLE))),
            full("h2", member("a2", "A"), spare=2),
        )
        self.assertEqual(["a1"], self.moved(self.assert_takes("x", cloud, drain_hosts=["h1"])))

    def test_beside_a_move_a_single_server_goes_rather_than_a_group(self):
        mover = vm("m", spot(2, **self.MOVABLE), created=ago(1))
        cloud = snapshot(
            full("h1", member("a1", "A"), vm("x", spot(2)), mover),
            full("h2", member("a2", "A", 1), member("a3", "A", 1), spare=2),
        )
        decision = self.assert_takes("x", cloud, **room_for(4, request_hosts=["h1"]))
        self.assertEqual(["m"], self.moved(decision))


class ApartTest(DecisionTestCase):
    def cluster(self, batch=4, **terms):
        return snapshot(
            *(full(f"h{n}", worker(f"w{n}", 4)) for n in range(3)),
            full("h3", *(vm(f"b{n}", spot(2, **terms)) for n in range(batch))),
        )

    def test_a_plan_takes_one_of_three_workers(self):
        self.assert_takes("b0 b1 b2 b3 w0", self.cluster(), cpu_free_percentage=60)

    def test_a_second_goes_when_nobody_else_would_serve(self):
        decision = self.assert_takes("b0 w0 w1", self.cluster(1), cpu_free_percentage=70)
        self.assertIn("its group loses a second member", reasons(decision)["w1"])
        self.assertNotIn("second", reasons(decision)["w0"])

    def test_it_is_no_shield_against_a_lower_level(self):
        self.assert_takes("w0 w1 w2", self.cluster(preempt_priority=1), cpu_free_percentage=60)

    def test_a_limit_holds_back_second_members_first(self):
        cloud = self.cluster(2)
        self.assert_takes("b0 b1 w0", cloud, cpu_free_percentage=100, max_preemptions=3)
        for each in cloud["hosts"]:
            each["pool"] = {"name": "all", "terms": {"max_preemptions_per_hour": 3}}
        self.assert_takes("b0 b1 w0", cloud, cpu_free_percentage=100)

    def test_any_member_may_be_the_first(self):
        cloud = snapshot(full("h1", worker("w1")), full("h2", worker("w2"), vm("b", spot(2))))
        self.assert_takes("w2", cloud, **room_for(2, request_hosts=["h2"]))

    def test_a_drained_member_counts_as_the_first(self):
        self.assert_takes("b0 b1 w2", self.cluster(), drain_hosts=["h2"], cpu_free_percentage=40)

    def test_no_group_is_wiped_out_while_another_has_a_second_member_to_give(self):
        large = [member(f"l{n}", "L", 4, "apart") for n in range(3)]
        small = [member(f"s{n}", "S", 4, "apart") for n in range(3)]
        self.assert_takes("l0 l1 s0 s1", snapshot(full("h1", *large, *small)), **room_for(16))

    def test_below_the_highest_level_others_serve_in_place_of_a_second_member(self):
        top = vm("top", spot(9, preempt_priority=1))
        small = [vm(f"b{n}", spot(1)) for n in range(2)]
        cloud = snapshot(full("h1", worker("w1"), worker("w2"), *small, top))
        self.assert_takes("b0 b1 top w1", cloud, **room_for(13))


class RankTest(DecisionTestCase):
    def mine(self, id_, rank=0, project="alice", name="small", **keys):
        return vm(id_, {**spot(2), "name": name}, project_id=project, rank=rank, **keys)

    def test_the_owner_would_rather_lose_a_lower_rank(self):
        cloud = snapshot(full("h1", self.mine("old", 1), self.mine("mid"), self.mine("new", -0.5)))
        self.assert_takes("new", cloud, **room_for(2))
        self.assert_takes("mid new", cloud, cpu_free_percentage=60)

    def test_it_reorders_only_one_projects_servers_of_one_flavor(self):
        others = self.mine("bobs", -9, "bob"), self.mine("other", -9, name="other")
        self.assert_takes("old", snapshot(full("h1", self.mine("old", 9), *others)), **room_for(2))

    def test_a_whole_set_on_another_host_may_stand_in(self):
        cloud = snapshot(
            full("h1", self.mine("dear1", 5), self.mine("dear2", 5)),
            full("h2", self.mine("cheap1"), self.mine("cheap2")),
        )
        self.assert_takes("cheap1 cheap2", cloud, **room_for(4))

    def test_it_does_not_move_a_request_to_another_projects_server(self):
        cloud = snapshot(
            full("h1", self.mine("dear", 5), self.mine("bobs", project="bob")),
            full("h2", self.mine("cheap"), self.mine("carols", project="carol")),
        )
        self.assert_takes("bobs dear", cloud, **room_for(4))

    def test_one_job_can_be_ranked_below_another(self):
        named = {**spot(2, preempt_group="together"), "name": "node"}
        servers = [
            vm(id_, named, project_id="alice", group=id_[0], rank=-1 if id_[0] == "b" else 0)
            for id_ in ("a1", "a2", "b1", "b2")
        ]
        self.assert_takes("b1 b2", snapshot(full("h1", *servers)), **room_for(2))

    def test_what_counts_as_a_number(self):
        numbers = {"3": 3, " -2 ": -2, "+7": 7, "0.5": 0.5, ".5": 0.5, "007": 7}
        others = dict.fromkeys(["", "low", "nan", "inf", "1_0", "1,5", "1 2", "٣"])
        for text, rank in (numbers | others).items():
            self.assertEqual(rank, rank_in({RANK_KEY: text}), text)
        self.assertEqual(0, rank_in({}))

    def test_a_snapshots_rank_must_be_a_number(self):
        for rank in ("1", True, float("nan")):
            cloud = snapshot(full("h1", self.mine("a", rank)))
            error = self.assertRaises(InvalidFile, parse_snapshot, cloud)
            self.assertIn("instances[0].rank: must be a number", str(error))


class LostWorkTest(testtools.TestCase):
    def taken(self, cloud, preference="age:asc", **target):
        parameters = {"victim_selection": "fewest", "preemption_preference": preference}
        return sorted(victims(decided(cloud, min_instance_age=0, **parameters, **target)))

    def test_it_is_vcpus_times_the_time_run(self):
        cloud = snapshot(
            full("h1", vm("long", spot(4), created=ago(10 * HOUR))),
            full("h2", vm("short", spot(8), created=ago(2 * HOUR))),
            full("h3", vm("newest", spot(32), created=ago(HOUR))),
        )
        self.assertEqual(["short"], self.taken(cloud, **room_for(4)))
        self.assertEqual(["long"], self.taken(cloud, "age:dec", **room_for(4)))

    def test_it_counts_from_the_last_start(self):
        for key in ("resumed", "launched"):
            back = vm("back", spot(4), created=ago(99 * HOUR), **{key: ago(HOUR)})
            cloud = snapshot(full("h1", back, vm("new", spot(4), created=ago(2 * HOUR))))
            self.assertEqual(["back"], self.taken(cloud, cpu_free_percentage=50))

    def test_it_never_buys_less_work_with_more_victims(self):
        young = [vm(f"y{n}", spot(2), created=ago(60)) for n in range(2)]
        cloud = snapshot(full("h1", vm("old", spot(4))), full("h2", *young))
        self.assertEqual(["old"], self.taken(cloud, **room_for(4)))

    def test_it_is_exact_among_many_hosts(self):
        def pair(n, hours):
            decoy = vm(f"decoy{n}", spot(1), created=ago(n))
            return full(f"h{n}", decoy, vm(f"s{n}", spot(4), created=ago(hours * HOUR)))

        cloud = snapshot(*(pair(n, 1 if n == 150 else 9) for n in range(200)))
        self.assertEqual(["s150"], self.taken(cloud, **room_for(4)))

    def test_a_boot_goes_by_the_preference_of_each_pool(self):
        def in_pool(name, preference):
            servers = [vm(f"{name}{h}", spot(4), created=ago(h * HOUR)) for h in (9, 2)]
            return full(
                name, *servers, pool={"name": name, "terms": {"preemption_preference": preference}}
            )

        cloud = snapshot(in_pool("asc", "age:asc"), in_pool("dec", "age:dec"), initiator="boot")
        parameters = Parameters.parse(
            {"victim_selection": "fewest", **room_for(4, request_count=2, request_max_per_host=1)}
        )
        self.assertEqual(
            ["asc2", "dec9"], sorted(victims(decide(parse_snapshot(cloud), parameters)))
        )
