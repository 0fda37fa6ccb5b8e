"""Decides which of the instances that we shelved can come back."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from watcher_preemptible.common.text import counted
from watcher_preemptible.engine.targets.admission import kept_room
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import Cloud, Summary
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand, Request
from watcher_preemptible.policy import schema, validation
from watcher_preemptible.policy.policy import Policy


@dataclass(frozen=True)
class ResumptionParameters:
    percentages: Mapping[str, Fraction]
    """The shares to keep free, with the margin added."""
    min_shelved_seconds: int
    max_resumptions: int | None

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "ResumptionParameters":
        values = validation.validated(values, schema.RESUMPTION)
        margin = validation.exact("margin_percentage", values["margin_percentage"])
        return cls(
            {name: share + margin for name, share in validation.percentages(values).items()},
            values["min_shelved_seconds"],
            values.get("max_resumptions"),
        )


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


@dataclass(frozen=True)
class Resumption:
    resumed: list[tuple[Shelved, list[str]]]
    """Each with the hosts that have room for it. It is counted on the first."""
    passed_over: list[tuple[Shelved, str]]
    """Each with the reason."""
    confined: set[str] = field(default_factory=set)
    """The ids of the resumed ones that a pool keeps from some hosts."""

    def summary(self) -> str:
        count = len(self.resumed)
        text = f"Resume {counted(count, 'server')}." if count else "Nothing to resume."
        reasons = [reason for _shelved, reason in self.passed_over]
        tally = "; ".join(f"{reasons.count(reason)} {reason}" for reason in dict.fromkeys(reasons))
        return f"{text} Passed over: {tally}." if tally else text


def decide_resumption(
    in_scope: Cloud | Summary,
    shelved: Iterable[Shelved],
    parameters: ResumptionParameters,
    whole_cloud: Cloud | Summary,
    policy: Policy,
) -> Resumption:
    """Resume the longest waiting first, each only if it fits and the headroom still holds.

    That is the audit's own headroom, and every pool's, whose hosts may lie outside the scope.
    """
    usage, everywhere = Usage(in_scope), Usage(whole_cloud)
    spare: dict[str, Amount] = {}
    for name, share in parameters.percentages.items():
        capacity, free = usage.totals(name)
        if capacity:
            spare[name] = free - share * capacity / 100

    result = Resumption([], [])
    for each in sorted(shelved, key=lambda each: (not each.returning, each.shelved_at, each.id)):
        asked: dict[str, Amount] = {**each.demand.resources, CPU_TIME: each.flavor.cpu_time}
        hosts: list[str] = []
        if each.returning:
            _place(each, usage, everywhere)
            reason = "already returning"
        elif in_scope.taken_at - each.shelved_at < parameters.min_shelved_seconds:
            reason = "shelved too recently"
        elif len(result.resumed) == parameters.max_resumptions:
            reason = "over the limit on resumptions"
        elif any(asked.get(name, 0) > amount for name, amount in spare.items()):
            reason = "would eat the headroom"
        else:
            kept = kept_room(everywhere, each.demand.resources, policy)
            closed = {host for room in kept for host in room.hosts}
            hosts, reason = _place(each, usage, everywhere, closed), "fits on no host"
            if hosts and closed:
                result.confined.add(each.id)
            elif closed and _fit(each, usage).met:
                reason = "would eat a pool's headroom"
        if hosts or each.returning:
            spare = {name: amount - asked.get(name, 0) for name, amount in spare.items()}
        if hosts:
            result.resumed.append((each, hosts))
        else:
            result.passed_over.append((each, reason))
    return result


def _fit(shelved: Shelved, usage: Usage, closed: Collection[str] = ()) -> RequestFit:
    in_zone = (name for name, host in usage.hosts.items() if shelved.zone in (None, host.zone))
    hosts = frozenset(in_zone).difference(closed)
    if shelved.former_host_only:
        hosts &= {shelved.former_host}
    return RequestFit(usage, Request(shelved.demand, hosts=hosts))


def _place(
    shelved: Shelved, usage: Usage, everywhere: Usage, closed: Collection[str] = ()
) -> list[str]:
    """Return the open hosts that have room for a server, and count it on the first."""
    fit = _fit(shelved, usage, closed)
    fitting = sorted(fit.by_host(), key=lambda name: (name != shelved.former_host, name))
    if fitting:
        for provider, resource_class, amount in fit.place(fitting[0], usage):
            everywhere.occupy(provider or fitting[0], resource_class, amount)
    return fitting
