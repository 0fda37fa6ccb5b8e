"""On random small clouds, the engine agrees with rules that are worked out by brute force."""

import copy
import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import fixtures
import testtools

from tests.sampling import cases
from tests.unit.engine.clouds import decided, victims
from tests.unit.engine.oracle import Puzzle
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.selection.budget import WORK
from watcher_preemptible.engine.verify import verify_each
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot

SEEDS = int(os.environ.get("WATCHER_PREEMPTIBLE_SEEDS", cases(150)))
KINDS = [(True, False), (False, True), (True, True)]
METHODS = "preference", "fewest"
FEWEST = "watcher_preemptible.engine.selection.fewest"


def puzzles(seeds=SEEDS, **size):
    for seed, kind in itertools.product(range(seeds), KINDS):
        yield f"seed {seed}, {kind}", Puzzle(random.Random(seed), *kind, **size)


def fewest(puzzle):
    return decided(puzzle.document, victim_selection="fewest", **puzzle.parameters)


def limited(puzzle, most):
    """Yield a snapshot and parameters for each kind of limit that allows that many victims."""
    yield puzzle.document, {"max_preemptions": most}
    pool = {"name": "all", "hourly_limits": [{"pool": "all", "most": most}]}
    hosts = [{**each, "pool": pool} for each in puzzle.document["hosts"]]
    yield {**puzzle.document, "hosts": hosts}, {}


