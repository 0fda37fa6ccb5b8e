"""Decisions with moves: examples, and random small clouds against brute force."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import testtools
from testtools import content

from tests.sampling import cases
from tests.unit.engine.clouds import ago, flavor, host, provider, snapshot, spot, victims, vm
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.verify import verify_each
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of

FOUR = {"request_resources": {"VCPU": 4}, "victim_selection": "fewest"}


def movable(vcpus, ram=0, **more):
    return spot(vcpus, ram, preempt_migrate="true", **more)


def decided(document, may_move=True, only=None, routes=None, **parameters):
    parsed = replace(Parameters.parse(parameters), may_move=may_move)
    return decide(parse_snapshot(document), parsed, only=only, routes=routes)


def routes(decision):
    return {move.instance.id: move.destination for move in decision.moves}


def gaps(mover=None, other=None, *more, **top):
    """Two hosts with 2 vCPUs free each, of which the first has a movable server."""
    return snapshot(
        host("a", vm("m", movable(2), **mover or {}), vm("x", flavor(4)), VCPU=8, zone="z"),
        host("b", vm("y", flavor(6)), **{"VCPU": 8, "zone": "z", **(other or {})}),
        *more,
        **top,
    )


def pairs(count):
    """Pairs of hosts. The oldest two servers of the first may move, and the second fits one."""
    hosts = []
    for n in range(count):
        servers = vm(f"old{n}", movable(2)), vm(f"new{n}", movable(2)), vm(f"big{n}", spot(4))
        hosts += host(f"a{n}", *servers, VCPU=8), host(f"b{n}", vm(f"y{n}", flavor(6)), VCPU=8)
    return snapshot(*hosts)


class MovingTest(testtools.TestCase):
    def assertPlan(self, moves, going, decision):
        self.assertEqual((moves, going), (routes(decision), victims(decision)))

    def test_preference_moves_one_of_its_victims_though_another_server_alone_would_do(self):
        self.assertPlan({"new0": "b0"}, ["old0"], decided(pairs(1), request_resources={"VCPU": 4}))
        self.assertPlan({}, ["big0"], decided(pairs(1), **FOUR))

    def test_nobody_goes_who_could_move_when_the_request_is_too_large_for_the_searches(self):
        cloud = parse_snapshot(pairs(300))
        parameters = Parameters.parse({"request_resources": {"VCPU": 4}, "request_count": 120})
        decision = decide(cloud, parameters)
        self.assertTrue(decision.satisfied)
        self.assertEqual([], [i for i in victims(decision) if not i.startswith("big")])
        self.assertEqual({}, verify_each(cloud, parameters, victims(decision), routes(decision)))

    def test_a_victim_that_a_percentage_needs_too_is_not_said_to_lack_a_destination(self):
        for percentage, why in (10, "no host could take it"), (37.5, "a percentage needs its room"):
            asked = {"request_resources": {"VCPU": 4}, "cpu_free_percentage": percentage}
            self.assertIn(f"not moved: {why}", decided(pairs(1), **asked).victims[-1].reason)

    def test_a_move_is_no_victim_and_needs_no_age_and_no_cap(self):
        decision = decided(gaps({"created": ago(1)}), max_preemptions=0, **FOUR)
        self.assertPlan({"m": "b"}, [], decision)
        self.assertEqual(
            (True, {}, {0}),
            (decision.satisfied, decision.passed_over, {*decision.indicators.values()}),
        )
        self.assertEqual(
            "Move 1 server. Nothing to preempt. Room is made on a.", decision.summary()
        )

    def test_it_is_preempted_where_it_cannot_go(self):
        pool = {"pool": {"name": "other"}}
        for document in (
            *(gaps(None, other) for other in ({"enabled": False}, {"move_group": "x"}, pool)),
            gaps(None, {"up": False, "lately_up": True}, host("c", VCPU=1)),
            gaps(None, {"VCPU": {"total": 8, "max_unit": 1}}),
            gaps(None, {"zone": "y"}, mobility={"m": {"zone": "z"}}),
            gaps(mobility={"m": {"refused_by": ["b"]}}),
            gaps(mobility={"m": {"immovable": "why"}}),
            gaps(mobility={"m": {"moved_at": ago(299)}}),
            gaps({"status": "SHUTOFF"}),
            gaps(
                {"allocations": {"a": {"VCPU": 2}, "card": {"VGPU": 1}}},
                None,
                provider("card", "a", VGPU=1),
            ),
            gaps(waiting=[{"resources": {"VCPU": 2}, "hosts": ["b"]}]),
        ):
            self.assertPlan({}, ["m"], decided(document, **FOUR))
            hidden = anonymized(snapshot_of(parse_snapshot(document)))
            self.assertPlan({}, ["server-1"], decided(hidden, **FOUR))
        self.assertPlan({}, ["m"], decided(gaps(), may_move=False, **FOUR))

    def test_what_protects_it_keeps_it_in_place(self):
        self.assertPlan({}, [], decided(gaps({"protected": "excluded"}), **FOUR))
        self.assertPlan({}, [], decided(gaps({"locked": True}), skip_locked=True, **FOUR))
        watched = gaps({"created": ago(1)})
        for each in watched["hosts"]:
            each["pool"] = {"name": "p", "stance": "watches"}
        self.assertPlan({}, [], decided(watched, **FOUR))

    def test_it_takes_no_room_that_is_only_on_its_way(self):
        leaving = vm("l", spot(8), task_state="deleting", updated=ago(1))
        document = gaps(None, {"enabled": False}, host("c", leaving, VCPU=8, zone="z"))
        self.assertPlan({}, ["m"], decided(document, request_hosts="a", **FOUR))

    def test_a_move_serves_no_percentage(self):
        self.assertPlan({}, ["m"], decided(gaps(), cpu_free_percentage=30))
        self.assertPlan({}, ["m"], decided(gaps(), cpu_free_percentage=30, **FOUR))

    def test_the_large_one_goes_so_that_the_small_ones_can_move(self):
        small = (vm(f"s{n}", movable(1)) for n in range(4))
        document = snapshot(host("a", vm("big", movable(4)), *small, VCPU=8), host("b", VCPU=4))
        decision = decided(document, request_resources={"VCPU": 8})
        self.assertPlan({f"s{n}": "b" for n in range(4)}, ["big"], decision)

    def test_a_drain_moves_whom_it_can_and_a_wait_kills_nobody(self):
        servers = (
            vm("m", movable(2)),
            vm("big", movable(8)),
            vm("young", movable(1), created=ago(1)),
        )
        parts = host("a", *servers, VCPU=16, enabled=False), host("b", VCPU=3)
        decision = decided(snapshot(*parts), drain_hosts="a")
        self.assertPlan({"m": "b", "young": "b"}, ["big"], decision)
        self.assertEqual([], decision.warnings)

        decision = decided(snapshot(*parts, mobility={"m": {"moved_at": ago(1)}}), drain_hosts="a")
        self.assertPlan({"young": "b"}, ["big"], decision)
        self.assertEqual([Reason.MOVED_LATELY], list(decision.passed_over))
        self.assertPlan({}, ["m", "big"], decided(snapshot(*parts), drain_hosts="a,b"))

    def test_verification_keeps_to_its_routes_and_never_turns_a_move_into_a_victim(self):
        for planned, kept in (({"m": "b"}, {"m": "b"}), ({"m": "c"}, {}), ({}, {})):
            self.assertPlan(kept, [], decided(gaps(), only=(), routes=planned, **FOUR))
        roomy = gaps(None, {"VCPU": 12})
        self.assertPlan({}, [], decided(roomy, only=(), routes={"m": "b"}, **FOUR))

    def test_one_of_a_set_that_nova_has_accepted_moves_if_it_can(self):
        servers = vm("m", movable(2)), vm("v", spot(2))
        parts = host("a", *servers, VCPU=8), host("b", VCPU=2)
        accepted = [{"victims": {"m": "a", "v": "a"}}]
        document = snapshot(*parts, accepted=accepted)
        moved = host("a", servers[1], VCPU=8), host("b", servers[0], VCPU=2)
        self.assertPlan({}, ["v"], decided(snapshot(*moved, accepted=accepted), only="v", **FOUR))
        self.assertPlan({"m": "b"}, ["v"], decided(document, **FOUR))
        self.assertPlan({"m": "b"}, ["v"], decided(document, only="v", routes={"m": "b"}, **FOUR))
        self.assertPlan({}, [], decided(document, only="v", routes={"m": "c"}, **FOUR))
        self.assertPlan({}, [], decided(document, only=(), routes={"m": "b"}, **FOUR))


def drained(*servers, **keys):
    return host("a", *servers, **{"VCPU": 64, "enabled": False, **keys})


def pooled(*hosts, **headroom):
    """Return a snapshot in which one pool has all the hosts, and keeps that free."""
    kept = {"pool": "p", "hosts": [each["name"] for each in hosts], **headroom}
    return snapshot(*({**each, "pool": {"name": "p"}} for each in hosts), headroom=[kept])


class WhoIsSavedTest(testtools.TestCase):
    def assertDrain(self, moves, going, document):
        decision = decided(document, drain_hosts="a")
        self.assertEqual((moves, going), (routes(decision), victims(decision)))
        return decision

    def test_the_higher_level_then_the_greater_number_then_the_last_in_order(self):
        small = [vm(f"s{n}", movable(2)) for n in range(3)]
        for level, moves, going in (
            (9, {"big": "b"}, ["s0", "s1", "s2"]),
            (0, {"s2": "b", "s1": "b"}, ["s0", "big"]),
        ):
            big = vm("big", movable(4, preempt_priority=level))
            self.assertDrain(moves, going, snapshot(drained(*small, big), host("b", VCPU=4)))

    def test_among_many_too_the_pinned_get_the_room_of_their_zone(self):
        servers = [vm(f"s{n:02}", movable(1)) for n in range(41)]
        pinned = {each["id"]: {"zone": "z"} for each in servers[1:21]}
        others = host("b", VCPU=20, zone="z"), host("c", VCPU=20, zone="y")
        moves = {each["id"]: "b" if each["id"] in pinned else "c" for each in servers[1:]}
        self.assertDrain(
            moves, ["s00"], snapshot(drained(*servers, zone="z"), *others, mobility=pinned)
        )

    def test_a_soft_pair_stays_apart_or_together_although_another_host_fits_tighter(self):
        parts = drained(vm("x", movable(2)), vm("y", movable(2))), host("c", VCPU=8)
        for policy, tight, hosts in ("soft-anti-affinity", 4, "bc"), ("soft-affinity", 2, "cc"):
            groups = [{"policy": policy, "members": {"x": "a", "y": "a"}}]
            document = snapshot(*parts, host("b", VCPU=tight), server_groups=groups)
            self.assertEqual([*hosts], sorted(routes(decided(document, drain_hosts="a")).values()))
        groups = [{"policy": "soft-anti-affinity", "members": {"x": "a", "y": "a"}}]
        self.assertDrain({"x": "c", "y": "c"}, [], snapshot(*parts, server_groups=groups))

    def test_anti_affinity_allows_as_many_members_as_its_rule_says(self):
        servers = [vm(key, movable(1)) for key in "xyz"]
        members = {"x": "a", "y": "a", "z": "a", "elsewhere": "b"}
        groups = [{"policy": "anti-affinity", "members": members, "max_per_host": 3}]
        document = snapshot(drained(*servers), host("b", VCPU=8), server_groups=groups)
        self.assertDrain({"z": "b", "y": "b"}, ["x"], document)

    def test_an_evacuated_server_moves_though_it_still_holds_its_dead_host(self):
        held = {"allocations": {"a": {"VCPU": 4}, "dead": {"VCPU": 4}}}
        others = host("b", VCPU=4), host("dead", VCPU=8, up=False)
        self.assertDrain({"m": "b"}, [], snapshot(drained(vm("m", movable(4), **held)), *others))

    def test_a_move_takes_headroom_only_if_that_costs_no_more_than_it_saves(self):
        half = {"percentages": {"VCPU": 50}}
        mover = drained(vm("m", movable(4), created=ago(7200)))
        four = host("b", *(vm(f"s{n}", spot(1)) for n in range(4)), VCPU=8)
        (victim,) = self.assertDrain({}, ["m"], pooled(mover, four, **half)).victims
        self.assertIn("would use up a pool's headroom", victim.reason)
        hidden = anonymized(snapshot_of(parse_snapshot(pooled(mover, four, **half))))
        self.assertEqual(["server-1"], victims(decided(hidden, drain_hosts="host-1")))
        self.assertDrain({"m": "b"}, [], pooled(mover, host("b", vm("s", spot(4)), VCPU=8), **half))

        young = vm("m", movable(4), created=ago(1))
        dear = host("b", vm("s", spot(4, preempt_priority=9)), VCPU=8)
        document = pooled(drained(young), dear, **half)
        for each in document["hosts"]:
            each["pool"]["terms"] = {"min_instance_age": 60}
        self.assertDrain({}, [], document)

    def test_the_room_that_a_pool_keeps_for_its_request_is_passed_over_for_another_host(self):
        others = host("b", vm("s0", spot(1)), vm("s1", spot(1)), MEMORY_MB=8, VCPU=6)
        parts = drained(vm("m", movable(2), created=ago(7200))), others, host("c", VCPU=9)
        kept = {"request": {"resources": {"VCPU": 4, "MEMORY_MB": 1}}}
        self.assertDrain({"m": "c"}, [], pooled(*parts, **kept))


class Fragments:
    """A few hosts of vCPUs and memory, and a request. Uses none of the engine."""

    def __init__(self, chance):
        self.hosts = {f"h{n}": (8, 16) for n in range(chance.randint(2, 4))}
        self.servers, self.movers, self.levels, listed = {}, set(), {}, []
        for name, free in self.hosts.items():
            listed.append(own := [])
            for _ in range(chance.randint(2, 4)):
                size = (cpus := chance.choice([1, 2, 2, 3, 4])), cpus * chance.choice([1, 2, 3])
                if min(left := (free[0] - size[0], free[1] - size[1])) >= 0:
                    free = left
                    own.append(self._server(chance, name, size))
        self.wanted, self.count = (
            (chance.randint(3, 8), chance.randint(2, 12)),
            chance.choice([1, 1, 1, 2]),
        )
        parts = (
            host(h, *own, VCPU=8, MEMORY_MB=16) for h, own in zip(self.hosts, listed, strict=True)
        )
        self.document = snapshot(*parts)
        self.parameters = {
            "request_resources": dict(zip(("VCPU", "MEMORY_MB"), self.wanted, strict=True)),
            "request_count": self.count,
            "victim_selection": chance.choice(["fewest", "fewest", "preference"]),
        }

    def _server(self, chance, name, size):
        id_, kind = f"s{len(self.servers)}", chance.choice("mmmmmysso")
        self.servers[id_] = name, size
        if kind in "my":
            self.movers.add(id_)
        if kind in "ms":
            self.levels[id_] = chance.choice([0, 0, 0, 0, 1])
        level = {"preempt_priority": self.levels.get(id_, 0)}
        of = flavor(*size) if kind == "o" else (spot if kind == "s" else movable)(*size, **level)
        return vm(id_, of, **({"created": ago(1)} if kind == "y" else {}))

    def free(self, places):
        free = dict(self.hosts)
        for id_, name in places:
            free[name] = tuple(a - b for a, b in zip(free[name], self.servers[id_][1], strict=True))
        return free.values()

    def never_overfills(self, moves):
        """Even if every server has landed before any has left."""
        places = [*((id_, at) for id_, (at, _size) in self.servers.items()), *moves.items()]
        return min(map(min, self.free(places))) >= 0

    def fits(self, moves, gone):
        places = [(i, moves.get(i, at)) for i, (at, _size) in self.servers.items() if i not in gone]
        fitting = (min(c // self.wanted[0], m // self.wanted[1]) for c, m in self.free(places))
        return sum(fitting) >= self.count

    def possible_moves(self, movers):
        if not movers:
            yield {}
            return
        first, *rest = movers
        for moves in self.possible_moves(rest):
            yield moves
            for name in self.hosts.keys() - {self.servers[first][0]}:
                if self.never_overfills(more := {**moves, first: name}):
                    yield more

    def fewest_victims(self, top, most):
        allowed = [id_ for id_, level in self.levels.items() if level <= top]
        every = list(self.possible_moves(sorted(self.movers)))
        for size in range(most):
            for gone in itertools.combinations(allowed, size):
                if any(self.fits(moves, gone) for moves in every if moves.keys().isdisjoint(gone)):
                    return size
        return most


class MovingPropertiesTest(testtools.TestCase):
    def test_against_brute_force(self):
        tally = Counter()
        for seed in range(cases(400)):
            puzzle = Fragments(random.Random(seed))
            decision = decided(puzzle.document, **puzzle.parameters)
            unmoved = decided(puzzle.document, may_move=False, **puzzle.parameters)
            moves, gone = routes(decision), victims(decision)
            top, top_before = (
                max(map(puzzle.levels.get, victims(d)), default=0) for d in (decision, unmoved)
            )

            self.assertTrue(puzzle.never_overfills(moves), seed)
            self.assertTrue(moves.keys() <= puzzle.movers - set(gone), seed)
            self.assertEqual(decision.satisfied, puzzle.fits(moves, gone), seed)
            self.assertGreaterEqual(decision.satisfied, unmoved.satisfied, seed)
            self.assertLessEqual(len(gone), len(unmoved.victims), seed)
            self.assertLessEqual(top, top_before, seed)
            for id_ in (*moves, *gone):
                others = {key: at for key, at in moves.items() if key != id_}, set(gone) - {id_}
                self.assertTrue(decision.satisfied and not puzzle.fits(*others), f"{seed}: {id_}")
            again = decided(puzzle.document, only=gone, routes=moves, **puzzle.parameters)
            self.assertEqual((moves, gone), (routes(again), victims(again)), seed)

            tally["moved"] += bool(moves)
            if unmoved.victims and puzzle.parameters["victim_selection"] == "fewest":
                tally["compared"] += 1
                tally["optimal"] += puzzle.fewest_victims(top, len(gone)) == len(gone)
        report = "{optimal} of {compared} have the fewest victims; {moved} move".format(**tally)
        self.addDetail("optimum", content.text_content(report))
        print(report)
        self.assertGreater(tally["moved"], cases(60), report)
        self.assertGreater(tally["optimal"], 0.9 * tally["compared"], report)
