"""How reservations that overlap share a cloud, against brute force."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import testtools

from tests.sampling import cases
from tests.unit.engine.clouds import host, snapshot, spot, victims, vm
from tests.unit.engine.test_kept_room import HOSTS, all_fit, cloud_with, reserving, wanting
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.reserving.turns import beside_others
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.terms import Governance, HostPolicy
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot

FILLINGS = (4, 4), (4, 2, 2), (2, 2, 2, 2), (4, 2), (8,), (2, 2)
ROOMS = (2, 1), (2, 3), (4, 1), (4, 2), (4, 3), (8, 1)
REACHES = "abc", "abc", "ab", "bc", "a"


def have_room(free, servers):
    """Each server is its vCPUs and the hosts that it may use."""
    if not servers:
        return True
    (vcpus, hosts), *rest = servers
    usable = (name for name in free if name in hosts and free[name] >= vcpus)
    return any(have_room(free | {name: free[name] - vcpus}, rest) for name in usable)


class SharingTest(testtools.TestCase):
    def cycles(self, cloud, occurrences):
        """Return whom each one's cycle takes, if they all run at the same moment."""
        policy = HostPolicy(Governance.ACTS, "pool")
        flavors = {each.flavor.name: each.flavor for each in occurrences}
        cloud = replace(cloud, flavors=flavors, policies=dict.fromkeys(HOSTS, policy))
        for own in occurrences:
            asked = {"request_flavor": own.flavor.name, "request_count": own.request.count}
            asked |= {"request_hosts": sorted(own.request.hosts), "victim_selection": "fewest"}
            yield decide(beside_others(cloud, own, occurrences, cloud), Parameters.parse(asked))

    def course(self, name, vcpus, count, hosts=HOSTS, start=0):
        occurrence = reserving(wanting(vcpus, count, hosts), name=name, start=start)
        return replace(occurrence, flavor=Flavor(name, vcpus, 0, 0))

    def test_one_with_many_hosts_leaves_another_its_only_one(self):
        for start in 0, 50:
            both = [self.course("wide", 8, 1), self.course("rack", 8, 1, "a", start)]
            found = self.cycles(cloud_with(0, 0, held_by_spot=(8, 8)), both)
            self.assertEqual([{"b"}, {"a"}], [{v[0] for v in victims(each)} for each in found])

    def test_where_only_one_can_be_met_it_is_the_first(self):
        both = [self.course("small", 2, 1), self.course("large", 8, 1)]
        small, large = self.cycles(cloud_with(0, held_by_spot=[8]), both)
        self.assertEqual((2, [], False), (len(small.victims), victims(large), large.satisfied))

    def test_together_they_take_nobody_if_all_fit_and_else_different_servers_and_enough(self):
        seen = Counter()
        for seed in range(cases(450)):
            chance = random.Random(seed)
            free = chance.choices(range(7), k=chance.randrange(3, 6))
            wanted = [(chance.choice((1, 2, 4)), chance.randrange(1, 3)) for _ in range(3)]
            sizes = [size for size, count in wanted for _ in range(count)]
            cloud = cloud_with(*free, held_by_spot=[8 - each for each in free])
            courses = [self.course(f"course-{n}", *each) for n, each in enumerate(wanted)]
            taken = [each for decision in self.cycles(cloud, courses) for each in victims(decision)]

            freed = Counter(each[0] for each in set(taken))
            after = [room + freed[name] for name, room in zip(HOSTS, free, strict=False)]
            self.assertEqual(all_fit(free, sizes), not taken, seed)
            self.assertEqual((len(taken), True), (freed.total(), all_fit(after, sizes)), seed)
            seen[bool(taken)] += 1
        self.assertGreater(min(seen[True], seen[False]), cases(60), seen)

    def test_one_after_another_they_make_all_room_with_hardly_more_than_the_fewest_victims(self):
        excess = Counter()
        for seed in range(cases(240)):
            chance = random.Random(seed)
            on_hosts = {name: chance.choice(FILLINGS) for name in "abc"}
            sizes = {f"{h}{n}": size for h, some in on_hosts.items() for n, size in enumerate(some)}
            wanted = [(*chance.choice(ROOMS), chance.choice(REACHES)) for _ in range(2)]
            servers = [(vcpus, hosts) for vcpus, count, hosts in wanted for _ in range(count)]

            def suffice(gone, sizes=sizes, servers=servers):
                held = Counter()
                for name in sizes.keys() - gone:
                    held[name[0]] += sizes[name]
                return have_room({name: 8 - held[name] for name in "abc"}, servers)

            if not suffice(set(sizes)):
                continue
            courses = [self.course(f"course-{n}", *each) for n, each in enumerate(wanted)]
            gone = set()
            for turn in 2 * chance.sample((0, 1), 2):
                left = [vm(name, spot(size)) for name, size in sizes.items() if name not in gone]
                hosts = [host(h, *(v for v in left if v["id"][0] == h), VCPU=8) for h in "abc"]
                decisions = list(self.cycles(parse_snapshot(snapshot(*hosts)), courses))
                gone.update(victims(decisions[turn]))

            self.assertTrue(suffice(gone), seed)
            sets = (s for n in range(len(gone) + 1) for s in itertools.combinations(sizes, n))
            excess[len(gone) - len(next(each for each in sets if suffice(set(each))))] += 1
        self.assertLessEqual(max(excess), 1)
        self.assertGreater(excess[0], max(cases(150), 10 * excess[1]))
