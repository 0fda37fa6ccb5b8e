"""The room to which servers can be moved."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import OWN_HOST, Allocation, Cloud, Host, Instance
from watcher_preemptible.model.request import Traits, flavor_traits


class Destinations:
    """Offers only room that is free both now and ``in_the_end``, so no move waits for another.

    With ``routes``, each server has only its own destination.
    """

    def __init__(
        self,
        cloud: Cloud,
        in_the_end: Usage,
        movers: Sequence[Instance],
        closed: Collection[str],
        routes: Mapping[str, str] | None = None,
    ) -> None:
        self._cloud, self._routes, self._in_the_end = cloud, routes, in_the_end
        self._now = now = Usage(cloud)
        self._all = {host.name: host for host in cloud.hosts}
        self._hosts = [host for host in now.hosts.values() if host.name not in closed]
        self._rows = {host.name: row for row, host in enumerate(self._hosts)}
        allocations = {each.allocation for each in movers}
        self._classes = sorted({name for held in allocations for at, name, _ in held if not at})
        self._vectors = {held: self._vector(held) for held in allocations}
        self._free_now, self._free_later = self._free_in(now), self._free_in(in_the_end)
        self._free = np.minimum(self._free_now, self._free_later)
        self._free_at_first = self._free_now.copy()
        self._pools = Counter[tuple[str, str]]()
        self._able: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}
        #: The work of one search.
        self.work = 25 + len(self._hosts) // 25

    def kind(self, instance: Instance) -> Hashable:
        """Gives equal values for servers of one host that could go to the same places."""
        mobility = self._cloud.mobility_of(instance)
        route = self._routes and self._routes.get(instance.id)
        return instance.allocation, instance.flavor, mobility.zone, mobility.refused_by, route

    def any_room(self) -> bool:
        """Whether any of the movers would fit anywhere, by its amounts alone."""
        return any((self._free[:, c] >= n).all(axis=1).any() for c, n in self._vectors.values())

    def find(self, instance: Instance) -> str | None:
        """Return the tightest fit, which leaves the large gaps whole. Its own zone comes first."""
        rows, times, abroad = self._with_room(instance)
        if not (len(rows) and self._pools_allow(instance.allocation)):
            return None
        return self._hosts[int(rows[np.argmin(times + abroad)])].name

    def take(self, instance: Instance, host: str, times: int = 1) -> None:
        """Keep room for it there. With ``times`` of -1, give that back."""
        row, (columns, amounts) = self._rows[host], self._vectors[instance.allocation]
        for free in (self._free, self._free_now, self._free_later):
            free[row, columns] -= times * amounts
        for provider, name, amount in instance.allocation:
            if provider:  # Nova holds its share of a pool twice while it moves.
                self._pools[provider, name] += times * amount

    def keep(self, host: str, amounts: Mapping[str, int]) -> None:
        """Keep that much more of a host's room in the end, or less if it is negative."""
        if (row := self._rows.get(host)) is not None:
            self._free_later[row] -= [amounts.get(name, 0) for name in self._classes]
            self._free[row] = np.minimum(self._free_now[row], self._free_later[row])

    def _with_room(self, instance: Instance) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the hosts' rows, how often it fits on each, and their penalties."""
        (rows, abroad), (columns, amounts) = (
            self._able_rows(instance),
            self._vectors[instance.allocation],
        )
        times = (self._free[rows][:, columns] / amounts).min(axis=1, initial=2**30)
        fits = (times >= 1) & (rows != self._rows.get(str(instance.host), -1))
        return rows[fits], times[fits], abroad[fits]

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

    def _pools_allow(self, allocation: Allocation) -> bool:
        return all(
            usage.free_on(usage.providers[provider], name) - self._pools[provider, name] >= amount
            for provider, name, amount in allocation
            if provider
            for usage in (self._now, self._in_the_end)
        )

    def _able_rows(self, instance: Instance) -> tuple[np.ndarray, np.ndarray]:
        """Return the hosts that could take it if they had room, and a penalty for other zones."""
        source = self._all[str(instance.host)]
        if (key := (self.kind(instance), self._realm(source), source.zone)) not in self._able:
            mobility = self._cloud.mobility_of(instance)
            traits = Traits.parse(flavor_traits(instance.flavor))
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
                and all(self._offers(host, *held) for held in instance.allocation)
            ]
            abroad = [2**40 * (self._hosts[row].zone != source.zone) for row in rows]
            self._able[key] = np.array(rows, dtype=int), np.array(abroad, dtype=float)
        return self._able[key]

    def _offers(self, host: Host, provider: str, name: str, amount: int) -> bool:
        if provider:
            return any(each.name == provider for each in self._now.providers_of.get(host.name, ()))
        return host.inventories[name].max_unit >= amount

    def _realm(self, host: Host) -> Hashable:
        """Servers move only within one cell and one policy, so that none loses a protection."""
        return self._cloud.policy_on(host.name), host.move_group
