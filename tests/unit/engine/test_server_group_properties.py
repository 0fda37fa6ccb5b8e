"""With server groups, ranks and lost work too, the engine agrees with brute force."""

import copy
import itertools
import os
import random

import fixtures
import testtools

from tests.sampling import cases
from tests.unit.engine.clouds import decided, victims
from tests.unit.engine.group_oracle import APART, TOGETHER, GroupPuzzle, flat

SEEDS = int(os.environ.get("WATCHER_PREEMPTIBLE_SEEDS", cases(60)))
KINDS = [(True, False), (False, True), (True, True)]
METHODS = ("preference", "fewest")
GANGS = "watcher_preemptible.engine.selection.gangs"


def puzzles(seeds=SEEDS, **keys):
    for seed, kind in itertools.product(range(seeds), KINDS):
        puzzle = GroupPuzzle(random.Random(seed), *kind, **{"servers": 4, **keys})
        yield f"seed {seed}, {kind}", puzzle


def decision_of(puzzle, method, document=None, **more):
    return decided(
        document or puzzle.document, victim_selection=method, **puzzle.parameters, **more
    )


def with_owners_and_ranks(puzzle, chance):
    """Return its cloud with two projects and few flavors, and a copy in which alice has ranks."""
    document = copy.deepcopy(puzzle.document)
    for instance in document["instances"]:
        instance["project_id"] = chance.choice(["alice", "alice", "bob"])
        document["flavors"][instance["flavor"]]["name"] = chance.choice("mmmn")
    ranked = copy.deepcopy(document)
    for instance in ranked["instances"]:
        if instance["project_id"] == "alice":
            instance["rank"] = chance.choice([-5, -0.5, 0, 1, 7])
    return document, ranked


