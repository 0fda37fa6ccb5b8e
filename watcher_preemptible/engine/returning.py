"""Where shelved instances can come back: within the room that is not kept, and their groups."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand, Request
from watcher_preemptible.model.server_group import AFFINITY, ANTI_AFFINITY, ServerGroup

# How often the search for a group's hosts takes a member's place back, to try another.
_MOST_RETRIES = 50


@dataclass(frozen=True)
class Shelved:
    id: str
    name: str
    flavor: Flavor
    demand: Demand
    shelved_at: float
    project_id: str | None = None
    former_host: str | None = None
    zone: str | None = None
    """The zone that it is pinned to."""
    returning: bool = False
    """Whether it is being unshelved already, and holds no allocation yet."""
    former_host_only: bool = False
    """Whether to offer it no other host. That one is known to be in its cell."""
    group_id: str | None = None
    """The Nova server group with whose other members it comes back, if they go together."""
    left_behind: bool = False
    """Whether we have only just resumed others of that group."""
    other_hosts: frozenset[str] = frozenset()
    """For a member from outside the audit's scope, the hosts there to which it may return."""
    server_group: ServerGroup | None = None
    """Its Nova server group, if that has a strict policy. Its members share one object."""


class Placed(NamedTuple):
    hosts: dict[str, list[str]]
    """By id, each member's host, and then those to try if Nova refuses that one."""
    room: "Room"
    """What they leave."""


@dataclass(frozen=True)
class Room:
    """What is free, in an audit's scope and in the whole cloud. It never changes."""

    in_scope: Usage
    everywhere: Usage
    admission: Admission
    arrivals: Mapping[ServerGroup, Counter[str]] = field(default_factory=dict)
    """The hosts of each group's members that have been counted since the read."""

    def place(self, members: Sequence[Shelved]) -> Placed | None:
        """Return hosts for all of them at once, if the search finds any."""
        options = {each.id: self._with_room_for_all(each, members) for each in members}
        in_order = sorted(members, key=lambda each: (len(options[each.id]), -each.flavor.vcpus))
        if not (found := self._search(in_order, options[in_order[0].id])):
            return None
        chosen, room = found
        # No member falls back on a host whose room another needs.
        spare = {key: [h for h in hosts if h not in chosen] for key, hosts in options.items()}
        pairs = zip(in_order, chosen, strict=True)
        return Placed({each.id: [host, *spare[each.id]] for each, host in pairs}, room)

    def hosts_for(self, shelved: Shelved) -> list[str]:
        """Return the open hosts that have room for it, the best first."""
        usage = self.everywhere if shelved.other_hosts else self.in_scope
        names = (self.in_scope.hosts.keys() | shelved.other_hosts) - self.closed_to(shelved)
        if shelved.former_host_only:
            names &= {shelved.former_host}
        if group := shelved.server_group:
            names = self._allowed_by(group, names)
        in_zone = (
            n for n in names & usage.hosts.keys() if shelved.zone in (None, usage.hosts[n].zone)
        )
        fit = RequestFit(usage, Request(shelved.demand, hosts=frozenset(in_zone)))
        return sorted(
            fit.by_host(),
            key=lambda name: (name != shelved.former_host, name not in shelved.other_hosts, name),
        )

    def closed_to(self, shelved: Shelved) -> frozenset[str]:
        """Return the hosts on which it would eat a pool's headroom, or a reservation's room."""
        asked, flavor = shelved.demand.resources, shelved.flavor
        if (key := (flavor, frozenset(asked.items()))) not in self._closed:
            kept = self.admission.kept_from(self.everywhere, flavor, None, Newcomers(asked))
            self._closed[key] = frozenset(host for each in kept for host in each.hosts)
        return self._closed[key]

    def after(self, shelved: Shelved, host: str) -> "Room":
        """Return what is left once it is on one of its hosts."""
        in_scope, everywhere = self.in_scope.after(()), self.everywhere.after(())
        usage, other = (everywhere, in_scope) if shelved.other_hosts else (in_scope, everywhere)
        fit = RequestFit(usage, Request(shelved.demand, hosts=frozenset([host])))
        for provider, resource_class, amount in fit.place(host, usage):
            other.occupy(provider or host, resource_class, amount)
        arrivals = dict(self.arrivals)
        if group := shelved.server_group:
            arrivals[group] = arrivals.get(group, Counter()) + Counter([host])
        return replace(self, in_scope=in_scope, everywhere=everywhere, arrivals=arrivals)

    @cached_property
    def _closed(self) -> dict[Hashable, frozenset[str]]:
        return {}

    def _allowed_by(self, group: ServerGroup, hosts: set[str]) -> set[str]:
        members_on = Counter(group.members.values()) + self.arrivals.get(group, Counter())
        if group.policy == ANTI_AFFINITY:
            return {host for host in hosts if members_on[host] < group.max_per_host}
        return hosts & members_on.keys() if group.policy == AFFINITY and members_on else hosts

    def _with_room_for_all(self, shelved: Shelved, members: Sequence[Shelved]) -> list[str]:
        """Return its hosts. Under affinity, leave out those that are too small for the group."""
        hosts, group = self.hosts_for(shelved), shelved.server_group
        if not (group and group.policy == AFFINITY):
            return hosts
        usage = self.everywhere if shelved.other_hosts else self.in_scope
        asked = sum((Counter(each.demand.resources) for each in members), Counter[str]())
        return [
            host.name
            for host in map(usage.hosts.__getitem__, hosts)
            if all(
                usage.free_on(host, name) >= asked[name] for name in host.inventories.keys() & asked
            )
        ]

    def _search(
        self, members: Sequence[Shelved], first_hosts: Sequence[str]
    ) -> tuple[list[str], "Room"] | None:
        """Return a host for each, and the room that they leave. It goes depth first."""
        chosen: list[str] = []
        steps: list[tuple[Room, Iterator[str]]] = [(self, iter(first_hosts))]
        retries = _MOST_RETRIES if _order_matters(members) else 0
        while steps and retries >= 0:
            room, untried = steps[-1]
            del chosen[len(steps) - 1 :]
            if (host := next(untried, None)) is None:
                steps.pop()
                retries -= 1
                continue
            room = room.after(members[len(chosen)], host)
            chosen.append(host)
            if len(chosen) == len(members):
                return chosen, room
            steps.append((room, iter(room.hosts_for(members[len(chosen)]))))
        return None


def _order_matters(members: Sequence[Shelved]) -> bool:
    """Return whether one's host can be a mistake. Among equals, it is as good as any other."""
    group = members[0].server_group
    if (group and group.policy == AFFINITY) or any(each.former_host_only for each in members):
        return True
    needs = [(each.demand, each.zone, each.other_hosts) for each in members]
    return needs.count(needs[0]) < len(needs)
