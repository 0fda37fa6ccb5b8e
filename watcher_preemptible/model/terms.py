"""The terms on which a host's spot servers may be preempted, and who may preempt there."""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from watcher_preemptible.model.flavor import DELETE, SHELVE, Flavor

ProjectShares = Mapping[str, Mapping[str, float]]
"""Each project's share of what spot servers hold, by pool. Hosts in no pool are under ``""``."""


class Initiator(str, enum.Enum):
    """What asks for a preemption. Snapshots and requests store the values."""

    BOOT = "boot"
    CYCLE = "cycle"
    """An acting pool's own."""
    DRAIN = "drain"
    """``drain`` or ``spare reserve``."""
    FORCED_DRAIN = "forced-drain"
    RESERVATION = "reservation"
    WATCHING_RESERVATION = "watching-reservation"
    """One whose plans run only if a person starts them."""
    ONE_SHOT = "one-shot"
    """Any other audit, or a plan that a person starts."""

    @property
    def has_own_terms(self) -> bool:
        """Whether it is an audit with terms and a preference, where the others take the pools'."""
        return self in (Initiator.CYCLE, Initiator.ONE_SHOT)


class Governance(str, enum.Enum):
    """What the pools make of a host. Snapshots store the values."""

    ACTS = "acts"
    WATCHES = "watches"
    SUSPENDED = "suspended"
    EXCLUDED = "excluded"
    """A pool excludes the host, and none governs it."""
    INVALID = "unresolved"
    """A pool that covers the host has invalid parameters."""
    CANCELLED = "cancelled"
    """Only cancelled pools cover the host. They set terms, but govern nothing."""
    NO_POOL = "none"

    def admits(self, initiator: Initiator) -> bool:
        """Return whether that initiator may preempt or move servers on such a host."""
        if self is Governance.WATCHES:
            by_hand = Initiator.ONE_SHOT, Initiator.FORCED_DRAIN, Initiator.WATCHING_RESERVATION
            return initiator in by_hand
        if self.is_ungoverned:
            return initiator in (Initiator.ONE_SHOT, Initiator.DRAIN, Initiator.FORCED_DRAIN)
        return self is Governance.ACTS

    @property
    def is_ungoverned(self) -> bool:
        return self in (Governance.CANCELLED, Governance.NO_POOL)


@dataclass(frozen=True, slots=True)
class SortKey:
    key: str
    """``age``, ``project_usage``, ``cpu_time``, or a resource class."""
    descending: bool

    def __str__(self) -> str:
        key = f"resource:{self.key}" if self.key.isupper() else self.key
        return f"{key}:{'dec' if self.descending else 'asc'}"


def _strictness(limit: int | None) -> tuple[bool, int]:
    return limit is not None, -(limit or 0)


#: For each term that protects, a key by which the most protective value is the largest.
PROTECTION: Mapping[str, Callable[[Any], Any]] = {
    "min_instance_age": int,
    "preemption_mode": lambda mode: mode == SHELVE,
    "notice_seconds": int,
    "shutdown_seconds": int,
    "skip_locked": bool,
    "max_preemptions": _strictness,
    "max_preemptions_per_hour": _strictness,
}
PREFERENCE = "preemption_preference"
TERM_NAMES = (*PROTECTION, PREFERENCE)


@dataclass(frozen=True)
class Terms:
    min_instance_age: int = 3600
    preference: tuple[SortKey, ...] = (SortKey("age", descending=True),)
    preemption_mode: str = DELETE
    max_preemptions: int | None = None
    max_preemptions_per_hour: int | None = None
    skip_locked: bool = False
    notice_seconds: int = 0
    shutdown_seconds: int = 0
    forced: bool = False
    """Whether every minimum age and notice is overridden, even a flavor's."""

    def strengthened_by(self, other: "Terms", names: Iterable[str] = PROTECTION) -> "Terms":
        """Return these terms, with each of the named ones that protects more in ``other``."""
        stronger = {
            name: max(getattr(self, name), getattr(other, name), key=PROTECTION[name])
            for name in names
        }
        return replace(self, **stronger)

    # A flavor's property wins over these terms. If the flavor has changed since the boot, and
    # only one of its two versions has the property, the other version stands for these terms.

    def action_for(self, flavor: Flavor) -> str:
        own = flavor.terms
        if own.policy is None or (own.policy == DELETE and "policy" in own.set_only_once):
            return self.preemption_mode
        return own.policy

    def notice_for(self, flavor: Flavor) -> int:
        return 0 if self.forced else flavor.terms.seconds("notice", self.notice_seconds)

    def min_age_for(self, flavor: Flavor) -> int:
        return 0 if self.forced else flavor.terms.seconds("min_age", self.min_instance_age)

    def value_of(self, name: str) -> str | int | None:
        """Return a term as the strategy's parameter of that name spells it."""
        if name == PREFERENCE:
            return ",".join(map(str, self.preference))
        value: str | int | None = getattr(self, name)
        return value


NO_PROTECTION = Terms(min_instance_age=0)


@dataclass(frozen=True, slots=True)
class HourlyLimit:
    """A pool's limit on victims, which counts those on its own hosts."""

    pool: str
    most: int
    used: int = 0

    @property
    def left(self) -> int:
        return max(0, self.most - self.used)


@dataclass(frozen=True)
class HostPolicy:
    """All that the pools say about one host, apart from the servers that they exclude."""

    governance: Governance = Governance.NO_POOL
    pool: str | None = None
    """The pool that is the reason for its governance."""
    terms: Terms = NO_PROTECTION
    """The most protective of all the pools that bind there, with the governing one's preference."""
    hourly_limits: tuple[HourlyLimit, ...] = ()


IN_NO_POOL = HostPolicy()
