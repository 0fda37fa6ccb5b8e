"""Decides which of the instances that we shelved can come back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from watcher_preemptible.common.text import counted
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import Cloud, Summary
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand, Request
from watcher_preemptible.policy import schema, validation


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


@dataclass(frozen=True)
class Resumption:
    resumed: list[tuple[Shelved, list[str]]]
    """Each with the hosts that have room for it. It is counted on the first."""
    passed_over: list[tuple[Shelved, str]]
    """Each with the reason."""

    def summary(self) -> str:
        count = len(self.resumed)
        text = f"Resume {counted(count, 'server')}." if count else "Nothing to resume."
        reasons = [reason for _shelved, reason in self.passed_over]
        tally = "; ".join(f"{reasons.count(reason)} {reason}" for reason in dict.fromkeys(reasons))
        return f"{text} Passed over: {tally}." if tally else text


def decide_resumption(
    cloud: Cloud | Summary, shelved: Iterable[Shelved], parameters: ResumptionParameters
) -> Resumption:
    """Resume the longest waiting first, each only if it fits and the headroom still holds."""
    usage = Usage(cloud)
    spare: dict[str, Amount] = {}
    for name, share in parameters.percentages.items():
        capacity, free = usage.totals(name)
        if capacity:
            spare[name] = free - share * capacity / 100

    result = Resumption([], [])
    for each in sorted(shelved, key=lambda each: (not each.returning, each.shelved_at, each.id)):
        asked: dict[str, Amount] = {need.resource_class: need.amount for need in each.demand.needs}
        asked[CPU_TIME] = each.flavor.cpu_time
        hosts: list[str] = []
        if each.returning:
            _place(each, usage)
            reason = "already returning"
        elif cloud.taken_at - each.shelved_at < parameters.min_shelved_seconds:
            reason = "shelved too recently"
        elif len(result.resumed) == parameters.max_resumptions:
            reason = "over the limit on resumptions"
        elif any(asked.get(name, 0) > amount for name, amount in spare.items()):
            reason = "would eat the headroom"
        else:
            hosts, reason = _place(each, usage), "fits on no host"
        if hosts or each.returning:
            spare = {name: amount - asked.get(name, 0) for name, amount in spare.items()}
        if hosts:
            result.resumed.append((each, hosts))
        else:
            result.passed_over.append((each, reason))
    return result


def _place(shelved: Shelved, usage: Usage) -> list[str]:
    hosts = frozenset(
        name for name, host in usage.hosts.items() if shelved.zone in (None, host.zone)
    )
    fit = RequestFit(usage, Request(shelved.demand, hosts=hosts))
    fitting = sorted(fit.by_host(), key=lambda name: (name != shelved.former_host, name))
    if fitting:
        fit.place(fitting[0], usage)
    return fitting
