"""Moves on random small clouds with groups, zones and traits, against brute force."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, replace

import testtools

from tests.sampling import cases
from tests.unit.engine.clouds import ago, flavor, host, snapshot, spot, victims, vm
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.verify import verify_each
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of

CAPACITY = 8, 16
TRAIT = "CUSTOM_FAST"


@dataclass(frozen=True)
class Server:
    id: str
    host: str
    size: tuple
    kind: str
    """Movable, young and movable, spot, or on-demand: the first letter."""
    level: int
    pinned: bool
    needs_trait: bool
    group: str | None

    @property
    def may_move(self):
        return self.kind in "my"

    @property
    def may_go(self):
        return self.kind in "ms"


class Puzzle:
    """A drain or a request. Uses none of the engine."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        names = [f"h{n}" for n in range(chance.randint(3, 4))]
        self.zone = {name: chance.choice("aab") for name in names}
        self.fast = {name for name in names if chance.random() < 0.7}
        self.drained = names[: chance.choice([0, 0, 0, 1, 1, 2])]
        self.wanted = chance.randint(4, 8), chance.randint(2, 12)
        self.count = 0 if self.drained else chance.choice([1, 1, 2])
        self.servers = {}
        for name in names:
            self._fill(name, chance.randint(3, 4) if name in self.drained else chance.randint(1, 3))

    def _fill(self, name, tries):
        chance, free = self.chance, CAPACITY
        for _ in range(tries):
            size = (cpus := chance.choice([1, 2, 2, 3, 4])), cpus * chance.choice([1, 2, 3])
            if min(left := (free[0] - size[0], free[1] - size[1])) >= 0:
                free, key = left, f"s{len(self.servers):02}"
                self.servers[key] = Server(
                    *(key, name, size, chance.choice("mmmmmmyso"), chance.choice([0, 0, 0, 1, 9])),
                    pinned=chance.random() < 0.3,
                    needs_trait=name in self.fast and chance.random() < 0.25,
                    group=chance.choice([None] * 5 + ["anti-affinity"] * 2 + ["affinity"]),
                )

    def cloud(self):
        def listed(each):
            terms = {"preempt_priority": each.level, "preempt_migrate": each.may_move}
            specs = {f"trait:{TRAIT}": "required"} if each.needs_trait else {}
            of = flavor(*each.size) if each.kind == "o" else spot(*each.size, 0, specs, **terms)
            return vm(each.id, of, **({"created": ago(1)} if each.kind == "y" else {}))

        servers = self.servers.values()
        hosts = [
            host(
                name,
                *(listed(each) for each in servers if each.host == name),
                VCPU=CAPACITY[0],
                MEMORY_MB=CAPACITY[1],
                zone=zone,
                traits=[TRAIT] * (name in self.fast),
            )
            for name, zone in self.zone.items()
        ]
        groups = [
            {"policy": policy, "members": {s.id: s.host for s in servers if s.group == policy}}
            for policy in ("anti-affinity", "affinity")
        ]
        pinned = {each.id: {"zone": self.zone[each.host]} for each in servers if each.pinned}
        return parse_snapshot(snapshot(*hosts, server_groups=groups, mobility=pinned))

    def parameters(self, method="fewest"):
        if self.drained:
            return Parameters.parse({"drain_hosts": self.drained})
        resources = dict(zip(("VCPU", "MEMORY_MB"), self.wanted, strict=True))
        asked = {"request_count": self.count, "victim_selection": method}
        return Parameters.parse({"request_resources": resources, **asked})

    def allows(self, moves, server, name):
        """Whether it may join those moves, even if all land before any has left."""
        there = [s for s in self.servers.values() if name in (s.host, moves.get(s.id))]
        has_member = any(each.group == server.group for each in there)
        return (
            server.may_move
            and name not in (server.host, *self.drained)
            and not (server.pinned and self.zone[name] != self.zone[server.host])
            and not (server.needs_trait and name not in self.fast)
            and server.group != ("anti-affinity" if has_member else "affinity")
            and all(sum(s.size[n] for s in (*there, server)) <= CAPACITY[n] for n in (0, 1))
        )

    def is_legal(self, moves):
        def others(key):
            return {other: name for other, name in moves.items() if other != key}

        return all(self.allows(others(key), self.servers[key], moves[key]) for key in moves)

    def is_served(self, moves, gone):
        staying = [(s, moves.get(s.id, s.host)) for s in self.servers.values() if s.id not in gone]
        if any(each.may_go and name in self.drained for each, name in staying):
            return False
        free = [
            [CAPACITY[n] - sum(each.size[n] for each, at in staying if at == name) for n in (0, 1)]
            for name in self.zone
        ]
        return sum(min(c // self.wanted[0], m // self.wanted[1]) for c, m in free) >= self.count

    def can_move(self, key, gone):
        """Whether any moves that include this server's serve, with those victims."""

        def extend(moves, rest):
            if not rest:
                return self.is_served(moves, gone)
            first, *others = rest
            options = [{**moves, first.id: n} for n in self.zone if self.allows(moves, first, n)]
            return any(extend(each, others) for each in options + [moves] * (first.id != key))

        movers = [s for s in self.servers.values() if s.may_move and s.id not in gone]
        useful = [each for each in movers if each.host in self.drained or not self.drained]
        return extend({}, sorted(useful, key=lambda each: each.id != key))


class BruteForceTest(testtools.TestCase):
    def test_nobody_goes_who_could_have_moved_nor_in_place_of_a_lower_level(self):
        tally = Counter()
        # In the last one, only several moves together save a victim of ``preference``.
        seeds = *range(cases(600)), 4425
        for seed, method in itertools.product(seeds, ("preference", "fewest")):
            puzzle = Puzzle(seed)
            if puzzle.drained and method == "fewest":  # A drain selects nobody.
                continue
            cloud, parameters = puzzle.cloud(), puzzle.parameters(method)
            decision = decide(cloud, parameters)
            moves = {each.instance.id: each.destination for each in decision.moves}
            gone = set(victims(decision))

            self.assertTrue(puzzle.is_legal(moves), seed)
            self.assertEqual(decision.satisfied, puzzle.is_served(moves, gone), seed)
            for victim in (puzzle.servers[key] for key in gone if puzzle.servers[key].may_move):
                others = gone - {victim.id}
                self.assertFalse(puzzle.can_move(victim.id, others), (seed, victim.id))
                for lower in puzzle.servers.values():
                    if lower.may_go and lower.level < victim.level and lower.id not in gone:
                        could = puzzle.can_move(victim.id, others | {lower.id})
                        self.assertFalse(could, (seed, victim.id, lower.id))
                tally["drain" if puzzle.drained else "request"] += bool(moves)
            self.assertEqual({}, verify_each(cloud, parameters, gone, moves), seed)
        self.assertGreater(min(tally["drain"], tally["request"]), cases(10), tally)

    def test_an_anonymized_snapshot_gives_as_many_moves_and_victims(self):
        for seed in range(cases(60)):
            puzzle = Puzzle(seed)
            hidden = parse_snapshot(anonymized(snapshot_of(cloud := puzzle.cloud())))
            drained = tuple(each.name for each in hidden.hosts[: len(puzzle.drained)])
            first = decide(cloud, puzzle.parameters())
            second = decide(hidden, replace(puzzle.parameters(), drain_hosts=drained))
            counts = [(len(each.moves), len(each.victims)) for each in (first, second)]
            self.assertEqual(*counts, seed)
