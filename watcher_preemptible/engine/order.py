"""The order in which candidates are offered."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from operator import attrgetter
from typing import Any

from watcher_preemptible.engine.cloud import Cloud, Instance, amount_of
from watcher_preemptible.engine.parameters import SortKey


def in_order(
    candidates: Iterable[Instance], preference: Sequence[SortKey], cloud: Cloud
) -> list[Instance]:
    """Sort by priority, then by the preference keys. Ties keep the cloud's order, by id."""
    ordered = list(candidates)
    prioritised = any(flavor.terms.priority for flavor in set(map(attrgetter("flavor"), ordered)))
    # Sorts are stable, so sorting by the last key first gives the left-to-right order.
    for sort_key in reversed(preference):
        if sort_key.key == "age":
            ordered.sort(key=attrgetter("created"), reverse=not sort_key.descending)
        else:
            ordered.sort(key=_measure(sort_key.key, ordered, cloud), reverse=sort_key.descending)
    if prioritised:
        ordered.sort(key=attrgetter("flavor.terms.priority"))
    return ordered


def _measure(key: str, candidates: list[Instance], cloud: Cloud) -> Callable[[Instance], Any]:
    if key == "cpu_time":
        return attrgetter("flavor.cpu_time")
    if key == "project_usage":
        shares = project_shares(cloud)
        rank = {share: place for place, share in enumerate(sorted(set(shares.values())))}
        ranks = {project: rank[share] for project, share in shares.items()}
        return lambda instance: ranks[instance.project_id]
    amounts = {held: amount_of(held, key) for held in {each.allocation for each in candidates}}
    return lambda instance: amounts[instance.allocation]


def project_shares(cloud: Cloud) -> dict[str | None, Fraction]:
    """Return each project's share of what spot instances hold, in the class where it has most."""
    holdings = Counter(
        (i.project_id, i.allocation) for i in cloud.instances if i.flavor.preemptible
    )
    held: dict[tuple[str | None, str], int] = defaultdict(int)
    total: dict[str, int] = defaultdict(int)
    for (project, allocation), count in holdings.items():
        for _provider, resource_class, amount in allocation:
            held[project, resource_class] += amount * count
            total[resource_class] += amount * count
    shares: dict[str | None, Fraction] = {}
    for (project, resource_class), amount in held.items():
        share = Fraction(amount, total[resource_class])
        shares[project] = max(share, shares.get(project, share))
    return shares