class GroupPropertiesTest(testtools.TestCase):
    def assert_sound(self, puzzle, decision, label):
        """The victims are whole gangs of the lowest levels, are enough, and no gang is needless."""
        chosen = set(victims(decision))
        gangs = [gang for gang in puzzle.gangs_of_the_lowest_levels() if chosen.issuperset(gang)]
        self.assertEqual(chosen, set(flat(gangs)), label)
        self.assertTrue(puzzle.enough(chosen), label)
        self.assertEqual(puzzle.satisfied(chosen), decision.satisfied, label)
        for gang in gangs:
            self.assertFalse(puzzle.enough(chosen.difference(gang)), f"{label}: {gang} needless")

    def test_preference_is_the_walk_of_gangs(self):
        for label, puzzle in puzzles(rules=[TOGETHER]):
            decision = decision_of(puzzle, "preference")
            self.assertEqual(set(puzzle.walk_of_gangs()), set(victims(decision)), label)
            self.assert_sound(puzzle, decision, label)

    def test_the_shortcut_for_many_gangs_is_that_walk_too(self):
        self.useFixture(fixtures.MonkeyPatch(f"{GANGS}.walk.FEW", 0))
        for label, puzzle in puzzles(rules=[TOGETHER], hosts=4):
            chosen = victims(decision_of(puzzle, "preference"))
            self.assertEqual(set(puzzle.walk_of_gangs()), set(chosen), label)

    def test_preference_takes_no_more_second_members_than_it_must(self):
        mattered = 0
        for label, puzzle in puzzles(3 * SEEDS, rules=[APART, APART, TOGETHER]):
            decision = decision_of(puzzle, "preference")
            self.assert_sound(puzzle, decision, label)
            if len(set(puzzle.level.values())) == 1:
                least = min(map(puzzle.second_members, puzzle.sets_that_serve()))
                self.assertEqual(least, puzzle.second_members(victims(decision)), label)
                mattered += least < puzzle.second_members(puzzle.walk_of_gangs())
        self.assertGreater(mattered, SEEDS // 10, "the puzzles are too easy to tell anything")

    def test_fewest_is_the_optimum_whenever_it_says_so(self):
        proven = improved = 0
        for label, puzzle in puzzles():
            decision = decision_of(puzzle, "fewest")
            self.assert_sound(puzzle, decision, label)
            if decision.proven:
                least = min(map(puzzle.harm, puzzle.sets_that_serve()))
                self.assertEqual(least, puzzle.harm(victims(decision)), label)
                proven += 1
                improved += least < puzzle.harm(puzzle.walk_of_gangs())
        self.assertGreater(proven, 0.95 * len(KINDS) * SEEDS)
        self.assertGreater(improved, SEEDS // 4, "the puzzles are too easy to tell anything")

    def test_the_methods_for_large_clouds_are_sound_and_own_up(self):
        self.useFixture(fixtures.MonkeyPatch(f"{GANGS}.program.MOST_KINDS", 0))
        unproven = 0
        for label, puzzle in puzzles():
            decision = decision_of(puzzle, "fewest")
            self.assert_sound(puzzle, decision, label)
            if decision.proven:
                least = min(map(puzzle.harm, puzzle.sets_that_serve()))
                self.assertEqual(least[:2], puzzle.harm(victims(decision))[:2], label)
            unproven += not decision.proven
        self.assertGreater(unproven, 0)

    def test_youngest_first_loses_the_least_work_among_equally_harmful_sets(self):
        mattered = 0
        for rules in ((), (TOGETHER,)):
            for label, puzzle in puzzles(SEEDS // 2, rules=rules):
                puzzle.youngest_first()
                chosen, serving = victims(decision_of(puzzle, "fewest")), puzzle.sets_that_serve()
                least = min(map(puzzle.harm, serving))
                works = {puzzle.lost_work(each) for each in serving if puzzle.harm(each) == least}
                found = puzzle.harm(chosen), puzzle.lost_work(chosen)
                self.assertEqual((least, min(works)), found, f"{label}, {rules}")
                mattered += len(works) > 1
        self.assertGreater(mattered, SEEDS // 4, "the puzzles are too easy to tell anything")

    def test_no_group_and_no_rank_costs_a_request_its_room(self):
        tight = 0
        for (label, puzzle), method in itertools.product(puzzles(SEEDS // 2), METHODS):
            chance = random.Random(label)
            _unranked, grouped = with_owners_and_ranks(puzzle, chance)
            limit = chance.choice(["max_preemptions", "max_preemptions_per_hour", "pools"])
            cap = {} if limit == "pools" else {limit: chance.randint(1, 4)}
            for hosts in zip(grouped["hosts"], puzzle.ungrouped["hosts"], strict=True):
                terms = {chance.choice(["max_preemptions", "max_preemptions_per_hour"]): 2}
                for host in hosts if limit == "pools" else ():
                    host["pool"] = {"name": host["name"], "terms": terms}
            plain = decision_of(puzzle, method, puzzle.ungrouped, **cap)
            decision = decision_of(puzzle, method, grouped, **cap)
            chosen = victims(decision)
            self.assertLessEqual(len(chosen), cap.get(limit, len(chosen)), label)
            self.assertLessEqual(set(chosen), set(puzzle.eligible), label)
            if plain.request and plain.request.met:
                self.assertTrue(puzzle.request_fits(chosen), f"{label}, {method}")
                tight += set(chosen) != set(victims(decision_of(puzzle, method)))
            if chosen and not puzzle.percentages:
                self.assertTrue(puzzle.request_fits(chosen), label)
        self.assertGreater(tight, SEEDS // 10, "the limits are too loose to tell anything")

    def test_of_a_gang_that_the_cap_does_not_allow_only_needed_members_go(self):
        split = 0
        for (label, puzzle), method in itertools.product(puzzles(SEEDS // 2), METHODS):
            decision = decision_of(puzzle, method, max_preemptions=2)
            chosen = set(victims(decision))
            for gang in puzzle.gangs():
                if chosen.intersection(gang) and not chosen.issuperset(gang):
                    split += 1
                    self.assertGreater(len(chosen.union(gang)), 2, label)
                    for member in chosen.intersection(gang) if decision.satisfied else ():
                        self.assertFalse(puzzle.satisfied(chosen - {member}), label)
        self.assertGreater(split, SEEDS // 10)

    def test_a_rank_changes_nothing_for_another_project(self):
        traded = 0
        for (label, puzzle), method in itertools.product(puzzles(SEEDS // 2, hosts=4), METHODS):
            unranked, ranked = with_owners_and_ranks(puzzle, random.Random(label))
            before, after = (decision_of(puzzle, method, each) for each in (unranked, ranked))
            of_bob = [
                [v.instance.id for v in each.victims if v.instance.project_id == "bob"]
                for each in (before, after)
            ]
            self.assertEqual(*of_bob, label)
            self.assertLessEqual(len(after.victims), len(before.victims), label)
            self.assert_sound(puzzle, after, label)
            traded += victims(before) != victims(after)
        self.assertGreater(traded, SEEDS // 10, "the ranks never matter")
