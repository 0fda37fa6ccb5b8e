"""Request groups stay groups. Random ones are held to a search through every placement."""

import itertools
import random
from collections import Counter

import testtools

from tests.unit.engine.clouds import decided, flavor, host, provider, snapshot, spot, victims, vm
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of

CLASSES = ("VGPU", "CUSTOM_LINK")
FAST = "CUSTOM_FAST"


class Cards:
    """One host with a few cards, spot servers on them, and a flavor with groups."""

    def __init__(self, chance):
        self.isolate, self.count = chance.random() < 0.5, chance.randint(1, 3)
        self.fast = {f"card{n}": chance.random() < 0.6 for n in range(chance.randint(1, 4))}
        self.capacity = {
            (card, name): chance.randint(2, 6) for card in self.fast for name in CLASSES
        }
        self.groups = []
        for _ in range(chance.randint(1, 3)):
            names = chance.sample(CLASSES, chance.choice([1, 1, 2]))
            self.groups.append(({n: chance.randint(1, 2) for n in names}, chance.random() < 0.2))
        self.held = {
            f"s{n}": (*chance.choice(sorted(self.capacity)), chance.randint(1, 3))
            for n in range(chance.randint(2, 7))
        }

    def document(self):
        specs = {"group_policy": "isolate" if self.isolate else "none"}
        for number, (amounts, fast) in enumerate(self.groups):
            specs |= {f"resources{number}:{name}": str(n) for name, n in amounts.items()}
            specs |= {f"trait{number}:{FAST}": "required"} if fast else {}
        servers = [
            vm(id_, spot(1), allocations={"h": {"VCPU": 1}, card: {name: amount}})
            for id_, (card, name, amount) in self.held.items()
        ]
        cards = [
            provider(
                card, "h", traits=[FAST] * fast, **{n: self.capacity[card, n] for n in CLASSES}
            )
            for card, fast in self.fast.items()
        ]
        return snapshot(host("h", *servers, VCPU=99), *cards, flavors={"f": flavor(1, specs=specs)})

    def fits(self, gone):
        free = Counter(self.capacity)
        for card, name, amount in (self.held[id_] for id_ in self.held.keys() - set(gone)):
            free[card, name] -= amount
        return self._places(free, self.count)

    def _places(self, free, count):
        options = [[c for c in self.fast if self.fast[c] or not fast] for _, fast in self.groups]
        for cards in itertools.product(*options) if count else ():
            taken = Counter()
            for card, (amounts, _fast) in zip(cards, self.groups, strict=True):
                taken.update({(card, name): amount for name, amount in amounts.items()})
            apart = not self.isolate or len(set(cards)) == len(cards)
            if apart and all(free[key] >= amount for key, amount in taken.items()):
                left = free.copy()
                left.subtract(taken)
                if self._places(left, count - 1):
                    return True
        return not count


class GroupsTest(testtools.TestCase):
    def test_the_fewest_victims_equal_brute_force(self):
        sizes = Counter()
        for seed in range(250):
            cards = Cards(random.Random(seed))
            asked = {"request_flavor": "f", "request_count": cards.count}
            decision = decided(cards.document(), victim_selection="fewest", **asked)
            self.assertEqual(cards.fits(cards.held), decision.satisfied, seed)
            chosen = victims(decision)
            self.assertEqual(decision.satisfied, cards.fits(chosen), seed)
            smaller = itertools.combinations(cards.held, len(chosen) - 1) if chosen else ()
            self.assertFalse(any(map(cards.fits, smaller)), seed)
            sizes[len(chosen)] += 1
        self.assertGreater(sizes[1] * sizes[2], 100, "too few of the puzzles need victims")

    def test_an_earlier_request_keeps_its_groups_through_a_snapshot_and_takes_its_cards(self):
        groups = {name: {"resources": {"VGPU": 1}, "traits": []} for name in "12"}
        earlier = {"resources": {"VCPU": 1, "VGPU": 2}, "groups": groups, "isolate": True}
        cards = (provider(name, "h", VGPU=2) for name in ("a", "b"))
        document = snapshot(host("h", VCPU=8), *cards, waiting=[earlier])
        again = snapshot_of(parse_snapshot(document))

        self.assertEqual(parse_snapshot(document).waiting, parse_snapshot(again).waiting)
        self.assertFalse(decided(again, request_resources={"VGPU": 2}).satisfied)
        self.assertTrue(decided(again, request_resources={"VGPU": 1}, request_count=2).satisfied)

    def test_many_unlike_groups_on_many_cards_are_counted(self):
        specs = {f"resources{n}:VGPU": str(n) for n in (1, 2, 3, 4)}
        cards = (provider(f"card{n}", "h", VGPU=10) for n in range(16))
        cloud = parse_snapshot(
            snapshot(host("h", VCPU=99), *cards, flavors={"f": flavor(1, specs=specs)})
        )
        parameters = Parameters.parse({"request_flavor": "f", "request_count": 40})
        self.assertEqual(16, RequestFit(Usage(cloud), parameters.request(cloud.flavors)).fits)
