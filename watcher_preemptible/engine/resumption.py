"""Decides which of the instances that we shelved can come back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from watcher_preemptible.engine import schema, validation
from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.demand import Demand, Request
from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.engine.room import Room
from watcher_preemptible.engine.stock import Amount, Stock
from watcher_preemptible.engine.text import counted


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
    resumed: list[tuple[Shelved, str]]
    """Each with a host that has room for it."""
    passed_over: list[tuple[Shelved, str]]
    """Each with the reason."""

    def summary(self) -> str:
        count = len(self.resumed)
        text = f"Resume {counted(count, 'instance')}." if count else "Nothing to resume."
        reasons = [reason for _shelved, reason in self.passed_over]
        tally = "; ".join(f"{reasons.count(reason)} {reason}" for reason in dict.fromkeys(reasons))
        return f"{text} Passed over: {tally}." if tally else text


def decide_resumption(
    cloud: Cloud, shelved: Iterable[Shelved], parameters: ResumptionParameters
) -> Resumption:
    """Resume the longest waiting first, each only if it fits and the headroom still holds."""
    stock = Stock(cloud)
    spare: dict[str, Amount] = {}
    for name, share in parameters.percentages.items():
        capacity, free = stock.totals(name)
        if capacity:
            spare[name] = free - share * capacity / 100

    result = Resumption([], [])
    for each in sorted(shelved, key=lambda each: (not each.returning, each.shelved_at, each.id)):
        asked: dict[str, Amount] = {need.resource_class: need.amount for need in each.demand.needs}
        asked[CPU_TIME] = each.flavor.cpu_time
        host = None
        if each.returning:
            _place(each, stock)
            reason = "already returning"
        elif cloud.taken_at - each.shelved_at < parameters.min_shelved_seconds:
            reason = "shelved too recently"
        elif len(result.resumed) == parameters.max_resumptions:
            reason = "over the limit on resumptions"
        elif any(asked.get(name, 0) > amount for name, amount in spare.items()):
            reason = "would eat the headroom"
        else:
            host, reason = _place(each, stock), "fits on no host"
        if host or each.returning:
            spare = {name: amount - asked.get(name, 0) for name, amount in spare.items()}
        (result.resumed if host else result.passed_over).append((each, host or reason))
    return result


def _place(shelved: Shelved, stock: Stock) -> str | None:
    hosts = frozenset(
        name for name, host in stock.hosts.items() if shelved.zone in (None, host.zone)
    )
    room = Room(stock, Request(shelved.demand, hosts=hosts))
    if not (fitting := room.by_host()):
        return None
    host = shelved.former_host if shelved.former_host in fitting else min(fitting)
    room.place(host, stock)
    return host
