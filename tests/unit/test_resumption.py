from collections import Counter
from itertools import product

import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.engine.clouds import decided, flavor, host, provider, snapshot, spot, vm
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.resumption import ResumptionParameters, Shelved, decide_resumption
from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand
from watcher_preemptible.model.server_group import AFFINITY, ANTI_AFFINITY, ServerGroup
from watcher_preemptible.readers.snapshot import parse_snapshot

NOW = parse_snapshot(snapshot()).taken_at


def shelved(id_, vcpus, waited=1000, **more):
    demand = Demand.of_resources({"VCPU": vcpus})
    return Shelved(id_, id_, Flavor("f", vcpus, 0, 0), demand, NOW - waited, **more)


def resumed(document, waiting, **values):
    parameters = ResumptionParameters.parse(
        {"cpu_free_percentage": 0, "margin_percentage": 0, **values}
    )
    cloud = parse_snapshot(document)
    result = decide_resumption(cloud, waiting, parameters, cloud, Admission())
    return [(each.id, hosts[0]) for each, hosts in result.resumed]


class ResumptionTest(testtools.TestCase):
    CLOUD = snapshot(host("a", VCPU=4, zone="east"), host("b", VCPU=4, zone="west"))

    def test_rules(self):
        for waiting, values, expected in [
            ([shelved("new", 4), shelved("old", 4, 2000)], {"max_resumptions": 1}, [("old", "a")]),
            ([shelved("too-large", 6, 2000), shelved("fits", 2)], {}, [("fits", "a")]),
            ([shelved("recent", 1, 299)], {}, []),
            ([shelved("pinned", 1, zone="west")], {}, [("pinned", "b")]),
            ([shelved("home", 1, former_host="b")], {}, [("home", "b")]),
            ([shelved("stray", 1, former_host="b", zone="east", former_host_only=True)], {}, []),
            (
                [shelved("exact", 4)],
                {"cpu_free_percentage": 45, "margin_percentage": 5},
                [("exact", "a")],
            ),
            ([shelved("over", 4)], {"cpu_free_percentage": 45, "margin_percentage": 5.1}, []),
            (
                [shelved("x", 4, 2000), shelved("y", 4, returning=True)],
                {"cpu_free_percentage": 25},
                [],
            ),
        ]:
            self.assertEqual(expected, resumed(self.CLOUD, waiting, **values), waiting)

    def test_groups_stay_groups_and_so_do_the_devices_of_an_alias(self):
        cards = [provider(f"card-{n}", "a", VGPU=1, CUSTOM_PCI_X=1) for n in range(2)]
        cloud = snapshot(host("a", VCPU=4, MEMORY_MB=4), *cards)
        for specs, held in (
            ({"resources1:VGPU": "1", "resources2:VGPU": "1", "group_policy": "isolate"}, "VGPU"),
            ({"pci_passthrough:alias": "x:2"}, "CUSTOM_PCI_X"),
        ):
            of = Flavor("f", 4, 4, 20, extra_specs=specs)
            # On a volume, and counted twice since it was evacuated.
            demand = Demand.of_returning(of, {"VCPU": 8, "MEMORY_MB": 8, held: 2})
            waiting = [Shelved("s", "s", of, demand, NOW - 1000)]
            self.assertEqual([("s", "a")], resumed(cloud, waiting), held)
            self.assertEqual([], resumed(cloud, waiting, resource_free_percentage={held: 50}))

    def test_a_member_gives_its_former_host_up_to_one_that_fits_nowhere_else(self):
        cloud = snapshot(host("a", VCPU=4), host("b", VCPU=3), host("c", VCPU=3))
        sizes = {"w": 3, "x": 3, "y": 2, "z": 2}
        job = [shelved(key, size, former_host="a", group_id="job") for key, size in sizes.items()]
        self.assertEqual([("w", "b"), ("x", "c"), ("y", "a"), ("z", "a")], resumed(cloud, job))

    @settings(derandomize=True, deadline=None, max_examples=200, database=None)
    @given(
        st.lists(st.integers(1, 6), min_size=1, max_size=3),
        st.lists(st.tuples(st.integers(1, 4), st.sampled_from("012")), min_size=1, max_size=4),
        st.sampled_from([None, AFFINITY, ANTI_AFFINITY]),
        st.integers(1, 2),
        st.lists(st.just("0"), max_size=1),
    )
    def test_a_group_comes_back_whole_if_brute_force_can_place_it(
        self, free, members, policy, most, running
    ):
        group = policy and ServerGroup(policy, dict.fromkeys(["runs"][: len(running)], "0"), most)
        job = [
            shelved(f"m{n}", size, former_host=former, group_id="job", server_group=group)
            for n, (size, former) in enumerate(members)
        ]
        room = {str(n): vcpus for n, vcpus in enumerate(free)}

        def is_valid(hosts):
            used, counts = Counter(), Counter([*hosts, *running])
            for name, (size, _former) in zip(hosts, members, strict=True):
                used[name] += size
            broken = {AFFINITY: len(counts) > 1, ANTI_AFFINITY: max(counts.values()) > most}
            return all(used[name] <= room[name] for name in used) and not broken.get(policy)

        back = resumed(snapshot(*(host(name, VCPU=n) for name, n in room.items())), job)
        self.assertEqual(any(map(is_valid, product(room, repeat=len(job)))), bool(back))
        self.assertTrue(not back or is_valid([name for _id, name in back]))

    def test_a_target_is_needed(self):
        self.assertRaises(InvalidParameters, ResumptionParameters.parse, {"margin_percentage": 5})

    @settings(derandomize=True, deadline=None, max_examples=60, database=None)
    @given(st.lists(st.integers(1, 6), max_size=8), st.integers(0, 8), st.integers(0, 60))
    def test_what_is_resumed_is_not_preempted_for_the_same_target(self, sizes, used, percentage):
        steady = vm("steady", flavor(used))
        waiting = [shelved(str(index), size) for index, size in enumerate(sizes)]
        back = resumed(
            snapshot(host("h", steady, VCPU=16)), waiting, cpu_free_percentage=percentage
        )
        after = snapshot(
            host("h", steady, *(vm(id_, spot(sizes[int(id_)])) for id_, _ in back), VCPU=16)
        )
        self.assertEqual([], list(decided(after, cpu_free_percentage=percentage).victims))
