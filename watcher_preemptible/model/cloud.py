"""The cloud at one moment: everything that a decision reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from operator import attrgetter

from watcher_preemptible.model.flavor import APART, NUMBER_RANGES, PRIORITY, TOGETHER, Flavor
from watcher_preemptible.model.host_owners import HostOwners, is_owner
from watcher_preemptible.model.request import AcceptedSet, AmountsByHost, Request
from watcher_preemptible.model.server_group import ServerGroup
from watcher_preemptible.model.terms import IN_NO_POOL, HostPolicy, Initiator, ProjectShares

OWN_HOST = ""
"""Stands for the instance's host in an allocation, so that equal allocations are one value."""

Allocation = frozenset[tuple[str, str, int]]
"""What an instance holds, as (provider, resource class, amount)."""

DEFAULT_DELETE_TIMEOUT = 600
DEFAULT_SHELVE_TIMEOUT = 3600

DISK = "DISK_GB"

UNCONFIRMED = "VERIFY_RESIZE"
SOFT_DELETED = "SOFT_DELETED"
SOFT_DELETED_LEVEL = NUMBER_RANGES[PRIORITY].start - 1
#: Added to the level of a server on its project's own host, which puts it above any guest's.
OWN_HOST_LEVELS = len(NUMBER_RANGES[PRIORITY])


def allocation_of(by_provider: Mapping[str, Mapping[str, int]], host: str | None) -> Allocation:
    return frozenset(
        (OWN_HOST if provider == host else provider, resource_class, amount)
        for provider, resources in by_provider.items()
        for resource_class, amount in resources.items()
        if amount
    )


def amount_of(allocation: Allocation, resource_class: str) -> int:
    return sum(amount for _provider, name, amount in allocation if name == resource_class)


@dataclass(frozen=True, slots=True)
class Inventory:
    total: int
    max_unit: int
    reserved: int = 0
    allocation_ratio: float = 1.0
    used: int = 0
    """What Placement has allocated, whoever the consumer is."""
    capacity: int = field(init=False)

    def __post_init__(self) -> None:
        capacity = int((self.total - self.reserved) * self.allocation_ratio)
        object.__setattr__(self, "capacity", capacity)


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    inventories: Mapping[str, Inventory]
    traits: frozenset[str] = frozenset()
    zone: str | None = None
    aggregates: tuple[str, ...] = ()
    enabled: bool = True
    up: bool = True
    cpu_used_ratio: Fraction = Fraction(1)
    lately_up: bool = False
    """It is down only since it missed its last few heartbeats, and may well be back."""
    move_group: str | None = None
    """Servers move only between hosts that have the same: those of one cell."""
    shares_disk: bool = False
    """Its ``DISK_GB`` is the whole of a store that other hosts report as theirs too."""
    in_scope: bool = True
    """If not, it is known only as the host of a server whose group has members in scope."""

    @property
    def silent(self) -> bool:
        """Whether it would count, but for its last few heartbeats."""
        return self.lately_up and self.enabled and self.in_scope and not self.up

    @property
    def counts(self) -> bool:
        """Whether it takes servers now, or may well do so in a moment."""
        return self.enabled and self.in_scope and (self.up or self.lately_up)

    def capacity_of(self, resource_class: str) -> int:
        """Return what it adds to a sum over hosts. A shared store is none of its own."""
        is_shared = self.shares_disk and resource_class == DISK
        return 0 if is_shared else self.inventories[resource_class].capacity

    @property
    def cpu_time(self) -> Fraction:
        """The CPU time that the host offers, in cores."""
        cpus = self.inventories.get("VCPU")
        return (cpus.total - cpus.reserved) * self.cpu_used_ratio if cpus else Fraction(0)


@dataclass(frozen=True, slots=True)
class Provider:
    """A child provider (one host), or a shared one (several)."""

    name: str
    hosts: tuple[str, ...]
    inventories: Mapping[str, Inventory]
    traits: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Instance:
    id: str
    name: str
    host: str | None
    flavor: Flavor
    allocation: Allocation
    created: float
    updated: float
    project_id: str | None = None
    status: str = "ACTIVE"
    task_state: str | None = None
    locked: bool = False
    protected: str | None = None
    """Why it must not be preempted."""
    resumed: float | None = None
    """When it last came back from a shelve that was not its owner's."""
    leaves_at: float | None = None
    """When another plan is due to preempt it."""
    resized: float | None = None
    """When it got its flavor, if that was by a resize."""
    group_id: str | None = None
    """Its Nova server group. It is known only where its flavor has a rule for groups."""
    rank: float = 0
    """Of its project's servers with its flavor, the owner would rather lose a lower one."""
    launched: float | None = None
    """When it last started anew: after its build, an unshelve, a resize or a rebuild."""
    on_own_host: bool = False
    """Whether its project is an owner of its host. The cloud sets it."""
    goes_with: str | None = field(init=False, default=None)
    """The server group with whose other members it is preempted, if any."""
    # These fields fill three cache lines. One more makes decisions on a large cloud 5% slower.

    def __post_init__(self) -> None:
        # One that its owner has deleted is no part of its group's work any more.
        if self.group_id and self.flavor.terms.group == TOGETHER and self.status != SOFT_DELETED:
            object.__setattr__(self, "goes_with", self.group_id)

    @property
    def kept_apart_in(self) -> str | None:
        """The server group of which a plan should take no other member, if any."""
        if self.group_id and self.flavor.terms.group == APART and self.status != SOFT_DELETED:
            return self.group_id
        return None

    @property
    def born(self) -> float:
        """The time from which its minimum and maximum age count."""
        if self.resumed or self.resized:
            return max(self.resumed or 0, self.resized or 0)
        return self.created

    @property
    def level(self) -> int:
        """Its priority level. One that its owner has deleted is below any that a flavor can set."""
        if self.status == SOFT_DELETED:
            return SOFT_DELETED_LEVEL
        priority = self.flavor.terms.priority
        return priority + OWN_HOST_LEVELS if self.on_own_host else priority

    def work_at(self, now: float) -> float:
        """Return the vCPU seconds that it has run since it started or was resumed."""
        started = max(self.created, self.launched or 0, self.resumed or 0)
        return self.flavor.vcpus * max(0, now - started)

    @property
    def is_going(self) -> bool:
        """Whether it is being deleted or shelved, or another plan is due to take it."""
        return bool(self.leaves_at) or (self.task_state or "").startswith(("deleting", "shelving"))

    def resources(self) -> dict[str, int]:
        """Return what it holds, by resource class, over all providers."""
        classes = sorted({name for _provider, name, _amount in self.allocation})
        return {name: amount_of(self.allocation, name) for name in classes}

    def allocations(self) -> dict[str, dict[str, int]]:
        """Return what it holds, by provider name and resource class."""
        by_provider: dict[str, dict[str, int]] = {}
        for provider, resource_class, amount in sorted(self.allocation):
            by_provider.setdefault(provider or str(self.host), {})[resource_class] = amount
        return by_provider


