"""An audit's scope, resolved against fresh aggregates, services and servers."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.text import bare_id, plain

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
    mistakes: Sequence[str] = ()
    """What was not understood, and is left out of the lists."""

    @classmethod
    def parse(cls, scope: Sequence[Any] | None) -> "Scope":
        """Read an audit's scope, or raise: what is not understood might have protected."""
        parsed = cls.salvage(scope)
        _raise_first(parsed.mistakes)
        return parsed

    @classmethod
    def salvage(cls, scope: Sequence[Any] | None) -> "Scope":
        """Read as much of a scope as can be understood."""
        included: dict[str, list[Entry]] = {}
        excluded: dict[str, list[Entry]] = {}
        mistakes: list[str] = []
        for kind, entries in _rules(scope or [], mistakes):
            if kind in _GROUPS:
                included.setdefault(kind, []).extend(entries)
            elif kind != "exclude":
                mistakes.append(f"has the unknown rule {kind}")
            else:
                for excluded_kind, entry in _exclusions(entries, mistakes):
                    excluded.setdefault(excluded_kind, []).append(entry)
        return cls(included, excluded, mistakes)

    @property
    def limits_hosts(self) -> bool:
        return bool(self.included) or not self.excluded.keys().isdisjoint(
            (*_GROUPS, "compute_nodes")
        )

    @property
    def excluded_projects(self) -> list[str]:
        return [str(entry["uuid"]).strip() for entry in self.excluded.get("projects", ())]

    def hosts(
        self, zones: Mapping[str, str], aggregates: Sequence[Entry], nodes: Mapping[str, str]
    ) -> set[str]:
        """Return the hosts in scope, given each host's zone and hypervisor name.

        Raises :class:`CloudUnreadable` if it names a place that does not exist.
        """
        _raise_first(self.mistakes)
        for groups in self.included, self.excluded:
            _raise_first(_unknown_groups(groups, zones, aggregates))
        _raise_first(
            f"excludes the host {name}, which does not exist"
            for name in self.unknown_hosts(zones, nodes)
        )
        return self.known_hosts(zones, aggregates, nodes)

    def known_hosts(
        self, zones: Mapping[str, str], aggregates: Sequence[Entry], nodes: Mapping[str, str]
    ) -> set[str]:
        """Return the hosts in scope, passing over the names that mean nothing."""
        hosts = _members(self.included, zones, aggregates) if self.included else set(zones)
        return hosts.intersection(zones) - self.excluded_hosts(zones, aggregates, nodes)

    def excluded_hosts(
        self, zones: Mapping[str, str], aggregates: Sequence[Entry], nodes: Mapping[str, str]
    ) -> set[str]:
        named = self._excluded_names
        return _members(self.excluded, zones, aggregates).union(
            host for host in zones if named and named & _spellings(host, nodes.get(host, host))
        )

    def unknown_hosts(self, zones: Mapping[str, str], nodes: Mapping[str, str]) -> list[str]:
        """Return the excluded hosts that are neither among the services nor the hypervisors."""
        named = self._excluded_names
        return sorted(named - _spellings(*zones, *nodes.values())) if named else []

    def count_within(self, hosts: Sequence[str | None], places: "Places") -> int:
        """Count those of some hosts that are in scope. One that is not known counts too."""
        if not (hosts and self.limits_hosts):
            return len(hosts)
        # By the services, which even those know who read only a few hosts.
        own = self.known_hosts(places.zones, places.aggregates, {})
        return sum(host is None or host in own for host in hosts)

    def check_projects(self, unknown: Collection[str]) -> None:
        """Raise :class:`CloudUnreadable` if it excludes one of those, which do not exist."""
        _raise_first(
            f"excludes the project {project}, which does not exist"
            for project in self.excluded_projects
            if project in unknown
        )

    def protection(
        self, server_id: str, project_id: str, metadata: Mapping[str, str], whose: str = "the scope"
    ) -> str | None:
        """Return why the scope excludes a server, if it does."""
        for kind, own, what in (
            ("instances", server_id, "it"),
            ("projects", project_id, "its project"),
        ):
            if any(bare_id(entry["uuid"]) == bare_id(own) for entry in self.excluded.get(kind, ())):
                return f"{whose} excludes {what}"
        for entry in self.excluded.get("instance_metadata", ()):
            for key, value in entry.items():
                if key in metadata and metadata[key].lower() == str(value).lower():
                    return f"{whose} excludes its metadata"
        return None

    @property
    def _excluded_names(self) -> set[str]:
        entries = self.excluded.get("compute_nodes", ())
        return {str(entry["name"]).strip().lower() for entry in entries}

    def __str__(self) -> str:
        def named(groups: Mapping[str, list[Entry]]) -> str:
            return ", ".join(
                f"{_NOUNS[kind]} {entry.get('name', entry.get('id'))}"
                for kind in _NOUNS
                for entry in groups.get(kind, ())
            )

        without = named(self.excluded)
        return (named(self.included) or "all hosts") + (f", without {without}" if without else "")


