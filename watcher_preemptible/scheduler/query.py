"""Nova's query for allocation candidates, taken apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.model.cloud import Host, Inventory, Provider, Summary
from watcher_preemptible.model.request import Demand

_DISABLED = "!COMPUTE_STATUS_DISABLED"


@dataclass(frozen=True)
class Query:
    fields: Mapping[str, list[str]]

    @classmethod
    def parse(cls, text: str) -> "Query":
        return cls({key: values for key, values in parse_qs(text).items() if key != "limit"})

    def demand(self) -> Demand:
        groups: dict[str, Any] = {}
        totals: Counter[str] = Counter()
        for key in self.fields:
            if key.startswith("resources"):
                amounts = {n: int(a) for n, a in (item.split(":") for item in self._items(key))}
                totals.update(amounts)
                if suffix := key.removeprefix("resources"):
                    groups[suffix] = {
                        "resources": amounts,
                        "traits": self._items(f"required{suffix}"),
                    }
        numbered = {"groups": groups, "isolate": self.fields.get("group_policy") == ["isolate"]}
        return Demand.of_resources(totals, self._items("required")).split(numbered)

    @property
    def relates_groups(self) -> bool:
        """Whether it says more of a numbered group's provider than a demand can."""
        return any(re.match(r"same_subtree|(member_of|in_tree).", key) for key in self.fields)

    def for_roots(self) -> dict[str, list[str]]:
        """Return what a host's own provider must be, beyond enabled, to serve: full or not."""
        names = {"member_of": "member_of", "in_tree": "in_tree", "root_required": "required"}
        fields = self.with_disabled_hosts().fields
        return {names[key]: values for key, values in fields.items() if key in names}

    def with_disabled_hosts(self) -> "Query":
        others = {key: values for key, values in self.fields.items() if key != "root_required"}
        traits = [name for name in self._items("root_required") if name != _DISABLED]
        return Query({**others, "root_required": [",".join(traits)]} if traits else others)

    def _items(self, key: str) -> list[str]:
        return [item for text in self.fields.get(key, ()) for item in text.split(",")]


def fits(candidate: Json, summaries: Mapping[str, Json]) -> bool:
    """Return whether the providers still have room for an allocation candidate."""
    return all(
        amount <= own["capacity"] - own["used"] for own, amount in drawn(candidate, summaries)
    )


def drawn(candidate: Json, summaries: Mapping[str, Json]) -> Iterator[tuple[Json, int]]:
    """Yield the summary of each inventory that a candidate takes from, and the amount."""
    for provider, allocation in candidate["allocations"].items():
        for name, amount in allocation["resources"].items():
            yield summaries[provider]["resources"][name], amount


def summary_of(summaries: Mapping[str, Json], host_of_root: Mapping[str, str]) -> Summary:
    """Return those hosts and their own providers. Placement's summaries overstate ``max_unit``."""
    hosts, children = [], []
    for uuid, summary in summaries.items():
        if host := host_of_root.get(summary["root_provider_uuid"]):
            traits = frozenset(summary["traits"])
            inventories = {
                name: Inventory(each["capacity"], each["capacity"], used=each["used"])
                for name, each in summary["resources"].items()
            }
            if uuid in host_of_root:
                hosts.append(Host(host, inventories, traits))
            else:
                children.append(Provider(uuid, (host,), inventories, traits))
    return Summary(0, hosts, children)


def free_by_root(summaries: Mapping[str, Json]) -> dict[str, dict[str, int]]:
    """Return what is left of each class on each tree of providers."""
    free: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for summary in summaries.values():
        for name, amounts in summary["resources"].items():
            free[summary["root_provider_uuid"]][name] += amounts["capacity"] - amounts["used"]
    return free
