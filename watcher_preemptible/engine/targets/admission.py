"""Whether a spot server would eat headroom that is to stay free."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Host, PoolHeadroom, Provider
from watcher_preemptible.model.request import Request
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy


class KeptRoom(NamedTuple):
    """Hosts on which a pool's next cycle would pay for a new spot server with an older one."""

    pool: str
    hosts: frozenset[str]
    why: str


def keeps_room(parameters: Parameters) -> bool:
    """Return whether a pool with those parameters keeps any room free."""
    return parameters.has_request or any(parameters.percentages.values())


def headroom_of(policy: Policy) -> list[PoolHeadroom]:
    """Return what each acting pool keeps free."""
    found = []
    for pool in policy.acting_pools:
        if (parameters := pool.parameters) and pool.hosts and keeps_room(parameters):
            request = None
            with contextlib.suppress(InvalidParameters):  # Its cycle then keeps no room either.
                request = parameters.request(policy.flavors)
            shares, selection = parameters.percentages, parameters.victim_selection
            found.append(PoolHeadroom(pool.name, pool.hosts, shares, request, selection))
    return found


def kept_room(everywhere: Usage, asked: Mapping[str, int], policy: Policy) -> Iterator[KeptRoom]:
    """Yield what each acting pool keeps from spot servers that ask for that much in all."""
    return filter(None, (kept_by(pool, everywhere, asked) for pool in headroom_of(policy)))


def kept_by(pool: PoolHeadroom, everywhere: Usage, asked: Mapping[str, int]) -> KeptRoom | None:
    """Return what one pool keeps from them, if anything."""
    usage = everywhere.within(pool.hosts)
    for name in sorted(asked.keys() & pool.percentages.keys()):
        share, (capacity, free) = pool.percentages[name], usage.totals(name)
        if share and capacity and (free - asked[name]) * 100 < share * capacity:
            why = f"less than {float(share):g}% of {name} would be free"
            return KeptRoom(pool.pool, pool.hosts, why)
    if pool.request and (hosts := _needed_for(pool.request, usage, asked)):
        return KeptRoom(pool.pool, hosts, "the room for its request would be taken")
    return None


def _needed_for(request: Request, usage: Usage, asked: Mapping[str, int]) -> frozenset[str]:
    """Return the hosts on which the spot servers would take room that the request counts on."""
    fit, crowded = RequestFit(usage, request), usage.after(())
    before = fit.by_host()
    # Hosts are independent of each other, so the servers can be tried on all of them at once.
    for name in before:
        own: list[Host | Provider] = [usage.hosts[name]]
        own += [each for each in usage.providers_of.get(name, ()) if len(each.hosts) == 1]
        for resource_class, amount in asked.items():
            if holder := next((each for each in own if resource_class in each.inventories), None):
                crowded.occupy(holder.name, resource_class, amount)
    after, spare = RequestFit(crowded, request).by_host(), max(0, fit.fits - fit.need)
    return frozenset(name for name, units in before.items() if units - after.get(name, 0) > spare)
