"""Selection leaves what it is given as it was."""

import itertools
import random

import testtools

from tests.unit.engine.clouds import decided, host, snapshot, spot, victims, vm
from tests.unit.engine.oracle import Puzzle
from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.reserve import reserve
from watcher_preemptible.engine.selection.select import Method, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.headroom import Headroom
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot


def state(usage, targets):
    headroom, fit = targets
    return usage.totals("VCPU"), headroom.missing, fit.need, dict(fit.hosts), fit.by_host()


class SelectionTest(testtools.TestCase):
    def test_neither_usage_nor_targets_change_and_out_of_reach_stays_unmet(self):
        outcomes = set()
        for seed, name in itertools.product(range(40), ("preference", "fewest")):
            puzzle = Puzzle(random.Random(seed), True, True)
            cloud, parameters = parse_snapshot(puzzle.document), Parameters.parse(puzzle.parameters)
            candidates = filter_candidates(cloud.instances, cloud, parameters).candidates
            usage, request = Usage(cloud), parameters.request(cloud.flavors)
            targets = Targets(Headroom(usage, parameters.percentages), RequestFit(usage, request))
            before, method = state(usage, targets), Method(name, Budget())
            reserve([request], candidates, usage, method)
            met = targets.after(select(candidates, targets, method).victims).met
            self.assertEqual(before, state(usage, targets), seed)
            self.assertEqual(puzzle.satisfied(puzzle.eligible), met, seed)
            outcomes.add(met)
        self.assertEqual({True, False}, outcomes)


class OvercommittedTest(testtools.TestCase):
    def test_a_host_whose_first_victims_free_nothing_is_no_matter_to_the_search(self):
        over = host("over", *(vm(f"o{n}", spot(2)) for n in range(8)), VCPU=4)
        others = [
            host(name, vm(f"{name}1", spot(2)), vm(f"{name}2", spot(2)), VCPU=4) for name in "ab"
        ]
        asked = {"request_resources": {"VCPU": 4}, "request_count": 2}
        decision = decided(snapshot(over, *others), victim_selection="fewest", **asked)
        self.assertEqual(["a1", "a2", "b1", "b2"], sorted(victims(decision)))


class SoftDeletedTest(testtools.TestCase):
    def chosen(self, vcpus, *servers):
        document = snapshot(host("h", *servers, VCPU=sum(s["flavor"]["vcpus"] for s in servers)))
        asked = {"request_resources": {"VCPU": vcpus}}
        methods = ("preference", "fewest")
        return [victims(decided(document, victim_selection=each, **asked)) for each in methods]

    def test_it_goes_before_the_lowest_level(self):
        running = vm("running", spot(2, preempt_priority=-(10**9)))
        soft = [vm(id_, spot(1, preempt_priority=9), status="SOFT_DELETED") for id_ in "ab"]
        self.assertEqual([["a", "b"]] * 2, self.chosen(2, running, *soft))

    def test_only_running_servers_are_to_be_few_and_it_goes_only_if_it_helps(self):
        soft = [vm(id_, spot(1), status="SOFT_DELETED") for id_ in "abc"]
        running = vm("x", spot(4)), vm("y", spot(4))
        self.assertEqual([["a", "b", "x"]] * 2, self.chosen(6, *running, *soft))
