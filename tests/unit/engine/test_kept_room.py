"""The room that is kept for standing requests and reservations, and who is kept from it."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import testtools

from tests.sampling import cases
from tests.unit.engine.clouds import flavor, host, provider, snapshot, spot, vm
from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import PoolHeadroom
from watcher_preemptible.model.flavor import FLAG, MIN_AGE, Flavor
from watcher_preemptible.model.occurrence import (
    CreatedServer,
    Occurrence,
    OccurrenceId,
    still_to_come,
)
from watcher_preemptible.model.request import Demand, Request
from watcher_preemptible.model.terms import Terms
from watcher_preemptible.readers.snapshot import parse_snapshot

SPOT, ON_DEMAND = Flavor("spot", 1, 0, 0, extra_specs={FLAG: "true"}), Flavor("plain", 1, 0, 0)
HOSTS = "abcde"


def cloud_with(*free, held_by_spot=()):
    """Each host has 8 vCPUs, and on-demand servers hold the rest."""
    hosts = []
    for name, left, held in itertools.zip_longest(
        HOSTS[: len(free)], free, held_by_spot, fillvalue=0
    ):
        servers = [vm(f"{name}{n}", spot(1)) for n in range(held)]
        hosts.append(host(name, *servers, vm(name, flavor(8 - left - held)), VCPU=8))
    return parse_snapshot(snapshot(*hosts))


def wanting(vcpus, count, hosts=HOSTS):
    return Request(Demand.of_resources({"VCPU": vcpus}), count, frozenset(hosts))


def reserving(request, project=None, start=0, end=100, name="course"):
    terms = Terms(min_instance_age=20)
    key = OccurrenceId(name, name, start)
    return Occurrence(key, end, ON_DEMAND, project, request, start - 10, terms)


def limits(admission, cloud, newcomers, of=SPOT, project="guest"):
    kept = admission.kept_from(Usage(cloud), of, project, newcomers)
    found = {name: n for each in kept for name, n in each.limits.items()}
    return found | {name: 0 for each in kept for name in each.hosts}


def closed(admission, cloud, vcpus=1, **more):
    return "".join(sorted(limits(admission, cloud, Newcomers({"VCPU": vcpus}), **more)))


def all_fit(free, sizes):
    if not sizes:
        return True
    first, *rest = sorted(sizes, reverse=True)
    return any(
        all_fit([n - first * (place == other) for other, n in enumerate(free)], rest)
        for place, room in enumerate(free)
        if room >= first and room not in free[:place]
    )


class StandingRequestTest(testtools.TestCase):
    def keeping(self, request):
        return Admission([PoolHeadroom("hpc", frozenset(HOSTS), {}, request)])

    def test_while_its_room_is_not_whole_no_gap_that_could_become_a_part_is_filled(self):
        cloud = cloud_with(4, 2, 2, held_by_spot=(0, 3, 1))
        self.assertEqual("ab", closed(self.keeping(wanting(4, 2)), cloud))
        self.assertEqual("a", closed(self.keeping(wanting(4, 3)), cloud))

    def test_several_servers_at_once_cannot_each_count_on_the_same_spare_room(self):
        admission, cloud = self.keeping(wanting(4, 2)), cloud_with(4, 4, 5)
        self.assertEqual("", closed(admission, cloud))
        self.assertEqual({"a": 0, "b": 0}, limits(admission, cloud, Newcomers({"VCPU": 1}, 3)))
        beside_another = Newcomers({"VCPU": 1}, earlier=[{"VCPU": 1}])
        self.assertEqual({"a": 0, "b": 0}, limits(admission, cloud, beside_another))

    def test_devices_on_providers_of_their_own_are_kept(self):
        cards = [provider(f"card-{n}", "a", VGPU=1) for n in range(3)]
        cloud = parse_snapshot(snapshot(host("a", VCPU=8), *cards))
        admission = self.keeping(Request(Demand.of_resources({"VCPU": 1, "VGPU": 1}), 2))
        self.assertEqual({"a": 1}, limits(admission, cloud, Newcomers({"VCPU": 1, "VGPU": 1}, 2)))


class ReservedRoomTest(testtools.TestCase):
    def test_each_kind_of_server_is_kept_out_from_its_own_time(self):
        brief = replace(SPOT, extra_specs={FLAG: "true", MIN_AGE: "5"})

        def first_closed(occurrence, **who):
            times = range(60, 101)
            shut = (
                t for t in times if closed(Admission((), [occurrence], t), cloud_with(4), **who)
            )
            return next(shut, None)

        for project, expected in (None, [70, 85, None, None]), ("own", [70, 85, 90, None]):
            course = reserving(wanting(4, 1), project, start=100, end=200)
            found = [first_closed(course, of=each) for each in (SPOT, brief, ON_DEMAND)]
            self.assertEqual(expected, [*found, first_closed(course, of=ON_DEMAND, project="OWN")])

    def test_those_that_overlap_add_up_and_those_that_follow_each_other_do_not(self):
        for start, expected in (9, "ab"), (10, ""):
            both = [reserving(wanting(4, 1), end=10), reserving(wanting(4, 1), start=start)]
            self.assertEqual(expected, closed(Admission((), both), cloud_with(4, 4)))

    def test_one_that_cannot_be_met_stops_no_on_demand_server_and_displaces_no_other(self):
        huge, small = reserving(wanting(4, 9), "a"), reserving(wanting(4, 1, "b"), "b")
        admission, cloud = Admission((), [huge, small]), cloud_with(4, 4)
        self.assertEqual("b", closed(admission, cloud, of=ON_DEMAND))
        self.assertEqual("ab", closed(admission, cloud))

    def test_a_server_counts_once_and_only_if_it_is_the_reservations(self):
        anyones, own = reserving(wanting(1, 2)), reserving(wanting(1, 2), "own", name="lab")
        servers = [
            *(CreatedServer("plain", "own", at) for at in (-1, 0, 100)),
            CreatedServer("other", "own", 5),
            *(CreatedServer("plain", "guest", at) for at in (5, 6, 7)),
        ]
        left = still_to_come([anyones, own], servers)
        self.assertEqual([("lab", 1)], [(each.id.name, each.request.count) for each in left])

    def test_wherever_admitted_servers_land_all_reservations_still_fit(self):
        seen = Counter()
        for seed in range(cases(900)):
            chance = random.Random(seed)
            free = chance.choices(range(9), k=chance.randrange(2, 6))
            wanted = [
                (chance.choice((1, 2, 4)), chance.randrange(1, 4))
                for _ in range(chance.randrange(1, 4))
            ]
            sizes = [size for size, count in wanted for _ in range(count)]
            if not all_fit(free, sizes):
                continue
            admission = Admission((), [reserving(wanting(*each)) for each in wanted])
            vcpus, count = chance.randrange(1, 5), chance.choice((1, 1, 2, 3))
            most = limits(admission, cloud_with(*free), Newcomers({"VCPU": vcpus}, count))
            for landings in itertools.combinations_with_replacement(range(len(free)), count):
                on = Counter(landings)
                after = [room - vcpus * on[place] for place, room in enumerate(free)]
                if min(after) < 0:
                    continue
                admitted = all(n <= most.get(HOSTS[place], n) for place, n in on.items())
                harmless = all_fit(after, sizes)
                # For one server beside one reservation it is exact. Else it may refuse too much.
                if admitted or count == len(wanted) == 1:
                    self.assertEqual(admitted, harmless, (seed, landings))
                seen[admitted, harmless] += 1
        self.assertGreater(min(seen[True, True], seen[False, False]), cases(200), seen)
