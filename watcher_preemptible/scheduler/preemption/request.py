"""A request that found no host, and the ways to ask Nova about it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.request import Demand, FitTest
from watcher_preemptible.readers.mirror.servers import Mirror, MirroredCloud

Selections = list[Any]
IsOpen = Callable[[str, Mapping[str, int]], bool]
"""Says whether a request may use a host, given what is free there."""


@dataclass(frozen=True)
class GroupRule:
    closed_hosts: frozenset[str] = frozenset()
    max_per_host: int | None = None
    same_host: bool = False


@dataclass(frozen=True)
class Constraints:
    demand: Demand
    likeness: str
    """Equal for requests that the same hosts would take."""
    group: GroupRule = GroupRule()
    partners: Collection[str] = ()
    """The servers of its group and its hints. Taking one would defeat its owner's purpose."""
    needs_fitting: bool = False
    """Whether it matters where on a host the victims are, as for NUMA or PCI devices."""
    can_be_checked: bool = True
    """False if Placement may have no candidate even where there is room for the demand."""


class Filters(Protocol):
    """Nova's view of the hosts for one request."""

    @property
    def constraints(self) -> Constraints: ...

    def with_room(self) -> Collection[str]:
        """Return the hosts that Placement offers and the filters accept as they are."""

    def might_pass(self, hosts: Collection[str]) -> Collection[str]:
        """Return those of the hosts that the filters might accept without their spot servers."""

    def fit_test(self, cloud: Cloud, hosts: Collection[str]) -> FitTest:
        """Load those hosts of a freshly read cloud, to try sets of victims on them."""

    def refusing_move(self, server_id: str, hosts: Collection[str]) -> set[str]:
        """Return those of the hosts to which the filters would not let that server move."""


@dataclass(frozen=True)
class PendingRequest:
    servers: Sequence[str]
    resources: Mapping[str, int]
    """What each of them needs of a host."""
    project_id: str
    quota: Mapping[str, int]
    """What it needs besides a host, and would be refused only once it has one."""
    group_id: str | None
    """Its server group, if that has a strict policy."""
    mirror: Mirror
    """Of the cells to which it may go."""
    still_waits: Callable[[str], bool]
    filters: Callable[[MirroredCloud], Filters]
    schedule: Callable[[Sequence[str], IsOpen, str | None], Selections | None]
    """Runs Nova's scheduling for those servers, which claims their room. A host may narrow it."""
    shortage: Callable[[Mapping[str, int]], str | None]
    """Says what runs short, if that much of ``quota`` is taken."""
    connected_hosts: Callable[[], Collection[str] | None] = lambda: None
    """Gives the only hosts on which ``shortage`` has found addresses, if not on all."""
