"""Nova's query for allocation candidates, taken apart."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qs

from watcher_preemptible.clients import Json
from watcher_preemptible.scheduler.errors import Unanswered

_DISABLED = "!COMPUTE_STATUS_DISABLED"


@dataclass(frozen=True)
class Query:
    fields: Mapping[str, list[str]]

    @classmethod
    def parse(cls, text: str) -> "Query":
        return cls({key: values for key, values in parse_qs(text).items() if key != "limit"})

    def resources(self) -> dict[str, int]:
        """Return the amount of each class, summed over the request groups."""
        asked = [item.split(":") for item in self._items("resources")]
        totals: Counter[str] = Counter()
        for name, amount in asked:
            totals[name] += int(amount)
        if len(totals) < len(asked) and self.fields.get("group_policy") == ["isolate"]:
            raise Unanswered("Preemption cannot make room for one class on isolated providers.")
        return dict(totals)

    def traits(self) -> list[str]:
        return sorted(set(self._items("required")))

    @property
    def has_several_groups(self) -> bool:
        """Whether it matters which provider serves which group, beyond their traits."""
        return sum(key.startswith("resources") and key != "resources" for key in self.fields) > 1

    def for_roots(self) -> dict[str, list[str]]:
        """Return the query for the hosts' own providers that could serve, full or not."""
        names = {"member_of": "member_of", "in_tree": "in_tree", "root_required": "required"}
        return {names[key]: values for key, values in self.fields.items() if key in names}

    def with_disabled_hosts(self) -> "Query":
        others = {key: values for key, values in self.fields.items() if key != "root_required"}
        traits = [name for name in self._items("root_required") if name != _DISABLED]
        return Query({**others, "root_required": [",".join(traits)]} if traits else others)

    def _items(self, prefix: str) -> list[str]:
        lists = [text for key in self.fields if key.startswith(prefix) for text in self.fields[key]]
        return [item for text in lists for item in text.split(",")]


def free_by_root(summaries: Mapping[str, Json]) -> dict[str, dict[str, int]]:
    """Return what is left of each class on each tree of providers."""
    free: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for summary in summaries.values():
        for name, amounts in summary["resources"].items():
            free[summary["root_provider_uuid"]][name] += amounts["capacity"] - amounts["used"]
    return free
