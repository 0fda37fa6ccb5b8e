"""What a wait is handed: the request, the ways to ask Nova about it, and the operator's limits."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import Host
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand
from watcher_preemptible.scheduler.waiting.reservations import QueuePosition

Selections = list[Any]
Serving = Mapping[str, Sequence[str]]
"""The providers of a host that could serve each numbered request group."""


@dataclass(frozen=True)
class GroupRule:
    closed_hosts: frozenset[str] = frozenset()
    max_per_host: int | None = None
    same_host: bool = False


@dataclass(frozen=True)
class Census:
    """What Nova's database holds of the hosts and their servers."""

    hosts: Sequence[Host]
    """With their capacity, traits and cell, but no use."""
    provider_ids: Mapping[str, str]
    node_names: Mapping[str, str]
    servers: Sequence[Server]
    flavors: Mapping[str, Flavor]
    """As they are now, by name."""


class HostTrial(Protocol):
    """Nova's view of one host."""

    def accepts(self, gone: Collection[str], most: int) -> int:
        """Return how many of the request's servers it would take without those, up to ``most``."""

    def has(self, server_id: str) -> bool:
        """Return whether it knows what that server's going would free."""

    def footprint(self, server_id: str) -> Hashable:
        """Return what sets a server apart from others with the same allocation."""

    def nodes_of(self, server_id: str) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class Situation:
    """What a request needs, and where Nova might let it go if only there were room."""

    demand: Demand
    group: GroupRule
    certain: bool
    """False if Placement may have no candidate even where there is room for the demand."""
    census: Census
    with_room: Callable[[], Collection[str]]
    """Returns the hosts that Placement offers and the filters accept as they are."""
    passing: Callable[[Collection[str]], Collection[str]]
    """Returns those of some hosts that the filters might accept without their spot servers."""
    room_suffices: Callable[[Collection[str]], bool]
    """Returns whether any victims who make room in Placement will do on those hosts."""
    trials: Callable[[Mapping[str, Serving]], Mapping[str, HostTrial]]
    """Loads those hosts anew."""
    partners: Collection[str] = ()
    """The spot servers of its group and its hints, by which its owner wants it placed."""


@dataclass(frozen=True)
class PendingRequest:
    servers: Sequence[str]
    project_id: str
    quota: Mapping[str, int]
    """What it needs besides a host, and would be refused only once it has one."""
    group_id: str | None
    still_waits: Callable[[str], bool]
    survey: Callable[[], Situation]
    schedule: Callable[[Sequence[str], QueuePosition | None], Selections | None]
    """Runs Nova's scheduling for those servers. With no position, it ignores all reservations."""
    shortage: Callable[[Mapping[str, int]], str | None]
    """Says what runs short, if that much of ``quota`` is taken."""


@dataclass(frozen=True)
class WaitLimits:
    time_limit: int
    max_attempts: int
    max_waiting: int
    longest_wait: int
    """The time limit with as much notice on top as Nova's conductor would wait for."""
    victim_selection: str
