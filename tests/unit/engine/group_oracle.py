"""The puzzles with server groups and ranks, and their rules worked out by trying everything."""

import copy
import itertools
from collections import Counter, defaultdict

from tests.unit.engine.clouds import NOW
from tests.unit.engine.oracle import Puzzle
from watcher_preemptible.common.times import to_seconds

TOGETHER, APART = "together", "apart"


class GroupPuzzle(Puzzle):
    """Most of its spot servers are in groups with one of those rules, on any hosts."""

    def __init__(self, random, percentages, request, rules=(TOGETHER, APART), **size):
        super().__init__(random, percentages, request, **size)
        self.ungrouped = copy.deepcopy(self.document)
        self.rule = {f"g{n}": random.choice(rules) for n in range(3 if rules else 0)}
        self.group_of, self.work = {}, {}
        for instance in self.document["instances"]:
            flavor, id_ = self.document["flavors"][instance["flavor"]], instance["id"]
            age = to_seconds(NOW.isoformat()) - to_seconds(instance["created"])
            self.work[id_] = flavor["vcpus"] * age
            if rules and "lifecycle:preemptable" in flavor["extra_specs"] and random.random() < 0.7:
                instance["group"] = self.group_of[id_] = random.choice(sorted(self.rule))
                flavor["extra_specs"]["lifecycle:preempt_group"] = self.rule[instance["group"]]

    def youngest_first(self):
        self.parameters["preemption_preference"] = "age:asc"

    def gangs(self):
        """Return them in order: each at its first member of its highest level."""
        by_key = defaultdict(list)
        for id_ in self.eligible:
            group = self.group_of.get(id_)
            by_key[group if self.rule.get(group) == TOGETHER else id_].append(id_)

        def place(gang):
            return self.eligible.index(max(gang, key=self.level.get))

        return sorted(by_key.values(), key=place)

    def gangs_of_the_lowest_levels(self):
        for top in range(3):
            gangs = [gang for gang in self.gangs() if max(map(self.level.get, gang)) <= top]
            if self.enough(flat(gangs)):
                return gangs
        raise AssertionError("all candidates are enough for what is within reach")

    def second_members(self, ids, level=None):
        on_level = (each for each in ids if level in (None, self.level[each]))
        counts = Counter(map(self.group_of.get, on_level))
        return sum(sum(range(n)) for group, n in counts.items() if self.rule.get(group) == APART)

    def sets_that_serve(self):
        gangs = self.gangs_of_the_lowest_levels()
        sizes = range(len(gangs) + 1)
        sets = (flat(some) for size in sizes for some in itertools.combinations(gangs, size))
        return list(filter(self.enough, sets))

    def harm(self, ids):
        top = max(map(self.level.get, flat(self.gangs_of_the_lowest_levels())), default=0)
        return self.second_members(ids, top), len(ids), self.levels_of(ids)

    def lost_work(self, ids):
        return sum(map(self.work.get, ids))

    def walk_of_gangs(self):
        gangs = self.gangs()
        taken = next(gangs[:n] for n in range(len(gangs) + 1) if self.enough(flat(gangs[:n])))
        for gang in taken[::-1]:
            if self.enough(flat(rest := [each for each in taken if each is not gang])):
                taken = rest
        return flat(taken)


def flat(gangs):
    return [id_ for gang in gangs for id_ in gang]