@dataclass(frozen=True, slots=True)
class Mobility:
    """What limits the moves of a server whose flavor allows them."""

    zone: str | None = None
    """The zone to which it is pinned."""
    moved_at: float | None = None
    refused_by: frozenset[str] = frozenset()
    """The hosts to which it lately failed to move."""
    immovable: str | None = None
    """Why it is no use trying."""


_UNLIMITED = Mobility()


@dataclass(frozen=True)
class PoolHeadroom:
    """What an acting pool keeps free on its hosts. Its next cycle wins back what is taken."""

    pool: str
    hosts: frozenset[str]
    percentages: Mapping[str, Fraction]
    request: Request | None = None
    victim_selection: str = "preference"


@dataclass(frozen=True)
class Summary:
    """Capacity and use without the instances, so no victim can be chosen from it."""

    taken_at: float
    hosts: Sequence[Host]
    providers: Sequence[Provider]


@dataclass(frozen=True)
class Cloud:
    """Hosts, providers and instances are kept sorted, so input order cannot matter."""

    taken_at: float
    hosts: Sequence[Host]
    instances: Sequence[Instance] = ()
    providers: Sequence[Provider] = ()
    flavors: Mapping[str, Flavor] = field(default_factory=dict)
    """The flavors that a request can name."""
    waiting: Sequence[Request] = ()
    """Requests that were here first, oldest first."""
    preemptions_last_hour: int = 0
    """On the hosts in scope, by any audit."""
    delete_timeout: int = DEFAULT_DELETE_TIMEOUT
    shelve_timeout: int = DEFAULT_SHELVE_TIMEOUT
    policies: Mapping[str | None, HostPolicy] = field(default_factory=dict)
    """What the pools say, by host. They say nothing about any other."""
    initiator: Initiator = Initiator.ONE_SHOT
    """For whom it was read. That holds for parameters which name none."""
    project_shares: ProjectShares = field(default_factory=dict)
    """Given where the instances are only a part of their pools'."""
    accepted: Sequence[AcceptedSet] | None = None
    """If Nova was asked, the only sets of victims that serve the request, the best first."""
    mobility: Mapping[str, Mobility] = field(default_factory=dict)
    """By instance id."""
    server_groups: Sequence[ServerGroup] = ()
    """Those of the servers that may be moved."""
    headroom: Sequence[PoolHeadroom] = ()
    """Of those pools whose hosts and spot servers are all here."""
    owners: HostOwners = field(default_factory=dict)
    reserved: AmountsByHost = field(default_factory=dict)
    """Free room that reservations need, and that no move may take."""

    def __post_init__(self) -> None:
        for name, key in (("hosts", "name"), ("providers", "name"), ("instances", "id")):
            object.__setattr__(self, name, tuple(sorted(getattr(self, name), key=attrgetter(key))))
        if self.owners:
            object.__setattr__(self, "instances", tuple(map(self._with_ownership, self.instances)))

    def _with_ownership(self, instance: Instance) -> Instance:
        is_own = is_owner(instance.project_id, instance.host, self.owners)
        return instance if instance.on_own_host == is_own else replace(instance, on_own_host=is_own)

    def policy_on(self, host: str | None) -> HostPolicy:
        return self.policies.get(host, IN_NO_POOL)

    def with_leaving(self, servers: Sequence[Instance]) -> "Cloud":
        """Return a cloud in which a plan is due to take those servers now."""
        leaving = {each.id: replace(each, leaves_at=self.taken_at) for each in servers}
        return replace(self, instances=[leaving.get(each.id, each) for each in self.instances])

    def with_refused_moves(self, refused: Mapping[str, Collection[str]]) -> "Cloud":
        """Return a cloud in which those servers cannot be moved to those hosts."""
        mobility = dict(self.mobility)
        for server_id, hosts in refused.items():
            known = mobility.get(server_id, _UNLIMITED)
            mobility[server_id] = replace(known, refused_by=known.refused_by.union(hosts))
        return replace(self, mobility=mobility) if refused else self

    def mobility_of(self, instance: Instance) -> Mobility:
        return self.mobility.get(instance.id, _UNLIMITED)

    def group_of(self, instance: Instance) -> ServerGroup | None:
        return self._group_by_member.get(instance.id)

    @cached_property
    def _group_by_member(self) -> Mapping[str, ServerGroup]:
        return {member: group for group in self.server_groups for member in group.members}
