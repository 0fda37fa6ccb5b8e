"""Which of a host's providers could serve each need of a request."""

from watcher_preemptible.engine.cloud import Host, Provider
from watcher_preemptible.engine.demand import Demand, Need
from watcher_preemptible.engine.stock import Stock

Sources = list[list[Host | Provider]]


def large_enough(provider: Host | Provider, need: Need) -> bool:
    inventory = provider.inventories.get(need.resource_class)
    return inventory is not None and inventory.max_unit >= need.amount <= inventory.capacity


def sources_on(host: Host, stock: Stock, demand: Demand) -> Sources | None:
    """Return the providers for each need, or ``None`` if even the empty host would not do."""
    forbidden = demand.traits.forbidden
    if not forbidden.isdisjoint(host.traits):
        return None
    providers: list[Host | Provider] = [host, *stock.providers_of.get(host.name, ())]
    sources = [
        [
            provider
            for provider in providers
            if large_enough(provider, need)
            and need.traits.allow(provider.traits)
            and forbidden.isdisjoint(provider.traits)
        ]
        for need in demand.needs
    ]
    # A trait that the host lacks has to come from a provider that serves one of the needs.
    for trait in sorted(demand.traits.required - host.traits):
        for index, serving in enumerate(sources):
            if having := [provider for provider in serving if trait in provider.traits]:
                sources[index] = having
                break
        else:
            return None
    return sources if all(sources) else None
