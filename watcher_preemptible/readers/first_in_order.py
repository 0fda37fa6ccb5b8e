"""A cycle's first read when it is short: only the spot servers that would go first.

A full read lists every server in detail, and every allocation. But a cycle that goes by age walks
the candidates in an order that Nova can sort by, and stops when it has enough. So the start of
that order gives the same victims, with the servers that their owners may have ranked below them.
Where it does not do, the caller reads everything.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.targets.usage import Amount
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Summary
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.rank import rank_in
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader

# With fewer hosts, a full read takes moments, and later cycles gain from it.
FEW_HOSTS = 50
# Some of those that are read will turn out to be protected.
_SPARE = 1.25
_FIRST_PAGE = 16
# Beyond these shares of all servers, a full read is the better buy. A stray costs a call.
_MOST_LISTED, _MOST_STRAYS = 1 / 4, 1 / 50


class _Place(NamedTuple):
    """A server's place in the order of victims."""

    level: int
    age: float


@dataclass
class _Line:
    """The servers of one spot flavor, as far as they have been read."""

    flavor: Flavor
    count: int
    read: list[Server] = field(default_factory=list)


def read_first_in_order(
    reader: LiveReader, scope: Scope, parameters: Parameters, summary: Summary, all_hosts: int
) -> Cloud | None:
    """Return a cloud with enough candidates for the same decision as on the whole, if it can."""
    is_by_age = (
        parameters.victim_selection == "preference" and parameters.preference[0].key == "age"
    )
    # A small scope's hosts are listed one by one, which costs less than any list of all servers.
    pays = len(summary.hosts) > max(FEW_HOSTS, all_hosts / 2)
    if not (is_by_age and pays) or any(host.silent for host in summary.hosts):
        return None
    if not reader.is_first_read() or not (
        first := _Search(reader.clients, parameters).run(summary)
    ):
        return None
    ids = {server.id for server in first}
    cloud = reader.read(scope, parameters, victims=ids, just_read=first)
    decision = decide(cloud, parameters)
    is_limited = decision.passed_over.get(Reason.OVER_THE_CAP)
    # A server on its project's own host comes after all others, which Nova cannot sort by.
    victims = [each.instance for each in decision.victims]
    are_first = all(each.id in ids and not each.on_own_host for each in victims)
    return cloud if decision.satisfied and are_first and not is_limited else None


class _Search:
    def __init__(self, clients: Clients, parameters: Parameters) -> None:
        self._clients, self._nova, self._parameters = clients, clients.nova, parameters
        self._oldest_first = parameters.preference[0].descending
        self._flavors = clients.nova.flavors()
        #: The names of flavors by which Nova does not find all of their servers.
        self._replaced: set[str] = set()

    def run(self, summary: Summary) -> list[Server]:
        """Return a start of the order that should cover the shortfall, or nothing."""
        names = self._nova.flavor_names(summary.taken_at)
        lines, strays = self._lines(names)
        if len(strays) > _MOST_STRAYS * len(names):
            return []
        self._replaced = {names[key] for key in strays}
        others = [s for s in self._clients.concurrently(self._nova.server, strays) if s]
        others = [each for each in others if each.flavor.preemptible]
        soft_deleted = self._nova.servers(status=SOFT_DELETED)  # These go before any other.

        empty = Cloud(summary.taken_at, summary.hosts, providers=summary.providers)
        missing = {s.resource_class: s.shortfall for s in decide(empty, self._parameters).headroom}
        hosts = {host.name for host in summary.hosts if host.counts}
        while sum(len(line.read) for line in lines) <= _MOST_LISTED * len(names):
            # No server that is still unread comes before this line's last.
            behind = min(filter(_has_more, lines), key=self._read_up_to, default=None)
            end = self._read_up_to(behind) if behind else _Place(2**63, 0)
            read = (*others, *(server for line in lines for server in line.read))
            first = [each for each in read if each.host in hosts and self._place(each) < end]
            if enough := self._enough(sorted(first, key=self._place), missing, summary.taken_at):
                return self._with_peers([*soft_deleted, *enough])
            if not (behind and self._read_on(behind)):
                break
        return []

    def _with_peers(self, first: list[Server]) -> list[Server]:
        """Add the servers that a rank may put in their place. Return none if any is in a group."""
        flavors = {each.flavor for each in first}
        if any(each.with_changes_of(self._flavors.get(each.name)).terms.group for each in flavors):
            return []

        # Nova cannot search by metadata, so it has to list all of an owner's with that flavor.
        def peers_of(kind: tuple[str, str]) -> list[Server]:
            project_id, name = kind
            current = self._flavors.get(name)
            by_flavor = (
                {"flavor": str(current.id)} if current and name not in self._replaced else {}
            )
            listed = self._nova.servers(project_id=project_id, **by_flavor)
            return [each for each in listed if each.flavor.name == name]

        ids, peers = {each.id for each in first}, list[Server]()
        kinds = sorted({(each.project_id, each.flavor.name) for each in first})
        for listed in self._clients.concurrently(peers_of, kinds):
            if any(rank_in(each.metadata) for each in listed):
                peers += [each for each in listed if each.id not in ids]
        return [*first, *peers]

    def _lines(self, names: Mapping[str, str]) -> tuple[list[_Line], Collection[str]]:
        """Return a line for each spot flavor in use, and the servers that no line would show.

        Nova finds servers only by a flavor that still exists, and not by one of the same name.
        """
        known = (self._flavors.get(name) for name in set(names.values()))
        spot = [flavor for flavor in known if flavor and flavor.preemptible]
        ids = self._clients.concurrently(self._nova.server_ids_of, spot)
        # A flavor that is no spot flavor today protects its servers, whatever it was.
        on_demand = {name for name, flavor in self._flavors.items() if not flavor.preemptible}
        strays = {key for key, name in names.items() if name not in on_demand}.difference(*ids)
        return [_Line(flavor, len(own)) for flavor, own in zip(spot, ids, strict=True)], strays

    def _read_on(self, line: _Line) -> bool:
        """Return whether there were more. Nova's pages have a limit, and servers can go."""
        # From its start again, since a marker may have been deleted. Doubling keeps that cheap.
        count = len(line.read)
        wanted = max(_FIRST_PAGE, 2 * count)
        line.read = self._nova.first_servers_of(line.flavor, wanted, self._oldest_first)
        return len(line.read) > count

    def _place(self, server: Server) -> _Place:
        level = server.flavor.with_changes_of(self._flavors.get(server.flavor.name)).terms.priority
        return _Place(level, server.created if self._oldest_first else -server.created)

    def _read_up_to(self, line: _Line) -> _Place:
        """A server's own level is at least its flavor's of today."""
        age = self._place(line.read[-1]).age if line.read else -math.inf
        return _Place(line.flavor.terms.priority, age)

    def _enough(
        self, first: list[Server], missing: Mapping[str, Amount], now: float
    ) -> list[Server]:
        """Return as many as should free what is missing, with those of the same place, or none."""
        freed = Counter[str]()
        for server in first:
            if now - server.created >= self._parameters.min_age_for(server.flavor):
                freed.update(flavor_resources(server.flavor))
            if all(freed[name] >= _SPARE * amount for name, amount in missing.items()):
                return [each for each in first if self._place(each) <= self._place(server)]
        return []


def _has_more(line: _Line) -> bool:
    return len(line.read) < line.count
