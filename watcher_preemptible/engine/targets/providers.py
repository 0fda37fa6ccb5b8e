"""Which of a host's providers could serve each need of a request."""

from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Host, Provider
from watcher_preemptible.model.request import Demand, Need


def large_enough(provider: Host | Provider, need: Need) -> bool:
    inventory = provider.inventories.get(need.resource_class)
    return inventory is not None and inventory.max_unit >= need.amount <= inventory.capacity


def providers_for(host: Host, usage: Usage, demand: Demand) -> list[list[Host | Provider]] | None:
    """Return the providers for each need, or ``None`` if even the empty host would not do."""
    forbidden = demand.traits.forbidden
    if not forbidden.isdisjoint(host.traits):
        return None
    providers: list[Host | Provider] = [host, *usage.providers_of.get(host.name, ())]
    by_need = [
        [
            provider
            for provider in providers
            if large_enough(provider, need)
            and need.traits.allow(provider.traits)
            and (need.group or forbidden.isdisjoint(provider.traits))
            and all(large_enough(provider, each) for each in _fellows(need, demand))
        ]
        for need in demand.needs
    ]
    # A trait that the host lacks has to come from a provider that serves one of the needs.
    for trait in sorted(demand.traits.required - host.traits):
        for index, serving in enumerate(by_need):
            having = [provider for provider in serving if trait in provider.traits]
            if having and not demand.needs[index].group:
                by_need[index] = having
                break
        else:
            return None
    return by_need if all(by_need) else None


def _fellows(need: Need, demand: Demand) -> list[Need]:
    return [each for each in demand.needs if each.group == need.group] if need.group else []
