"""Replaces the names and ids in a snapshot, and keeps every decision the same."""

import re
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

# The extra specs that a decision reads. The rest can name customers and hardware.
_READ = re.compile(
    r"lifecycle:(preempt[ai]ble|preempt_(policy|notice|priority)|(min|max)_age)$"
    r"|quota:cpu_(quota|period)$|hw:(cpu_(policy|thread_policy|\w+_mask)|emulator_threads_policy)$"
    r"|(resources|trait)[\w-]*:"
)


class _Aliases(dict[str | None, str | None]):
    """Numbers names in sorted order, since ties are broken by name and id."""

    def __init__(self, prefix: str, names: Iterable[str | None]) -> None:
        ordered = sorted({name for name in names if name is not None})
        width = len(str(len(ordered)))
        super().__init__({name: f"{prefix}{n:0{width}}" for n, name in enumerate(ordered, 1)})

    def __missing__(self, name: str | None) -> None:
        return None

    def all(self, names: Iterable[str]) -> list[str]:
        return [alias for name in names if (alias := self[name])]


def anonymized(snapshot: Json) -> Json:
    """Return a copy of what ``snapshot_of`` made. Resource classes and standard traits stay."""
    hosts, instances, flavors = snapshot["hosts"], snapshot["instances"], snapshot["flavors"]
    places = _Aliases("host-", (host["name"] for host in hosts))
    places.update(_Aliases("provider-", (each["name"] for each in snapshot["providers"])))
    zones = _Aliases("zone-", (host["zone"] for host in hosts))
    aggregates = _Aliases("aggregate-", (name for host in hosts for name in host["aggregates"]))
    ids = _Aliases("server-", (instance["id"] for instance in instances))
    projects = _Aliases("project-", (instance["project_id"] for instance in instances))
    flavor_keys = _Aliases("flavor-", flavors)
    seen_traits: dict[str, str] = {}

    def without_custom(trait: str) -> str:
        def alias(match: re.Match[str]) -> str:
            return seen_traits.setdefault(match[0], f"CUSTOM_TRAIT_{len(seen_traits) + 1}")

        return re.sub(r"CUSTOM_\w+", alias, trait)

    def placed(each: Json) -> Json:
        changed = {"traits": list(map(without_custom, each["traits"]))}
        changed.update(
            {key: places.all(each[key]) for key in ("hosts", "planned_hosts") if key in each}
        )
        return {**each, **changed, **({"name": places[each["name"]]} if "name" in each else {})}

    def flavor(key: str, fields: Json) -> Json:
        specs = {
            without_custom(name) if name.startswith("trait") else name: value
            for name, value in fields["extra_specs"].items()
            if _READ.match(name)
        }
        return {**fields, "name": flavor_keys[key], "id": None, "extra_specs": specs}

    def instance(fields: Json) -> Json:
        return {
            **fields,
            "id": ids[fields["id"]],
            "name": ids[fields["id"]],
            "project_id": projects[fields["project_id"]],
            "host": places[fields["host"]],
            "flavor": flavor_keys[fields["flavor"]],
            "allocations": {places[name]: held for name, held in fields["allocations"].items()},
        }

    return {
        **snapshot,
        "flavors": {flavor_keys[key]: flavor(key, fields) for key, fields in flavors.items()},
        "hosts": [
            {
                **placed(host),
                "zone": zones[host["zone"]],
                "aggregates": aggregates.all(host["aggregates"]),
            }
            for host in hosts
        ],
        "providers": list(map(placed, snapshot["providers"])),
        "instances": list(map(instance, instances)),
        "other_allocations": {
            places[name]: held for name, held in snapshot["other_allocations"].items()
        },
        "waiting": list(map(placed, snapshot["waiting"])),
    }
