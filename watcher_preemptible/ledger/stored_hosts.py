"""The hosts and their providers as the ledger keeps them."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.model.cloud import Host, Inventory
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.cache import ProviderSummary
from watcher_preemptible.readers.topology import ProviderRef, Topology

_PLAIN_FIELDS = ("name", "zone", "enabled", "up", "lately_up", "shares_disk")


@dataclass(frozen=True)
class StoredHosts:
    topology: Topology
    summaries: Mapping[str, ProviderSummary]
    """By provider name, with the use that Placement showed then."""

    @classmethod
    def parse(cls, document: Json) -> "StoredHosts":
        hosts = {each["name"]: _host(each) for each in document["hosts"]}
        providers = [
            ProviderRef(each["uuid"], each["generation"], each["name"], tuple(each["hosts"]))
            for each in document["providers"]
        ]
        summaries = {each["name"]: _summary(each) for each in document["providers"]}
        return cls(Topology(hosts, providers, Places(**document["places"])), summaries)

    def stored(self) -> Json:
        return {
            "hosts": list(map(_stored_host, self.topology.hosts.values())),
            "providers": [
                _stored_provider(each, self.summaries[each.name])
                for each in self.topology.providers
            ],
            "places": self.topology.places._asdict(),
        }

    @cached_property
    def own_providers(self) -> Mapping[str | None, list[ProviderRef]]:
        """By host, the providers that no other host uses."""
        found: dict[str | None, list[ProviderRef]] = {}
        for provider in self.topology.providers:
            if len(provider.hosts) == 1:
                found.setdefault(provider.hosts[0], []).append(provider)
        return found


def _stored_host(host: Host) -> Json:
    plain = {name: getattr(host, name) for name in _PLAIN_FIELDS}
    return {**plain, "aggregates": list(host.aggregates), "ratio": str(host.cpu_used_ratio)}


def _host(stored: Json) -> Host:
    return Host(
        inventories={},
        aggregates=tuple(stored["aggregates"]),
        cpu_used_ratio=Fraction(stored["ratio"]),
        **{name: stored[name] for name in _PLAIN_FIELDS},
    )


def _stored_provider(provider: ProviderRef, summary: ProviderSummary) -> Json:
    return {
        **vars(provider),
        "hosts": list(provider.hosts),
        "traits": sorted(summary.traits),
        "inventories": {
            name: [each.total, each.max_unit, each.reserved, each.allocation_ratio, each.used]
            for name, each in summary.inventories.items()
        },
    }


def _summary(stored: Json) -> ProviderSummary:
    inventories = {name: Inventory(*values) for name, values in stored["inventories"].items()}
    return ProviderSummary(stored["generation"], inventories, frozenset(stored["traits"]), True)
