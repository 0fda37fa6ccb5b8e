"""The order in which candidates are offered."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from operator import attrgetter
from typing import Any

from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Instance, amount_of
from watcher_preemptible.model.terms import ProjectShares, SortKey
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters

_Shares = Mapping[Any, Fraction | float]


def in_order(
    candidates: Sequence[Instance], parameters: Parameters, cloud: Cloud
) -> list[Instance]:
    """Sort by level, then by the preference keys. Ties keep the cloud's order, by id.

    For a boot or a drain, each pool then fills the places of its own servers in its own order.
    """
    preference, in_force = parameters.preference, TermsInForce(cloud, parameters)
    sort = partial(_sorted, has_owners=bool(cloud.owners))
    if not cloud.policies:
        return sort(candidates, preference, partial(shares_in, cloud, None))
    ordered = sort(candidates, preference, partial(project_shares, cloud.instances))
    if in_force.initiator.has_own_terms:
        return ordered
    pool_of = _governing_pools(cloud)
    members = defaultdict(list)
    for instance in candidates:
        members[pool_of.get(instance.host)].append(instance)
    queues = {
        pool: iter(sort(own, in_force.on(own[0].host).preference, partial(shares_in, cloud, pool)))
        for pool, own in members.items()
    }
    return [next(queues[pool_of.get(each.host)]) for each in ordered]


def shares_in(cloud: Cloud, pool: str | None) -> _Shares:
    """Return each project's share of the spot servers on the hosts that a pool governs."""
    if (given := cloud.project_shares.get(pool or "")) is not None:
        return given
    pool_of = _governing_pools(cloud)
    return project_shares(each for each in cloud.instances if pool_of.get(each.host) == pool)


def shares_by_pool(cloud: Cloud) -> ProjectShares:
    """Return the shares of each pool that orders by them, for a decision on a part of the cloud."""
    by_usage = {
        policy.pool
        for policy in {id(each): each for each in cloud.policies.values()}.values()
        if any(each.key == "project_usage" for each in policy.terms.preference)
    }
    return {
        pool or "": {str(project): float(n) for project, n in shares_in(cloud, pool).items()}
        for pool in by_usage
    }


def _governing_pools(cloud: Cloud) -> dict[str | None, str | None]:
    policies = cloud.policies.items()
    return {host: each.pool for host, each in policies if not each.governance.is_ungoverned}


def _sorted(
    candidates: Sequence[Instance],
    preference: Sequence[SortKey],
    shares: Callable[[], _Shares],
    has_owners: bool,
) -> list[Instance]:
    ordered = list(candidates)
    prioritised = any(flavor.terms.priority for flavor in set(map(attrgetter("flavor"), ordered)))
    # Sorts are stable, so sorting by the last key first gives the left-to-right order.
    for sort_key in reversed(preference):
        if sort_key.key == "age":
            ordered.sort(key=attrgetter("created"), reverse=not sort_key.descending)
        else:
            ordered.sort(key=_measure(sort_key.key, ordered, shares), reverse=sort_key.descending)
    if prioritised:
        ordered.sort(key=attrgetter("flavor.terms.priority"))
    if has_owners or SOFT_DELETED in map(attrgetter("status"), candidates):
        ordered.sort(key=attrgetter("level"))
    return ordered


def _measure(
    key: str, candidates: list[Instance], shares: Callable[[], _Shares]
) -> Callable[[Instance], Any]:
    if key == "cpu_time":
        return attrgetter("flavor.cpu_time")
    if key == "project_usage":
        share_of = shares()
        rank = {share: place for place, share in enumerate(sorted(set(share_of.values())))}
        ranks = {project: rank[share] for project, share in share_of.items()}
        return lambda instance: ranks.get(instance.project_id, -1)
    amounts = {held: amount_of(held, key) for held in {each.allocation for each in candidates}}
    return lambda instance: amounts[instance.allocation]


def project_shares(instances: Iterable[Instance]) -> dict[str | None, Fraction]:
    """Return each project's share of what spot servers hold, in the class where it has most."""
    alike = Counter((i.project_id, i.allocation) for i in instances if i.flavor.preemptible)
    held: dict[tuple[str | None, str], int] = defaultdict(int)
    total: dict[str, int] = defaultdict(int)
    for (project, allocation), count in alike.items():
        for _provider, resource_class, amount in allocation:
            held[project, resource_class] += amount * count
            total[resource_class] += amount * count
    shares: dict[str | None, Fraction] = {}
    for (project, resource_class), amount in held.items():
        share = Fraction(amount, total[resource_class])
        shares[project] = max(share, shares.get(project, share))
    return shares
