"""One way of running the cloud: its audits, and what the scheduler does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy import schema
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Pool, PoolState
from watcher_preemptible.policy.reservations import Reservation

SPREAD, PACK = "spread", "pack"
# Which spot servers may be moved.
BY_FLAVOR, ALL, NONE = "flavor", "all", "none"

_RESUMING = schema.RESUMPTION["properties"].keys() - schema.PERCENTAGE_NAMES
# Stands in where a schema wants a target, and none is needed.
_ANY_TARGET = {"cpu_free_percentage": 0}


@dataclass(frozen=True, eq=False)
class SimulatedAudit:
    """Each of its cycles preempts, then resumes. ``None`` leaves a part out."""

    interval: int
    preemption: Parameters | None = None
    resumption: ResumptionParameters | None = None
    hosts: frozenset[str] | None = None
    """Its scope, unless that is the whole cloud."""
    excluded_projects: frozenset[str] = frozenset()
    reservation_id: str | None = None
    """Given if its cycles make room for that reservation instead."""


@dataclass(frozen=True)
class Setting:
    """The default is a cloud without preemption."""

    audits: Sequence[SimulatedAudit] = ()
    at_boot: Parameters | None = None
    boot_time_limit: int = 0
    headroom_filter: bool = False
    placement: str = SPREAD
    moves: str = BY_FLAVOR
    pools: Sequence[Pool] = ()
    """They bind the boots and the cycles alike."""
    retry_for: int = 0
    """For how many seconds from its arrival a refused server tries again."""
    retry_interval: int = 300
    reservations: Sequence[Reservation] = ()
    """Those that only watch have no audit here. They are counted, and change nothing."""
    begins: float = 0
    """The date of time 0, by which the reservations start."""

    @property
    def keeps_headroom(self) -> bool:
        """Whether boots stay out of kept room: by our scheduler, or by a stock one's filter."""
        return self.headroom_filter or self.at_boot is not None

    @classmethod
    def parse(
        cls,
        values: Mapping[str, Any],
        *,
        interval: int = 300,
        boot_time_limit: int | None = None,
        headroom_filter: bool = False,
        resume: bool = False,
    ) -> "Setting":
        """Share the parameters out between the two strategies and the scheduler."""
        if not resume and (stray := _RESUMING & values.keys()):
            raise InvalidParameters(f"{min(stray)}: needs --resume")
        has_target = not values.keys().isdisjoint(schema.TARGET_NAMES)
        preemption = resumption = None
        if has_target or boot_time_limit is None:
            preemption = cycle_parameters(for_preemption(values))
        at_boot = None if boot_time_limit is None else boot_parameters(values)
        if resume:
            resuming = for_resumption(values)
            resumption = ResumptionParameters.parse(
                _ANY_TARGET | resuming if resuming.keys() <= _RESUMING else resuming
            )
        audit = SimulatedAudit(interval, preemption, resumption)
        own = for_preemption(values) if preemption else _ANY_TARGET | for_preemption(values)
        Parameters.parse(own)  # A pool with invalid ones would only close its hosts.
        pool = Pool("all", "all", PoolState.ACTS, 0, own, scope=[])
        return cls([audit], at_boot, boot_time_limit or 0, headroom_filter, pools=[pool])


def for_preemption(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in _RESUMING}


def for_resumption(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in values.keys() & schema.RESUMPTION["properties"].keys()}


def for_reservation(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in values.keys() & schema.RESERVATION["properties"].keys()}


def cycle_parameters(values: Mapping[str, Any]) -> Parameters:
    return replace(Parameters.parse(values), initiator=Initiator.CYCLE)


def boot_parameters(values: Mapping[str, Any]) -> Parameters:
    """Return what a scheduler brings to a boot. The terms are the pools'."""
    own = {"victim_selection": values.get("victim_selection", "fewest")}
    return replace(Parameters.parse(own | _ANY_TARGET), percentages={}, initiator=Initiator.BOOT)
