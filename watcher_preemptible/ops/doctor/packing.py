"""Whether Nova spreads servers over an acting pool, which leaves no room for a large one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from watcher_preemptible.model.terms import Governance
from watcher_preemptible.ops.doctor.installation import Fault, listing
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.records.schedulers import SPREADING_SIGNS, SchedulerRecord

_Properties = Mapping[str, str]
# Small, so that a tenant's soft anti-affinity outweighs them. The other multipliers are to be 0.
_PACKING = {"cpu_weight_multiplier": -0.1, "ram_weight_multiplier": -0.1}
_WHY = (
    "Filling one host after another needs fewer victims; the manual's page Rollout says what it "
    "costs."
)


def spread_pools(policy: Policy, schedulers: Sequence[SchedulerRecord]) -> Iterator[Fault]:
    """Yield a warning for each. A site may spread on purpose, so it is never a fault."""
    properties: dict[str, list[_Properties]] = defaultdict(list)
    for aggregate in policy.places.aggregates:
        for host in aggregate["hosts"]:
            properties[host].append(aggregate["metadata"])
    for pool, hosts in sorted(_hosts_by_acting_pool(policy).items()):
        if len(hosts) < 2:
            continue
        of_hosts = {host: properties[host] for host in hosts}
        for scheduler in schedulers:
            if warning := _warning(pool, of_hosts, scheduler):
                yield warning
                break


def spreading_multipliers(
    configured: Mapping[str, float], aggregates: Sequence[_Properties]
) -> list[str]:
    """Return those that favour an empty host, if together they outweigh the others on this one.

    Nova scales each weigher's values to at most 1, so the multipliers can be compared.
    """
    pulls = {
        name: sign * _multiplier(name, configured[name], aggregates)
        for name, sign in SPREADING_SIGNS.items()
        if name in configured
    }
    is_spread = round(sum(pulls.values()), 9) > 0
    return [name for name, pull in pulls.items() if is_spread and pull > 0]


def _multiplier(name: str, configured: float, aggregates: Sequence[_Properties]) -> float:
    """Choose as Nova does: the lowest of the aggregates', unless one of them is no number."""
    try:
        return min((float(each[name]) for each in aggregates if name in each), default=configured)
    except ValueError:
        return configured


def _hosts_by_acting_pool(policy: Policy) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for hosts in policy.groups():
        if (own := policy.on(hosts[0])).governance is Governance.ACTS:
            found[str(own.pool)] += hosts
    return found


def _warning(
    pool: str, properties: Mapping[str, Sequence[_Properties]], scheduler: SchedulerRecord
) -> Fault | None:
    if scheduler.multipliers is None:
        return None
    causes = {
        host: names
        for host, aggregates in properties.items()
        if (names := spreading_multipliers(scheduler.multipliers, aggregates))
    }
    if causes:
        wanted = sorted({f"{n}={_PACKING.get(n, 0)}" for names in causes.values() for n in names})
        return Fault(
            f"pool {pool} is spread: Nova prefers the emptiest of {listing('host', list(causes))}",
            f"Set {', '.join(wanted)} on an aggregate of those hosts. {_WHY}",
            is_warning=True,
        )
    if scheduler.host_subset_size >= len(properties):
        return Fault(
            f"pool {pool} is spread: Nova picks among its {len(properties)} hosts at random",
            f"Lower [filter_scheduler] host_subset_size from {scheduler.host_subset_size} in "
            f"nova.conf on {scheduler.host}. {_WHY}",
            is_warning=True,
        )
    return None
