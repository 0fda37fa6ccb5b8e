"""An audit's scope, resolved against fresh aggregates, services and servers."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.text import plain

Entry = Mapping[str, Any]

_GROUPS = ("host_aggregates", "availability_zones")
_NOUNS = {"host_aggregates": "aggregate", "availability_zones": "zone", "compute_nodes": "host"}
_EXCLUSIONS = (*_GROUPS, "compute_nodes", "instances", "projects", "instance_metadata")


class Places(NamedTuple):
    """What a scope is resolved against."""

    zones: Mapping[str, str]
    aggregates: Sequence[Entry]
    nodes: Mapping[str, str]
    """The hypervisor's name of each host that counts."""


@dataclass(frozen=True)
class Scope:
    """Lists of entries by kind, as Watcher's templates spell them. Empty means everything."""

    included: Mapping[str, list[Entry]] = field(default_factory=dict)
    excluded: Mapping[str, list[Entry]] = field(default_factory=dict)

    @classmethod
    def parse(cls, scope: Sequence[Any] | None) -> "Scope":
        """Read an audit's scope. Whatever is not understood might have protected something."""
        included: dict[str, list[Entry]] = {}
        excluded: dict[str, list[Entry]] = {}
        for kind, entries in _rules(scope or []):
            if kind in _GROUPS:
                included.setdefault(kind, []).extend(entries)
            elif kind == "exclude":
                for excluded_kind, some in _rules(entries):
                    if excluded_kind not in _EXCLUSIONS:
                        raise _fault(f"cannot exclude {excluded_kind}")
                    excluded.setdefault(excluded_kind, []).extend(some)
            else:
                raise _fault(f"has the unknown rule {kind}")
        for kind in ("instances", "projects"):
            for entry in excluded.get(kind, ()):
                if not re.fullmatch("[0-9a-f]{32,64}", _bare(entry.get("uuid"))):
                    raise _fault(f"excludes {kind} by {entry}, which is no uuid")
        if not all(entry.get("name") for entry in excluded.get("compute_nodes", ())):
            raise _fault("excludes a compute node without a name")
        return cls(included, excluded)

    @property
    def limits_hosts(self) -> bool:
        return bool(self.included) or not self.excluded.keys().isdisjoint(
            (*_GROUPS, "compute_nodes")
        )

    def hosts(
        self, zones: Mapping[str, str], aggregates: Sequence[Entry], nodes: Mapping[str, str]
    ) -> set[str]:
        """Return the hosts in scope, given each host's zone and hypervisor name."""
        hosts = _members(self.included, zones, aggregates) if self.included else set(zones)
        return hosts.intersection(zones) - self.excluded_hosts(zones, aggregates, nodes)

    def excluded_hosts(
        self, zones: Mapping[str, str], aggregates: Sequence[Entry], nodes: Mapping[str, str]
    ) -> set[str]:
        named = {
            str(entry["name"]).strip().lower() for entry in self.excluded.get("compute_nodes", ())
        }
        return _members(self.excluded, zones, aggregates).union(
            host for host in zones if named and named & _spellings(host, nodes.get(host, host))
        )

    def protection(
        self, server_id: str, project_id: str, metadata: Mapping[str, str], whose: str = "the scope"
    ) -> str | None:
        """Return why the scope excludes a server, if it does."""
        for kind, own, what in (
            ("instances", server_id, "it"),
            ("projects", project_id, "its project"),
        ):
            if any(_bare(entry["uuid"]) == _bare(own) for entry in self.excluded.get(kind, ())):
                return f"{whose} excludes {what}"
        for entry in self.excluded.get("instance_metadata", ()):
            for key, value in entry.items():
                if key in metadata and metadata[key].lower() == str(value).lower():
                    return f"{whose} excludes its metadata"
        return None

    def __str__(self) -> str:
        def named(groups: Mapping[str, list[Entry]]) -> str:
            return ", ".join(
                f"{_NOUNS[kind]} {entry.get('name', entry.get('id'))}"
                for kind in _NOUNS
                for entry in groups.get(kind, ())
            )

        without = named(self.excluded)
        return (named(self.included) or "all hosts") + (f", without {without}" if without else "")


def _rules(rules: Any) -> Iterator[tuple[str, list[Entry]]]:
    for rule in _objects(rules):
        for kind, entries in rule.items():
            if kind == "compute":
                yield from _rules(entries)
            elif kind not in ("storage", "baremetal"):
                yield kind, _objects(entries)


def _objects(value: Any) -> list[Entry]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, dict) for item in value):
        raise _fault(f"needs a list of objects in place of {value}")
    return list(value)


def _members(
    groups: Mapping[str, list[Entry]], zones: Mapping[str, str], aggregates: Sequence[Entry]
) -> set[str]:
    hosts: set[str] = set()
    for entry in groups.get("host_aggregates", ()):
        key = "id" if "id" in entry else "name"
        wanted = str(entry.get(key))
        found = [each for each in aggregates if wanted in ("*", str(each[key]))]
        if not found and wanted != "*":
            raise _fault(f"names the aggregate {wanted}, which does not exist")
        hosts.update(host for aggregate in found for host in aggregate["hosts"])
    known: Collection[str] = {
        "*",
        *zones.values(),
        *(each["availability_zone"] for each in aggregates),
    }
    for entry in groups.get("availability_zones", ()):
        if (wanted := str(entry.get("name"))) not in known:
            raise _fault(f"names the zone {wanted}, which does not exist")
        hosts.update(host for host, zone in zones.items() if wanted in ("*", zone))
    return hosts


def _spellings(*names: str) -> set[str]:
    return {form for name in names for form in (name.lower(), name.lower().split(".")[0])}


def _bare(uuid: object) -> str:
    return str(uuid).strip().lower().replace("-", "")


def _fault(problem: str) -> CloudUnreadable:
    return CloudUnreadable(f"the audit's scope {plain(problem, 150)}")