class PropertiesTest(testtools.TestCase):
    def assert_sound(self, puzzle, decision, label):
        chosen = victims(decision)
        self.assertEqual([i for i in puzzle.lowest_levels() if i in chosen], chosen, label)
        self.assertTrue(puzzle.enough(chosen), label)
        self.assertEqual(puzzle.satisfied(chosen), decision.satisfied, label)
        for spared in chosen:
            self.assertFalse(puzzle.enough(set(chosen) - {spared}), f"{label}: {spared} needless")

    def test_preference_is_the_walk(self):
        for label, puzzle in puzzles(hosts=4, servers=4):
            decision = decided(puzzle.document, **puzzle.parameters)
            self.assertEqual(puzzle.walk(), victims(decision), label)
            self.assert_sound(puzzle, decision, label)

    def test_the_shortcut_for_many_candidates_is_the_walk_too(self):
        self.useFixture(
            fixtures.MonkeyPatch("watcher_preemptible.engine.selection.preference.FEW", 0)
        )
        for label, puzzle in puzzles(SEEDS // 3, hosts=4, servers=4):
            decision = decided(puzzle.document, **puzzle.parameters)
            self.assertEqual(puzzle.walk(), victims(decision), label)

    def test_fewest_equals_brute_force(self):
        improved = 0
        for label, puzzle in puzzles(servers=5):
            decision = fewest(puzzle)
            self.assert_sound(puzzle, decision, label)
            self.assertEqual(
                (puzzle.fewest(), True), (len(decision.victims), decision.proven), label
            )
            improved += len(decision.victims) < len(puzzle.walk())
        self.assertGreater(improved, SEEDS // 4, "the puzzles are too easy to tell anything")

    def test_fewest_takes_as_few_of_each_level_as_it_can_from_the_highest_down(self):
        mattered = 0
        for label, puzzle in puzzles(servers=5):
            if len({puzzle.level[each] for each in puzzle.lowest_levels()}) > 1:
                chosen = victims(fewest(puzzle))
                sets = itertools.combinations(puzzle.lowest_levels(), len(chosen))
                harms = {puzzle.levels_of(each) for each in filter(puzzle.enough, sets)}
                self.assertEqual(min(harms), puzzle.levels_of(chosen), label)
                mattered += len(harms) > 1
        self.assertGreater(mattered, 5, "the puzzles are too easy to tell anything")

    def test_the_program_alone_agrees_with_the_search_by_hosts(self):
        sized = list(puzzles(SEEDS // 5, hosts=12, servers=8))
        expected = [len(fewest(puzzle).victims) for _label, puzzle in sized]
        self.useFixture(fixtures.MonkeyPatch(f"{FEWEST}.across_hosts.STEP_WORK", WORK + 1))
        self.useFixture(fixtures.MonkeyPatch(f"{FEWEST}.search.HOST_COUNTS", (1,)))
        for (label, puzzle), count in zip(sized, expected, strict=True):
            decision = fewest(puzzle)
            self.assertEqual((count, True), (len(decision.victims), decision.proven), label)

    def test_fewest_takes_equals_in_preference_order(self):
        for label, puzzle in puzzles(SEEDS // 3, hosts=2, servers=12):
            chosen = victims(fewest(puzzle))
            for first, second in itertools.combinations(puzzle.eligible, 2):
                if all(of[first] == of[second] for of in (puzzle.holds, puzzle.cpu_time)):
                    self.assertTrue(first in chosen or second not in chosen, label)

    def test_out_of_work_is_sound_and_owns_up(self):
        self.useFixture(fixtures.MonkeyPatch(f"{FEWEST}.across_hosts.STEP_WORK", WORK // 4))
        self.useFixture(fixtures.MonkeyPatch(f"{FEWEST}.solver.ROOT_WORK", WORK))
        unproven = 0
        for label, puzzle in puzzles(SEEDS // 3):
            decision = fewest(puzzle)
            self.assert_sound(puzzle, decision, label)
            self.assertLessEqual(len(decision.victims), len(puzzle.walk()), label)
            if decision.proven:
                self.assertEqual(puzzle.fewest(), len(decision.victims), label)
            else:
                self.assertIn("not proven", decision.summary())
                unproven += 1
        self.assertGreater(unproven, 0)

    def test_neither_input_order_nor_other_threads_matter(self):
        some = [puzzle for _label, puzzle in puzzles(SEEDS // 5, hosts=5, servers=5)]
        expected = [victims(fewest(puzzle)) for puzzle in some]
        for puzzle, key in itertools.product(some, ("hosts", "providers", "instances")):
            random.Random(0).shuffle(puzzle.document[key])
        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(expected, list(map(victims, pool.map(fewest, some))))

    def test_the_cap_holds_and_a_request_is_served_whole_or_not_at_all(self):
        for (label, puzzle), method in itertools.product(puzzles(SEEDS // 3), METHODS):
            parameters = {**puzzle.parameters, "victim_selection": method, "max_preemptions": 2}
            decision = decided(puzzle.document, **parameters)
            chosen = victims(decision)
            self.assertLessEqual(len(chosen), 2, label)
            self.assertEqual([i for i in puzzle.eligible if i in chosen], chosen, label)
            if chosen and not puzzle.percentages:
                self.assertTrue(puzzle.request_fits(chosen), label)
            self.assertEqual(puzzle.satisfied(chosen), decision.satisfied, label)

    def test_a_request_is_served_if_any_set_within_the_limit_would_do(self):
        mattered = 0
        for label, puzzle in puzzles(SEEDS, servers=6):
            if puzzle.request_fits(()) or not puzzle.request_fits(puzzle.eligible):
                continue
            alone = copy.copy(puzzle)
            alone.percentages = {}
            # With one to spare, the percentages get a share of the limit.
            limit, walked = alone.fewest() + len(puzzle.eligible) % 2, puzzle.walk()
            mattered += limit < len(alone.walk())
            for method, (document, terms) in itertools.product(METHODS, limited(puzzle, limit)):
                values = {**puzzle.parameters, **terms, "victim_selection": method}
                cloud, parameters = parse_snapshot(document), Parameters.parse(values)
                chosen, case = victims(decide(cloud, parameters)), (label, method, terms)

                self.assertTrue(puzzle.request_fits(chosen), case)
                self.assertLessEqual(len(chosen), limit, case)
                self.assertEqual({}, verify_each(cloud, parameters, chosen, {}), case)
                if method == "preference" and len(walked) <= limit:
                    self.assertEqual(walked, chosen, case)
        self.assertGreater(mattered, SEEDS // 15, "the puzzles are too easy to tell anything")
