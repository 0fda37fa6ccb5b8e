"""Watcher's audits: what they ask for, and which of them are pools."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Pool, PoolState
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.records.boot_plan import BootPlan

GOAL = "workload_optimization"
PREEMPTION_STRATEGY = "workload_preemption"
REQUEST_STRATEGY = "workload_request"
RESERVATION_STRATEGY = "workload_reservation"
RESUMPTION_STRATEGY = "workload_resumption"

OUR_STRATEGIES = (PREEMPTION_STRATEGY, REQUEST_STRATEGY, RESERVATION_STRATEGY, RESUMPTION_STRATEGY)
FILE_PREFIX = "preemptible:"
RETIRED_PREFIX = "retired:"
BOOT_PREFIX = "room-for-"
DRAIN_PREFIX = "drain-"

_VERSION = 2
_BINDING_STATES = ("PENDING", "ONGOING", "SUSPENDED", "FAILED", "CANCELLED")
_CALLED_OFF = {"CANCELLED": "cancelled", "SUSPENDED": "suspended", "DELETED": "archived"}


def request(parameters: Mapping[str, Any], initiator: Initiator, **more: Any) -> Any:
    """Return the parameters of a ``workload_request`` audit."""
    own = {"version": _VERSION, "parameters": parameters, "initiator": initiator.value}
    return {"request": {**own, **more}}


@dataclass(frozen=True)
class AuditRecord:
    """The parameters and scope of a ``workload_request`` are those inside its one parameter."""

    id: str
    state: str
    parameters: Mapping[str, Any]
    scope: Sequence[Any]
    created: float
    continuous: bool = False
    name: str = ""
    auto_trigger: bool = False
    start: float | None = None
    end: float | None = None
    initiator: Initiator = Initiator.ONE_SHOT
    request: Mapping[str, Any] = field(default_factory=dict)
    """The whole of a ``workload_request``."""
    interval: int | None = None
    """The seconds between its cycles, unless Watcher has a cron expression for them."""

    @classmethod
    def parse(cls, row: Mapping[str, Any]) -> "AuditRecord":
        start, end = (row[key] and to_seconds(row[key]) for key in ("start_time", "end_time"))
        audit = cls(
            id=row["uuid"],
            state=row["state"],
            parameters=row["parameters"] or {},
            scope=row["scope"] or [],
            created=to_seconds(row["created_at"]),
            continuous=row["audit_type"] == "CONTINUOUS",
            name=row["name"],
            auto_trigger=bool(row["auto_trigger"]),
            start=start,
            end=end,
            interval=int(interval) if (interval := str(row.get("interval"))).isdecimal() else None,
        )
        own = audit.parameters.get("request")
        if isinstance(own, dict) and (initiator := _initiator_of(own)):
            return replace(
                audit,
                parameters=own.get("parameters", {}),
                scope=audit.scope or own.get("scope", []),
                initiator=initiator,
                request=own,
            )
        if audit.continuous and audit.auto_trigger:
            return replace(audit, initiator=Initiator.CYCLE)
        # The first release stored a boot's audit as an ordinary one.
        if audit.name.startswith(BOOT_PREFIX) and "request_servers" in audit.parameters:
            return replace(audit, initiator=Initiator.BOOT)
        return audit

    def preemption(self) -> Parameters:
        """Return what it asks for. Raises :class:`InvalidParameters`."""
        if "request" in self.parameters:
            raise InvalidParameters(f"request: this release reads only versions 1 to {_VERSION}")
        binding = self.request.get("binding", {})
        return replace(
            Parameters.parse(self.parameters),
            initiator=self.initiator,
            request_groups=binding.get("numbered", {}),
            request_project=binding.get("project"),
        )

    @property
    def is_reservation(self) -> bool:
        """Watcher's database names no strategy, but no other of ours has this parameter."""
        return "starts" in self.parameters

    @cached_property
    def boot_plan(self) -> BootPlan | None:
        return BootPlan.parse(self.request["plan"]) if "plan" in self.request else None

    @property
    def lease_until(self) -> float:
        return float(self.request.get("lease_until", 0))

    def has_lapsed(self, now: float) -> bool:
        """Return whether it is a boot's, and no scheduler holds its lease any more."""
        return self.initiator is Initiator.BOOT and now >= self.lease_until

    @property
    def called_off(self) -> str | None:
        """How its operator ended it, if they did. Watcher cannot cancel a failed audit."""
        retired = "retired" if self.name.startswith(RETIRED_PREFIX) else None
        return _CALLED_OFF.get(self.state, retired)

    @property
    def short_name(self) -> str:
        """Its name in the audit file, if it comes from there."""
        return self.name.removeprefix(FILE_PREFIX)

    @property
    def pool_state(self) -> PoolState:
        if self.state == "CANCELLED":
            return PoolState.CANCELLED
        if self.state == "SUSPENDED":
            return PoolState.SUSPENDED
        return PoolState.ACTS if self.auto_trigger else PoolState.WATCHES

    def in_force(self, now: float) -> bool:
        """Return whether it has begun, and has neither ended nor been retired."""
        timely = (self.start or now) <= now <= (self.end or now)
        return timely and self.state in _BINDING_STATES and not self.name.startswith(RETIRED_PREFIX)

    def as_pool(self) -> Pool:
        return Pool(
            self.id, self.short_name, self.pool_state, self.created, self.parameters, self.scope
        )

    def as_reservation(self) -> Reservation:
        return Reservation(
            id=self.id,
            name=self.short_name,
            state=self.pool_state,
            created=self.created,
            parameters=self.parameters,
            scope=self.scope,
            interval=self.interval,
            end=self.end,
        )


def reservations_among(continuous: Iterable[AuditRecord], now: float) -> list[Reservation]:
    """Return the reservations among the continuous audits of their strategy."""
    # A pool's terms outlast its audit. A reservation whose cycles have ended makes no room.
    running = (a for a in continuous if a.in_force(now) and a.state not in ("CANCELLED", "FAILED"))
    by_entry: dict[str, AuditRecord] = {}
    for audit in sorted(running, key=lambda a: (a.pool_state is not PoolState.ACTS, a.created)):
        # While the audit file replaces one, NAME and NAME:SUFFIX stand for the same room.
        is_in_file = audit.name.startswith(FILE_PREFIX)
        by_entry.setdefault(audit.short_name.partition(":")[0] if is_in_file else audit.id, audit)
    return [audit.as_reservation() for audit in by_entry.values()]


def pools_among(continuous: Iterable[AuditRecord], now: float) -> list[Pool]:
    """Return the pools among the continuous audits of the preemption strategy."""
    return [audit.as_pool() for audit in continuous if audit.in_force(now)]


def _initiator_of(request: Mapping[str, Any]) -> Initiator | None:
    """Return who made a ``workload_request``, or ``None`` if its version is unknown."""
    if request.get("version") == 1:  # It names none, and came from a boot or a drain.
        is_boot = "request_servers" in request.get("parameters", {})
        return Initiator.BOOT if is_boot else Initiator.DRAIN
    if request.get("version") == _VERSION:
        return next((each for each in Initiator if each.value == request.get("initiator")), None)
    return None
