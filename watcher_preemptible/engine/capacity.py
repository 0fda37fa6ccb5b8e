"""Who holds the cloud's capacity, and how much of it preemption could win back."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from watcher_preemptible.common.text import bare_id
from watcher_preemptible.engine.candidates import Reason, filter_candidates
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import DISK, Cloud, Host, Instance, Provider
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.host_owners import hosts_of_others
from watcher_preemptible.model.request import Demand, Request
from watcher_preemptible.policy.parameters import Parameters

GROUPINGS: Mapping[str, Callable[[Host], Iterable[str]]] = {
    "cloud": lambda host: [""],
    "zone": lambda host: [host.zone or ""],
    "aggregate": lambda host: host.aggregates or [""],
    "host": lambda host: [host.name],
}
"""The groups that a host is in. Hosts without a zone or an aggregate are in the group ``""``."""
BY_OWNER = "owner"
"""One more grouping. Hosts with the same owners are a group, so that each host is in only one."""
NOBODY = ","
"""The group of the hosts whose property names no owner. Shared hosts are in the group ``""``."""

_PASSING = (Reason.TOO_YOUNG, Reason.MOVING, Reason.CANNOT_SHELVE, Reason.NOTICE_TOO_LONG)
_ANY_NUMBER = 10**9


@dataclass(frozen=True, slots=True)
class CapacityRow:
    """One class in one group of hosts. The other amounts add up to ``capacity``."""

    group: str
    resource_class: str
    capacity: Amount
    free: Amount
    leaving: Amount
    """Held by instances that are already being deleted or shelved."""
    reclaimable_now: Amount
    reclaimable_later: Amount
    """Held by spot servers that are too young, moving or busy."""
    shielded: Amount
    """Held by spot servers that waiting will not make candidates."""

    @property
    def on_demand(self) -> Amount:
        """What on-demand servers hold, with any other consumer that is no spot server."""
        spot = self.reclaimable_now + self.reclaimable_later + self.shielded
        return self.capacity - self.free - self.leaving - spot


@dataclass(frozen=True, slots=True)
class Fit:
    """How many more servers fit in a group of hosts."""

    group: str
    now: int
    after_preemption: int
    """Once the candidates, and the instances that are leaving, are gone."""


@dataclass(frozen=True, slots=True)
class Holding:
    """What one project holds of one class on a group of hosts."""

    project_id: str | None
    is_owner: bool
    on_demand: Amount
    spot: Amount


class Capacity:
    """Reports on the enabled, up hosts. ``parameters`` say who is a candidate."""

    def __init__(self, cloud: Cloud, parameters: Parameters | None = None) -> None:
        self._cloud = cloud
        self._usage = Usage(cloud)
        self._now, dropped = filter_candidates(cloud.instances, cloud, parameters or Parameters())
        self._leaving = dropped.pop(Reason.LEAVING, []) + dropped.pop(Reason.LEAVING_LATE, [])
        self._later = [each for reason in _PASSING for each in dropped.pop(reason, ())]
        self._shielded = [i for some in dropped.values() for i in some if i.flavor.preemptible]

    @property
    def can_measure_disk(self) -> bool:
        """Where it cannot, ``usage`` has no row for it."""
        return self._usage.can_measure_disk(self._usage.hosts)

    def usage(self, by: str = "cloud", cpu_time: bool = False) -> list[CapacityRow]:
        """Return a row for each group and class. CPU time is one if asked for, or if in use."""
        cloud = self._cloud
        flavors = {*cloud.flavors.values(), *(instance.flavor for instance in cloud.instances)}
        cpu_time = cpu_time or any(flavor.cpu_time != flavor.vcpus for flavor in flavors)
        kinds = (self._leaving, self._now, self._later, self._shielded)
        held = [_held(instances, cpu_time) for instances in kinds]
        in_use = _held(cloud.instances, cpu_time) if cpu_time else {}
        rows = []
        for group, providers in self._providers_by(by).items():
            sums: dict[str, list[Amount]] = defaultdict(lambda: [0] * 6)
            for provider in providers:
                amounts: dict[str, tuple[Amount, Amount]] = {
                    name: (each.capacity, each.used) for name, each in provider.inventories.items()
                }
                if isinstance(provider, Host) and DISK in amounts:
                    amounts[DISK] = provider.capacity_of(DISK), provider.inventories[DISK].used
                if cpu_time and isinstance(provider, Host):
                    amounts[CPU_TIME] = provider.cpu_time, in_use.get((provider.name, CPU_TIME), 0)
                for name, (capacity, used) in amounts.items():
                    shares = (kind.get((provider.name, name), 0) for kind in held)
                    for column, amount in enumerate((capacity, capacity - used, *shares)):
                        sums[name][column] += amount
            if not self._usage.can_measure_disk(p.name for p in providers if isinstance(p, Host)):
                del sums[DISK]
            rows += [CapacityRow(group, name, *sums[name]) for name in sorted(sums)]
        return rows

    def holdings(self) -> dict[tuple[str, str], list[Holding]]:
        """Return who holds each class in each group by owner, the owners first."""
        groups = self._providers_by(BY_OWNER)
        group_of = {each.name: group for group, some in groups.items() for each in some}
        by_project = defaultdict(list)
        for instance in self._cloud.instances:
            by_project[instance.project_id, instance.flavor.preemptible].append(instance)
        # By group and class, and then by project: the on-demand and the spot amount.
        sums: dict[tuple[str, str], dict[str | None, list[Amount]]] = defaultdict(dict)
        for (project_id, is_spot), instances in by_project.items():
            for (provider, name), amount in _held(instances, cpu_time=True).items():
                if (group := group_of.get(str(provider))) is not None:
                    sums[group, name].setdefault(project_id, [0, 0])[is_spot] += amount
        found = {}
        for (group, name), projects in sums.items():
            owners = owners_in(group)
            held = (Holding(p, bare_id(p) in owners, *amounts) for p, amounts in projects.items())
            found[group, name] = sorted(held, key=lambda h: (not h.is_owner, h.project_id or ""))
        return found

    def closed_to(self, project_id: str | None, by: str = "cloud") -> frozenset[str]:
        """Return the owned hosts that do not count for a project's on-demand servers.

        Without a project, that is all of them. But a group of owners is then counted for itself.
        """
        owners = self._cloud.owners
        if project_id is None and by == BY_OWNER:
            closed = frozenset(host for host, projects in owners.items() if not projects)
        else:
            closed = hosts_of_others(project_id, owners)
        return closed.intersection(self._usage.hosts)

    def fits(self, demand: Demand, by: str = "cloud", closed: Collection[str] = ()) -> list[Fit]:
        """Return a row for each group. Each is counted as if it had shared pools to itself."""
        emptied = self._usage.after([*self._leaving, *self._now])
        rows = []
        for group, hosts in self._hosts_by(by).items():
            usable = frozenset(host.name for host in hosts if host.name not in closed)
            request = Request(demand, _ANY_NUMBER, usable)
            rows.append(
                Fit(group, RequestFit(self._usage, request).fits, RequestFit(emptied, request).fits)
            )
        return rows

    def _hosts_by(self, by: str) -> dict[str, list[Host]]:
        groups = defaultdict(list)
        for host in self._usage.hosts.values():
            names = [self._owners_of(host.name)] if by == BY_OWNER else GROUPINGS[by](host)
            for group in dict.fromkeys(names):
                groups[group].append(host)
        return dict(sorted(groups.items()))

    def _owners_of(self, host: str) -> str:
        owners = self._cloud.owners.get(host)
        return "" if owners is None else ",".join(sorted(owners)) or NOBODY

    def _providers_by(self, by: str) -> dict[str, list[Host | Provider]]:
        """A shared provider counts once in each group. Among hosts, it is a group of its own.

        One that serves the hosts of different owners is none of theirs.
        """
        groups: dict[str, dict[str, Host | Provider]] = defaultdict(dict)
        serving: dict[str, set[str]] = defaultdict(set)
        for group, hosts in self._hosts_by(by).items():
            for host in hosts:
                groups[group][host.name] = host
                for provider in self._usage.providers_of.get(host.name, ()):
                    serving[provider.name].add(group)
        for name, served in serving.items():
            provider = self._usage.providers[name]
            if by == "host" and len(provider.hosts) > 1:
                served = {name}
            elif by == BY_OWNER and len(served) > 1:
                served = {""}
            for group in served:
                groups[group][name] = provider
        return {group: list(groups[group].values()) for group in sorted(groups)}


def owners_in(group: str) -> list[str]:
    """Return the bare ids of a group's owners."""
    return list(filter(None, group.split(",")))


def _held(instances: Sequence[Instance], cpu_time: bool) -> dict[tuple[str | None, str], Amount]:
    held: dict[tuple[str | None, str], Amount] = defaultdict(int)
    for instance in instances:
        for provider, resource_class, amount in instance.allocation:
            held[provider or instance.host, resource_class] += amount
    if cpu_time:
        for (host, flavor), count in Counter((i.host, i.flavor) for i in instances).items():
            held[host, CPU_TIME] += flavor.cpu_time * count
    return held
