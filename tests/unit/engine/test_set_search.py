"""The search for victims that Nova accepts, against brute force on hosts with NUMA nodes."""

import itertools
import random
from collections import Counter

import fixtures
import testtools

from tests.unit.engine.clouds import flavor, host, snapshot, spot, vm
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.selection.fewest import set_search
from watcher_preemptible.model.request import Footprint
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot


class Nodes:
    """A host on which each server needs all of its CPUs on one node."""

    def __init__(self, size, wanted, servers):
        self.size, self.wanted, self.servers = size, wanted, servers

    def accepts(self, gone, most):
        used = Counter()
        for node, cpus in (self.servers[id_] for id_ in self.servers.keys() - gone):
            used[node] += cpus
        return min(most, sum((self.size - used[node]) // self.wanted for node in range(2)))


class Puzzle:
    def __init__(self, chance, size=8, hosts=2):
        self.wanted, self.count = chance.choice([3, 4, 6]) * size // 8, chance.choice([1, 1, 2, 3])
        self.nodes, self.levels, self.hosts = {}, {}, []
        for name in (f"h{n}" for n in range(chance.randint(1, hosts))):
            servers, listed = {}, []
            for node in range(2):
                left = size - chance.randint(0, 2)
                while (cpus := chance.randint(1, 4)) <= left:
                    id_, left = f"{name}-{len(servers)}", left - cpus
                    servers[id_] = node, cpus
                    if chance.random() < 0.8:
                        self.levels[id_] = chance.choice([0, 0, 5])
                    of = (
                        spot(cpus, preempt_priority=self.levels[id_])
                        if id_ in self.levels
                        else None
                    )
                    listed.append(vm(id_, of or flavor(cpus)))
            chance.shuffle(listed)
            self.nodes[name] = Nodes(size, self.wanted, servers)
            self.hosts.append(host(name, *listed, VCPU=2 * size))

    def search(self, method="fewest", **more):
        asked = {"request_resources": {"VCPU": self.wanted}, "request_count": self.count}
        parameters = Parameters.parse({**asked, "victim_selection": method, **more})
        cloud = parse_snapshot(snapshot(*self.hosts))
        decision = decide(cloud, parameters, fit_test=self)
        return decision if decision.satisfied else None

    def accepts(self, host, gone, most):
        return self.nodes[host].accepts(gone, most)

    def footprint(self, host, server_id):
        return Footprint(self.nodes[host].servers[server_id][:1])

    def fits(self, gone):
        return (
            sum(each.accepts(set(gone), self.count) for each in self.nodes.values()) >= self.count
        )

    def harm(self, ids):
        levels = sorted((self.levels[each] for each in ids), reverse=True)
        return levels[:1], len(levels), levels

    def least_harm(self):
        for top in (0, 5):
            allowed = [id_ for id_, level in self.levels.items() if level <= top]
            for size in range(len(allowed) + 1) if self.fits(allowed) else ():
                if sets := list(filter(self.fits, itertools.combinations(allowed, size))):
                    return min(map(self.harm, sets))
        return None


def ids(found):
    return [each.instance.id for each in found.victims]


class SetSearchTest(testtools.TestCase):
    def assert_sound(self, puzzle, found, seed):
        self.assertEqual(puzzle.fits(puzzle.levels), bool(found), seed)
        if found:
            self.assertTrue(puzzle.fits(ids(found)), seed)
            self.assertGreaterEqual(sum(found.request.room.values()), puzzle.count, seed)
            for spared in ids(found):
                self.assertFalse(puzzle.fits(set(ids(found)) - {spared}), f"{seed}: {spared}")

    def test_fewest_equals_brute_force(self):
        improved = 0
        for seed in range(200):
            puzzle = Puzzle(random.Random(seed))
            found, walked = puzzle.search(), puzzle.search("preference")
            self.assert_sound(puzzle, found, seed)
            self.assert_sound(puzzle, walked, seed)
            self.assertEqual(puzzle.least_harm(), found and puzzle.harm(ids(found)), seed)
            improved += bool(found) and len(found.victims) < len(walked.victims)
        self.assertGreater(improved, 10, "the puzzles are too easy to tell anything")

    def test_out_of_tries_it_is_sound_and_owns_up(self):
        self.useFixture(fixtures.MockPatchObject(set_search, "MAX_TRIES", 60))
        unproven = improved = 0
        for seed in range(12):
            puzzle = Puzzle(random.Random(seed), size=32, hosts=1)
            found = puzzle.search()
            self.assert_sound(puzzle, found, seed)
            if found and not found.proven:
                unproven += 1
                improved += len(found.victims) < len(puzzle.search("preference").victims)
        self.assertGreater(min(unproven, improved), 0)

    def twins(self, second=(4, 4, 4, 4), **keys):
        puzzle = Puzzle(random.Random(0))
        puzzle.wanted, puzzle.count, puzzle.nodes, puzzle.hosts = 8, 1, {}, []
        for name, sizes in (("a", (4, 4, 4, 4)), ("b", second)):
            servers = {f"{name}{n}": (n % 2, cpus) for n, cpus in enumerate(sizes)}
            listed = (
                vm(id_, spot(cpus), **keys.get(id_, {})) for id_, (_, cpus) in servers.items()
            )
            puzzle.nodes[name] = Nodes(8, 8, servers)
            puzzle.hosts.append(host(name, *listed, VCPU=16))
        return puzzle

    def test_a_set_over_the_cap_is_none(self):
        self.assertIsNone(self.twins().search(max_preemptions=1))

    def test_a_soft_deleted_server_counts_as_no_victim(self):
        puzzle = self.twins(b1={"status": "SOFT_DELETED"}, a0={"status": "SOFT_DELETED"})
        self.assertEqual(["a0", "a2"], ids(puzzle.search()))
