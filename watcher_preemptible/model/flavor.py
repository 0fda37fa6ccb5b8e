"""A flavor, and the terms that its ``lifecycle:`` properties set."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from watcher_preemptible.model.cpu_time import cpu_time

FLAG = "lifecycle:preemptable"
MISSPELT_FLAG = "lifecycle:preemptible"
POLICY = "lifecycle:preempt_policy"
NOTICE = "lifecycle:preempt_notice"
PRIORITY = "lifecycle:preempt_priority"
MIN_AGE = "lifecycle:min_age"
MAX_AGE = "lifecycle:max_age"
MIGRATE = "lifecycle:preempt_migrate"

DELETE = "delete"
SHELVE = "shelve"
# A notice keeps one of the applier's workers busy for as long as it lasts.
MAX_NOTICE_SECONDS = 3600

NUMBER_RANGES = {
    NOTICE: range(MAX_NOTICE_SECONDS + 1),
    PRIORITY: range(-(10**9), 10**9 + 1),
    MIN_AGE: range(10**9 + 1),
    MAX_AGE: range(1, 10**9 + 1),
}


@dataclass(frozen=True, slots=True)
class LifecycleSpecs:
    """How a spot flavor's servers may be preempted. ``None`` leaves it to the audit."""

    policy: str | None
    notice: int | None
    priority: int
    min_age: int | None
    max_age: int | None
    movable: bool
    invalid: tuple[str, ...]
    """The properties whose value makes no sense."""


# Compared by identity, which makes a flavor a cheap key among many instances.
@dataclass(frozen=True, eq=False)
class Flavor:
    name: str
    vcpus: int
    ram: int
    disk: int
    ephemeral: int = 0
    swap: int = 0
    extra_specs: Mapping[str, str] = field(default_factory=dict)
    id: str | None = None

    @cached_property
    def preemptible(self) -> bool:
        return is_preemptible(self.extra_specs)

    @cached_property
    def cpu_time(self) -> Fraction:
        return cpu_time(self.vcpus, self.extra_specs)

    @cached_property
    def terms(self) -> LifecycleSpecs:
        invalid = []
        numbers = {}
        for key, allowed in NUMBER_RANGES.items():
            if (text := self.extra_specs.get(key)) is None:
                continue
            if re.fullmatch(r"\s*-?[0-9]{1,10}\s*", text) and int(text) in allowed:
                numbers[key] = int(text)
            else:
                invalid.append(key)
        policy = self.extra_specs.get(POLICY)
        if policy is not None and (policy := policy.strip().lower()) not in (DELETE, SHELVE):
            invalid.append(POLICY)
        migrate = self.extra_specs.get(MIGRATE, "false").strip().lower()
        if migrate not in ("true", "false"):
            invalid.append(MIGRATE)
        return LifecycleSpecs(
            policy=policy,
            notice=numbers.get(NOTICE),
            priority=numbers.get(PRIORITY, 0),
            min_age=numbers.get(MIN_AGE),
            max_age=numbers.get(MAX_AGE),
            movable=migrate == "true" and self.preemptible,
            invalid=tuple(invalid),
        )


def is_preemptible(extra_specs: Mapping[str, str]) -> bool:
    return extra_specs.get(FLAG, "").lower() == "true"
