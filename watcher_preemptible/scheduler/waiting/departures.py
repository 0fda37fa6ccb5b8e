"""Finds the hosts on which servers have begun to make room since the census."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import OVERLAP_SECONDS
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.reserve import reserve
from watcher_preemptible.engine.selection.select import Method
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Host
from watcher_preemptible.model.request import Request
from watcher_preemptible.readers.placement import total_of
from watcher_preemptible.scheduler.waiting.request import Census
from watcher_preemptible.scheduler.waiting.waiter import Waiter


@dataclass(frozen=True)
class LiveCensus(Census):
    whereabouts: Callable[[float], Mapping[str, str | None]] = field(kw_only=True)
    """Returns the host of each server that has changed since then. One that leaves has none."""


class Departures:
    """Follows some of a census's hosts. Like the estimate, it only proposes."""

    def __init__(
        self,
        waiter: Waiter,
        census: Census,
        taken_at: float,
        hosts: Collection[str],
        estimate: Callable[[Sequence[Host], Sequence[Server]], Cloud],
    ) -> None:
        assert isinstance(census, LiveCensus)
        self._waiter, self._census, self._estimate = waiter, census, estimate
        self._read_at = taken_at
        self._hosts = {host.name: host for host in census.hosts if host.name in hosts}
        self._leaving = {server.id for server in census.servers if server.is_leaving}
        self._unsettled: set[str] = set()

    def with_room(self, request: Request, named: Collection[str]) -> set[str]:
        """Return the hosts, other than those named, that gain room which no rival is to have."""
        self._catch_up()
        self.settle(named)
        if not (names := sorted(self._unsettled)):
            return set()
        staying = [s for name in names for s in self._on[name] if s.id not in self._leaving]
        cloud = self._estimate([self._hosts[name] for name in names], staying)
        # Who has arrived shows only in Placement, which is asked about the promising hosts alone.
        hosts = self._waiter.clients.concurrently(self._as_allocated, self._gaining(cloud, request))
        return {host.name for host in self._gaining(replace(cloud, hosts=hosts), request)}

    def settle(self, hosts: Collection[str]) -> None:
        """Forget those hosts, until another server leaves them."""
        self._unsettled.difference_update(hosts)

    def _catch_up(self) -> None:
        now = self._waiter.clock.now()
        for key, host in self._census.whereabouts(self._read_at - OVERLAP_SECONDS).items():
            if not (former := self._host_of.get(key)):
                continue
            if host == former:  # Its shelve may have failed.
                self._leaving.discard(key)
            elif key not in self._leaving:
                self._leaving.add(key)
                self._unsettled.add(former)
        self._read_at = now

    def _gaining(self, cloud: Cloud, request: Request) -> list[Host]:
        """A host whose room is a rival's stays unsettled, since that one may go elsewhere."""
        usage = Usage(cloud, count_silent=True)
        self.settle({host.name for host in cloud.hosts} - {*RequestFit(usage, request).by_host()})
        rivals = [r.request() for r in self._waiter.others() if r.planned_hosts and r.resources]
        _, usage = reserve(rivals, [], usage, Method("preference", Budget()))
        with_room = RequestFit(usage, request).by_host()
        return [host for host in cloud.hosts if host.name in with_room]

    def _as_allocated(self, host: Host) -> Host:
        held = self._waiter.clients.placement.allocations_on(self._census.provider_ids[host.name])
        used = total_of({key: each for key, each in held.items() if key not in self._leaving})
        inventories = {
            name: replace(each, used=max(each.used, used.get(name, 0)))
            for name, each in host.inventories.items()
        }
        return replace(host, inventories=inventories)

    @cached_property
    def _on(self) -> Mapping[str | None, list[Server]]:
        found = defaultdict(list)
        for server in self._census.servers:
            found[server.host].append(server)
        return found

    @cached_property
    def _host_of(self) -> dict[str, str]:
        return {server.id: name for name in self._hosts for server in self._on[name]}
