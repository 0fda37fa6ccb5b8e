"""A flavor, and the terms that its ``lifecycle:`` properties set."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
GROUP = "lifecycle:preempt_group"

DELETE = "delete"
SHELVE = "shelve"
TOGETHER = "together"
APART = "apart"
# A notice keeps one of the applier's workers busy for as long as it lasts.
MAX_NOTICE_SECONDS = 3600

NUMBER_RANGES = {
    NOTICE: range(MAX_NOTICE_SECONDS + 1),
    PRIORITY: range(-(10**9), 10**9 + 1),
    MIN_AGE: range(10**9 + 1),
    MAX_AGE: range(1, 10**9 + 1),
}
CHOICES = {POLICY: (DELETE, SHELVE), MIGRATE: ("true", "false"), GROUP: (TOGETHER, APART)}
TERM_KEYS = (*CHOICES, *NUMBER_RANGES)

_NAMESPACE = "lifecycle"
_KEYS_BY_NAME = {key.partition(":")[2]: key for key in (FLAG, *TERM_KEYS)}
# What somebody writes who remembers the pool's parameter, or only a part of the key.
_KEYS_BY_OTHER_NAME = {
    "preemption_mode": POLICY,
    "notice_seconds": NOTICE,
    "min_instance_age": MIN_AGE,
    "max_instance_age": MAX_AGE,
    **{name.removeprefix("preempt_"): key for name, key in _KEYS_BY_NAME.items()},
}
_SIMILARITY = 0.75
# A server that goes together with others can go for their sake, so that protects it least.
_GROUP_RULES_BY_PROTECTION = (TOGETHER, None, APART)


@dataclass(frozen=True, slots=True)
class LifecycleSpecs:
    """How a spot flavor's servers may be preempted. ``None`` leaves it to the audit."""

    policy: str | None
    notice: int | None
    priority: int
    min_age: int | None
    max_age: int | None
    movable: bool
    group: str | None
    """How the members of a server group go: ``TOGETHER``, ``APART``, or with no regard to it."""
    invalid: tuple[str, ...]
    """The properties whose value makes no sense, or whose key is misspelt."""
    set_only_once: frozenset[str] = frozenset()
    """The fields that the flavor set either at the boot or now, but not both times."""

    def seconds(self, name: str, otherwise: int) -> int:
        """Return the ``notice``, ``min_age`` or ``max_age`` that holds, given the audit's."""
        own: int | None = getattr(self, name)
        if own is None:
            return otherwise
        return max(own, otherwise) if name in self.set_only_once else own

    def strengthened_by(self, other: "LifecycleSpecs") -> "LifecycleSpecs":
        """Return the more protective value of each property."""
        larger, set_only_once = {}, set()
        for name in "policy", "notice", "min_age", "max_age":
            values = {getattr(self, name), getattr(other, name)}
            larger[name] = max(values - {None}, default=None)  # "shelve" sorts after "delete".
            if None in values and len(values) == 2:
                set_only_once.add(name)
        return LifecycleSpecs(
            **larger,
            priority=max(self.priority, other.priority),
            movable=self.movable or other.movable,
            group=max(self.group, other.group, key=_GROUP_RULES_BY_PROTECTION.index),
            invalid=tuple(dict.fromkeys(self.invalid + other.invalid)),
            set_only_once=frozenset(set_only_once),
        )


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
    current_specs: Mapping[str, str] | None = None
    """In a server's copy of a flavor: the flavor's properties now, if its terms have changed."""

    @cached_property
    def preemptible(self) -> bool:
        return is_preemptible(self.extra_specs)

    @cached_property
    def cpu_time(self) -> Fraction:
        return cpu_time(self.vcpus, self.extra_specs)

    @cached_property
    def terms(self) -> LifecycleSpecs:
        """What its properties set. Of two versions, the more protective value holds."""
        terms = _read_terms(self.extra_specs)
        if self.current_specs is None:
            return terms
        return terms.strengthened_by(_read_terms(self.current_specs))

    def with_changes_of(self, current: "Flavor | None") -> "Flavor":
        """Return a server's copy of a flavor, as later changes to that flavor leave it."""
        if current and self.preemptible and current.preemptible and current.terms != self.terms:
            return replace(self, current_specs=current.extra_specs)
        return self


def is_preemptible(extra_specs: Mapping[str, str]) -> bool:
    return extra_specs.get(FLAG, "").lower() == "true"


def key_meant_by(key: str) -> str | None:
    """Return the key of ours that another one resembles, if it does."""
    if key in _KEYS_BY_NAME.values():
        return None
    namespace, _colon, name = key.strip().lower().rpartition(":")
    if namespace and not difflib.get_close_matches(namespace, [_NAMESPACE], 1, _SIMILARITY):
        return None
    # Without a namespace, a word such as "priority" may well be another tool's.
    known = {**_KEYS_BY_OTHER_NAME, **_KEYS_BY_NAME} if namespace else _KEYS_BY_NAME
    if not namespace and name in _KEYS_BY_OTHER_NAME.keys() - _KEYS_BY_NAME.keys():
        return None
    similarity = 0 if namespace and name.startswith("preempt") else _SIMILARITY
    closest = difflib.get_close_matches(name, known, 1, similarity)
    return known[closest[0]] if closest else None


def _read_terms(specs: Mapping[str, str]) -> LifecycleSpecs:
    invalid = []
    numbers = {}
    for key, allowed in NUMBER_RANGES.items():
        if (text := specs.get(key)) is None:
            continue
        if re.fullmatch(r"\s*-?[0-9]{1,10}\s*", text) and int(text) in allowed:
            numbers[key] = int(text)
        else:
            invalid.append(key)
    words = {key: specs[key].strip().lower() for key in CHOICES if key in specs}
    invalid += [key for key, word in words.items() if word not in CHOICES[key]]
    is_spot = is_preemptible(specs)
    # A misspelt key may have been meant to protect.
    invalid += sorted(filter(key_meant_by, specs))
    return LifecycleSpecs(
        policy=words.get(POLICY),
        notice=numbers.get(NOTICE),
        priority=numbers.get(PRIORITY, 0),
        min_age=numbers.get(MIN_AGE),
        max_age=numbers.get(MAX_AGE),
        movable=is_spot and words.get(MIGRATE) == "true",
        group=words.get(GROUP) if is_spot and GROUP not in invalid else None,
        invalid=tuple(invalid),
    )
