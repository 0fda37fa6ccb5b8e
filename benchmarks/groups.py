"""Decisions with 2,000 server groups on 1,000 hosts, against the same cloud without (CPU time)"""

import argparse
import copy
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import cases, clouds
from benchmarks.figures import Figure, cpu_seconds
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.flavor import APART, GROUP, TOGETHER
from watcher_preemptible.model.terms import SortKey
from watcher_preemptible.readers.snapshot import parse_snapshot

HOSTS, GROUPS, MEMBERS = 1000, 2000, 4
TIMES_UNGROUPED = 3
_RULES = {"together": [TOGETHER], "apart": [APART], "of both kinds": [TOGETHER, APART]}


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    snapshot = clouds.generated(HOSTS)
    plain = parse_snapshot(snapshot)
    grouped = {name: parse_snapshot(_in_groups(snapshot, rules)) for name, rules in _RULES.items()}
    for method, case in itertools.product(("preference", "fewest"), cases.GENERATED):
        parameters = case.parameters(method)
        work = {name: partial(decide, cloud, parameters) for name, cloud in grouped.items()}
        if method == "fewest":
            youngest_first = replace(parameters, preference=(SortKey("age", descending=False),))
            work["least lost work"] = partial(decide, plain, youngest_first)
        usual, decision = cpu_seconds(partial(decide, plain, parameters))
        for name, piece in work.items():
            seconds, other = cpu_seconds(piece)
            yield Figure(
                f"{method}, {case.name}: {name}",
                seconds / usual,
                TIMES_UNGROUPED if name in grouped else None,
                detail=f"{seconds:.3f} s, {len(other.victims)} victims "
                f"({len(decision.victims)} without){'' if other.proven else ', not proven'}",
            )


def _in_groups(snapshot: dict[str, Any], rules: Sequence[str]) -> dict[str, Any]:
    """Put four in five spot servers into groups, each of one flavor and on random hosts."""
    snapshot, chance = copy.deepcopy(snapshot), random.Random(0)
    by_flavor = defaultdict(list)
    for instance in snapshot["instances"]:
        if instance["flavor"].startswith("spot"):
            by_flavor[instance["flavor"]].append(instance)
    groups = []
    for alike in by_flavor.values():
        chance.shuffle(alike)
        groups += [alike[n : n + MEMBERS] for n in range(0, len(alike) - MEMBERS + 1, MEMBERS)]
    for number, members in enumerate(chance.sample(groups, GROUPS)):
        rule, name = rules[number % len(rules)], members[0]["flavor"]
        flavor = snapshot["flavors"][name]
        specs = {**flavor["extra_specs"], GROUP: rule}
        snapshot["flavors"][f"{name}.{rule}"] = {**flavor, "extra_specs": specs}
        for instance in members:
            instance.update(group=f"group-{number}", flavor=f"{name}.{rule}")
    return snapshot
