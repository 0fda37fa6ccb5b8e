"""The terms on which a host's spot servers may be preempted."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from watcher_preemptible.model.flavor import DELETE, Flavor

ProjectShares = Mapping[str, Mapping[str, float]]
"""Each project's share of what spot servers hold, by pool. Hosts in no pool are under ``""``."""


class Stance(str, enum.Enum):
    """Whether the pools let a boot or a drain preempt on a host. The values are snapshot keys."""

    ACTS = "acts"
    WATCHES = "watches"
    EXCLUDED = "excluded"
    UNRESOLVED = "unresolved"


@dataclass(frozen=True, slots=True)
class SortKey:
    key: str
    """``age``, ``project_usage``, ``cpu_time``, or a resource class."""
    descending: bool

    def __str__(self) -> str:
        key = f"resource:{self.key}" if self.key.isupper() else self.key
        return f"{key}:{'dec' if self.descending else 'asc'}"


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
    stance: Stance = Stance.ACTS
    pool: str | None = None
    """The pool that gives the stance."""

    def action_for(self, flavor: Flavor) -> str:
        return flavor.terms.policy or self.preemption_mode

    def notice_for(self, flavor: Flavor) -> int:
        return self.notice_seconds if (own := flavor.terms.notice) is None else own

    def min_age_for(self, flavor: Flavor) -> int:
        return self.min_instance_age if (own := flavor.terms.min_age) is None else own

    def value_of(self, name: str) -> str | int | None:
        """Return a term as the strategy's parameter of that name spells it."""
        if name == "preemption_preference":
            return ",".join(map(str, self.preference))
        value: str | int | None = getattr(self, name)
        return value
