"""The room to which servers can be moved."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

import numpy as np

from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model import server_group
from watcher_preemptible.model.cloud import OWN_HOST, Allocation, Cloud, Host, Instance
from watcher_preemptible.model.request import Traits, flavor_traits

Route = tuple[Instance, str]
"""A server and its destination."""

# A host's penalty starts with how often the server fits there. Each of these outweighs the last.
_MOST_TIMES = 2**20
_OTHER_ZONE = 2**21
_SPLITS_ITS_GROUP = 2**22
_EACH_MEMBER = 2**23


class Destinations:
    """Offers only room that is free both now and ``in_the_end``, so no move waits for another.

    With ``routes``, each server has only its own destination.
    """

    def __init__(
        self,
        cloud: Cloud,
        in_the_end: Usage,
        movers: Sequence[Instance],
        closed: Collection[str] = (),
        routes: Mapping[str, str] | None = None,
    ) -> None:
        self._cloud, self._routes, self._in_the_end = cloud, routes, in_the_end
        self._now = now = Usage(cloud)
        self._all = {host.name: host for host in cloud.hosts}
        self._providers = {provider.name: provider for provider in cloud.providers}
        self._hosts = [host for host in now.hosts.values() if host.name not in closed]
        self._rows = {host.name: row for row, host in enumerate(self._hosts)}
        allocations = {each.allocation for each in movers}
        self._classes = sorted({name for held in allocations for at, name, _ in held if not at})
        self._vectors = {held: self._vector(held) for held in allocations}
        self._free_now, self._free_later = self._free_in(now), self._free_in(in_the_end)
        self._free = np.minimum(self._free_now, self._free_later)
        self._free_at_first = self._free_now.copy()
        for name, amounts in cloud.reserved.items():
            self.keep(name, amounts)
        self._pools = Counter[tuple[str, str]]()
        self._able: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}
        #: For each server group, its members on each host, with those that are to arrive.
        self._members = {group: Counter(group.members.values()) for group in cloud.server_groups}
        #: How many of each group's movers are on each source, and have no destination yet.
        self._unplaced = Counter((cloud.group_of(each), each.host) for each in movers)
        #: The work of one search.
        self.work = 25 + len(self._hosts) // 25

    def kind(self, instance: Instance) -> Hashable:
        """Gives equal values for servers of one host that could go to the same places."""
        return self._needs(instance), self._cloud.group_of(instance)

    def any_room(self) -> bool:
        """Whether any of the movers would fit anywhere, by its amounts alone."""
        return any((self._free[:, c] >= n).all(axis=1).any() for c, n in self._vectors.values())

    def policy_of(self, instance: Instance) -> str | None:
        """Return the policy of its server group."""
        group = self._cloud.group_of(instance)
        return group.policy if group else None

    def count(self, instance: Instance) -> int:
        """Return how many hosts have room for it."""
        return len(self._with_room(instance)[0])

    def find(self, instance: Instance) -> str | None:
        return next(self.ranked(instance), None)

    def ranked(self, instance: Instance, strictly_apart: bool = False) -> Iterator[str]:
        """Yield the hosts that could take it, the best first.

        Its soft group counts first, and then its own zone. The tightest fit decides the rest, since
        that leaves the large gaps whole. ``strictly_apart`` makes soft anti-affinity a rule.
        """
        rows, penalties = self._with_room(instance, strictly_apart)
        if len(rows) and self._pools_allow(instance):
            for position in _lowest_first(penalties):
                yield self._hosts[int(rows[position])].name

    def claims(self, instance: Instance, host: str) -> dict[object, tuple[int, int]]:
        """Return each thing that it would take of a host: how much, and how much is left."""
        row, (columns, amounts) = self._rows[host], self._vectors[instance.allocation]
        claims: dict[object, tuple[int, int]] = {
            self._classes[column]: (int(amount), int(self._free[row, column]))
            for column, amount in zip(columns, amounts, strict=True)
        }
        if (group := self._cloud.group_of(instance)) and group.policy == server_group.ANTI_AFFINITY:
            claims[group] = 1, group.max_per_host - self._members[group][host]
        return claims

    def take(self, instance: Instance, host: str) -> None:
        """Keep room for it there."""
        self._change(instance, host, 1)

    def give_back(self, instance: Instance, host: str) -> None:
        self._change(instance, host, -1)

    def keep(self, host: str, amounts: Mapping[str, int]) -> None:
        """Keep that much more of a host's room in the end, or less if it is negative."""
        if (row := self._rows.get(host)) is not None:
            self._free_later[row] -= [amounts.get(name, 0) for name in self._classes]
            self._free[row] = np.minimum(self._free_now[row], self._free_later[row])

    def _change(self, instance: Instance, host: str, sign: int) -> None:
        row, (columns, amounts) = self._rows[host], self._vectors[instance.allocation]
        for free in (self._free, self._free_now, self._free_later):
            free[row, columns] -= sign * amounts
        # Nova holds its share of a pool twice while it moves.
        for provider, name, amount in self._held_in_pools(instance):
            self._pools[provider, name] += sign * amount
        if group := self._cloud.group_of(instance):
            self._members[group][host] += sign
            self._unplaced[group, instance.host] -= sign

    def _with_room(
        self, instance: Instance, strictly_apart: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the hosts that have room for it, and each one's penalty."""
        rows, penalties = self._able_rows(instance)
        columns, amounts = self._vectors[instance.allocation]
        times = (self._free[rows][:, columns] / amounts).min(axis=1, initial=_MOST_TIMES)
        allowed = (times >= 1) & (rows != self._rows.get(str(instance.host), -1))
        if group := self._cloud.group_of(instance):
            members = self._members_by_row(group)[rows]
            if group.policy == server_group.ANTI_AFFINITY:
                allowed &= members < group.max_per_host
            elif group.policy == server_group.AFFINITY:
                allowed &= members > 0
            elif group.policy == server_group.SOFT_ANTI_AFFINITY:
                allowed &= (members == 0) | (not strictly_apart)
                penalties = penalties + _EACH_MEMBER * members
            else:
                too_small = times < self._unplaced[group, instance.host]
                penalties = penalties + _SPLITS_ITS_GROUP * too_small - _EACH_MEMBER * members
        return rows[allowed], (times + penalties)[allowed]

    def _members_by_row(self, group: server_group.ServerGroup) -> np.ndarray:
        counts = np.zeros(len(self._hosts))
        for host, count in self._members[group].items():
            if host in self._rows:
                counts[self._rows[host]] = count
        return counts

    def _vector(self, allocation: Allocation) -> tuple[np.ndarray, np.ndarray]:
        own = sorted((self._classes.index(name), n) for at, name, n in allocation if at == OWN_HOST)
        return np.array([c for c, _ in own], dtype=int), np.array([n for _, n in own], dtype=float)

    def _free_in(self, usage: Usage) -> np.ndarray:
        free = [
            usage.free_on(host, name) if name in host.inventories else 0
            for host in self._hosts
            for name in self._classes
        ]
        return np.array(free, dtype=float).reshape(len(self._hosts), len(self._classes))

    def _held_in_pools(self, instance: Instance) -> list[tuple[str, str, int]]:
        """Return what it holds on shared providers.

        An evacuated server also holds its dead host, but needs nothing of the kind elsewhere.
        """
        return [held for held in instance.allocation if held[0] in self._providers]

    def _pools_allow(self, instance: Instance) -> bool:
        return all(
            usage.free_on(usage.providers[provider], name) - self._pools[provider, name] >= amount
            for provider, name, amount in self._held_in_pools(instance)
            for usage in (self._now, self._in_the_end)
        )

    def _needs(self, instance: Instance) -> Hashable:
        mobility = self._cloud.mobility_of(instance)
        route = self._routes and self._routes.get(instance.id)
        return instance.allocation, instance.flavor, mobility.zone, mobility.refused_by, route

    def _able_rows(self, instance: Instance) -> tuple[np.ndarray, np.ndarray]:
        """Return the hosts that could take it if they had room, and a penalty for other zones."""
        source = self._all[str(instance.host)]
        if (key := (self._needs(instance), self._realm(source), source.zone)) not in self._able:
            mobility = self._cloud.mobility_of(instance)
            traits = Traits.parse(flavor_traits(instance.flavor))
            pools = {provider for provider, _name, _amount in self._held_in_pools(instance)}
            columns, amounts = self._vectors[instance.allocation]
            roomy = np.flatnonzero((self._free_at_first[:, columns] >= amounts).all(axis=1))
            rows = [
                row
                for row in roomy.tolist()
                if self._realm(host := self._hosts[row]) == self._realm(source)
                and mobility.zone in (None, host.zone)
                and host.name not in mobility.refused_by
                and (self._routes is None or self._routes.get(instance.id) == host.name)
                and traits.allow(host.traits)
                and self._offers(host, instance.allocation, pools)
            ]
            abroad = [_OTHER_ZONE * (self._hosts[row].zone != source.zone) for row in rows]
            self._able[key] = np.array(rows, dtype=int), np.array(abroad, dtype=float)
        return self._able[key]

    def _offers(self, host: Host, allocation: Allocation, pools: set[str]) -> bool:
        """Return whether a host uses those pools, and hands out such amounts in one piece."""
        if pools and not pools <= {each.name for each in self._now.providers_of.get(host.name, ())}:
            return False
        return all(host.inventories[name].max_unit >= n for at, name, n in allocation if not at)

    def _realm(self, host: Host) -> Hashable:
        """Servers move only within one cell and one policy, so that none loses a protection."""
        return self._cloud.policy_on(host.name), host.move_group


def _lowest_first(penalties: np.ndarray) -> Iterator[int]:
    """Yield their positions. Mostly the first will do, so the others are sorted only on demand."""
    yield int(np.argmin(penalties))
    yield from np.argsort(penalties, kind="stable")[1:].tolist()