def _rules(rules: Any, mistakes: list[str]) -> Iterator[tuple[str, list[Entry]]]:
    for rule in _objects(rules, mistakes):
        for kind, entries in rule.items():
            if kind == "compute":
                yield from _rules(entries, mistakes)
            elif kind not in ("storage", "baremetal"):
                yield kind, _objects(entries, mistakes)


def _objects(value: Any, mistakes: list[str]) -> list[Entry]:
    items = value if isinstance(value, list | tuple) else [value]
    objects = [item for item in items if isinstance(item, dict)]
    if items is not value or len(objects) < len(items):
        mistakes.append(f"needs a list of objects in place of {value}")
    return list(objects)


def _exclusions(rules: list[Entry], mistakes: list[str]) -> Iterator[tuple[str, Entry]]:
    """Yield each entry that can be understood, with its kind."""
    for kind, entries in _rules(rules, mistakes):
        if kind not in _EXCLUSIONS:
            mistakes.append(f"cannot exclude {kind}")
            continue
        for entry in entries:
            by_id = kind in ("instances", "projects")
            if by_id and not re.fullmatch("[0-9a-f]{32,64}", bare_id(entry.get("uuid"))):
                mistakes.append(f"excludes {kind} by {entry}, which is no uuid")
            elif kind == "compute_nodes" and not entry.get("name"):
                mistakes.append("excludes a compute node without a name")
            else:
                yield kind, entry


def _members(
    groups: Mapping[str, list[Entry]], zones: Mapping[str, str], aggregates: Sequence[Entry]
) -> set[str]:
    hosts: set[str] = set()
    for entry in groups.get("host_aggregates", ()):
        hosts.update(host for each in _aggregates_of(entry, aggregates) for host in each["hosts"])
    for entry in groups.get("availability_zones", ()):
        hosts.update(host for host, zone in zones.items() if str(entry.get("name")) in ("*", zone))
    return hosts


def _unknown_groups(
    groups: Mapping[str, list[Entry]], zones: Mapping[str, str], aggregates: Sequence[Entry]
) -> Iterator[str]:
    for entry in groups.get("host_aggregates", ()):
        wanted = str(entry.get("id", entry.get("name")))
        if wanted != "*" and not _aggregates_of(entry, aggregates):
            yield f"names the aggregate {wanted}, which does not exist"
    for entry in groups.get("availability_zones", ()):
        known = {"*", *zones.values(), *(each["availability_zone"] for each in aggregates)}
        if (wanted := str(entry.get("name"))) not in known:
            yield f"names the zone {wanted}, which does not exist"


def _aggregates_of(entry: Entry, aggregates: Sequence[Entry]) -> list[Entry]:
    key = "id" if "id" in entry else "name"
    return [each for each in aggregates if str(entry.get(key)) in ("*", str(each[key]))]


def _spellings(*names: str) -> set[str]:
    return {form for name in names for form in (name.lower(), name.lower().split(".")[0])}


def _raise_first(mistakes: Iterable[str]) -> None:
    for mistake in mistakes:
        raise CloudUnreadable(f"the audit's scope {plain(mistake, 150)}")
