"""The parameters of a preemption, checked once and ready to use."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from cachetools import LRUCache, cached
from oslo_utils import strutils

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.flavor_demand import unresolvable
from watcher_preemptible.model.occurrence import OccurrenceId
from watcher_preemptible.model.request import Demand, Request, Traits
from watcher_preemptible.model.terms import PROTECTION, Initiator, SortKey, Terms
from watcher_preemptible.policy import schema, validation


@dataclass(frozen=True)
class Parameters(Terms):
    """Build one with :meth:`parse`."""

    percentages: Mapping[str, Fraction] = field(default_factory=dict)
    request_flavor: str | None = None
    request_resources: Mapping[str, int] = field(default_factory=dict)
    request_count: int = 1
    request_traits: tuple[str, ...] = ()
    request_hosts: tuple[str, ...] = ()
    request_max_per_host: int | None = None
    request_same_host: bool = False
    request_servers: tuple[str, ...] = ()
    request_expires_at: float | None = None
    max_instance_age: int | None = None
    drain_hosts: tuple[str, ...] = ()
    victim_selection: str = "preference"
    initiator: Initiator | None = None
    """Without one, it is whoever the cloud was read for."""
    stated_terms: frozenset[str] = frozenset()
    """The protective terms that were given, and are no mere defaults."""
    request_groups: Mapping[str, Any] = field(default_factory=dict)
    """The numbered groups among ``request_resources``."""
    may_move: bool = True
    request_project: str | None = None
    """Whose servers the request is for, if that is known."""
    prefers_own_hosts: bool = True
    """Whether that project's own hosts are to have the victims, where that takes no more."""
    occurrence: OccurrenceId | None = None
    """Given if the request is a reservation's."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Parameters":
        """Check an audit's parameters. Raises :class:`InvalidParameters`."""
        return _parsed(dict(values))

    @classmethod
    def parse_terms(cls, values: Mapping[str, Any]) -> "Parameters":
        """Check parameters that need no target, and return their terms alone."""
        return cls.parse({"cpu_free_percentage": 0, **values}).without_targets()

    @property
    def has_request(self) -> bool:
        return self.request_flavor is not None or bool(self.request_resources)

    @property
    def has_target(self) -> bool:
        """Parameters without one are for a report."""
        return self.has_request or bool(
            self.percentages or self.drain_hosts or self.max_instance_age
        )

    @property
    def has_only_request(self) -> bool:
        others = self.percentages or self.drain_hosts or self.max_instance_age
        return self.has_request and not others

    @property
    def by_summary(self) -> bool:
        """Whether Placement's sums alone can show that all targets are met."""
        others = self.has_request or self.max_instance_age or self.drain_hosts
        return not others and CPU_TIME not in self.percentages

    @property
    def seeks_moves(self) -> bool:
        return self.may_move and (self.has_request or bool(self.drain_hosts))

    def without_targets(self) -> "Parameters":
        """Return the terms alone, for a report on every host."""
        terms = {name: getattr(self, name) for name in Terms.__dataclass_fields__}
        return Parameters(**terms, initiator=self.initiator, stated_terms=self.stated_terms)

    def request(self, flavors: Mapping[str, Flavor]) -> Request | None:
        if self.request_flavor is not None:
            flavor = find_flavor(flavors, self.request_flavor)
            if why := unresolvable(flavor):
                raise InvalidParameters(
                    f"request_flavor: {plain(flavor.name, 80)} {why}; use request_resources"
                )
            demand = Demand.of_flavor(flavor)
        elif self.request_resources:
            demand = Demand.of_resources(self.request_resources).split(self.request_groups)
        else:
            return None
        return Request(
            replace(demand, traits=Traits.parse([*demand.traits.names(), *self.request_traits])),
            count=self.request_count,
            hosts=frozenset(self.request_hosts) or None,
            max_per_host=self.request_max_per_host,
            same_host=self.request_same_host,
        )


# Every read of the cloud parses the audits that wait, and each verification its own.
@cached(LRUCache(256), key=repr, lock=threading.Lock())
def _parsed(given: dict[str, Any]) -> Parameters:
    values = validation.validated(given, schema.PREEMPTION)
    _check_request(values)
    percentages = validation.percentages(values)
    preference = _preference(values.pop("preemption_preference"))
    rest = {n: _read(n, value) for n, value in values.items() if n not in schema.PERCENTAGE_NAMES}
    stated = frozenset(given.keys() & PROTECTION.keys())
    return Parameters(percentages=percentages, preference=preference, stated_terms=stated, **rest)


def find_flavor(
    flavors: Mapping[str, Flavor], name_or_id: str, given_as: str = "request_flavor"
) -> Flavor:
    """Look a flavor up as the ``openstack`` command does: by id, then by name."""
    by_id = (flavor for flavor in flavors.values() if flavor.id == name_or_id)
    if found := next(by_id, None) or flavors.get(name_or_id):
        return found
    raise InvalidParameters(f"{given_as}: no flavor has the name or id {plain(name_or_id, 80)}")


def _check_request(values: Mapping[str, Any]) -> None:
    kinds = [name for name in ("request_flavor", "request_resources") if name in values]
    if len(kinds) == 2:
        raise InvalidParameters("request_resources: set either it or request_flavor, not both")
    for name in schema.REQUEST_NAMES:
        default = schema.PREEMPTION["properties"][name].get("default")
        if not kinds and values.get(name) != default:
            raise InvalidParameters(f"{name}: needs request_flavor or request_resources")


def _read(name: str, value: Any) -> Any:
    """Return a parameter that the schema has passed, as its field's type."""
    match name:
        case "request_flavor":
            return str(value)
        case "request_resources":
            return {validation.resource_class(name, key): amount for key, amount in value.items()}
        case "request_traits":
            return tuple(map(str.upper, _names(name, value)))
        case "request_hosts" | "request_servers" | "drain_hosts":
            return _names(name, value)
        case "request_same_host" | "skip_locked":
            return strutils.bool_from_string(value)
        case "preemption_mode" | "victim_selection":
            return value.strip().lower()
        case "request_expires_at":
            try:
                return to_seconds(value)
            except ValueError as error:
                raise validation.invalid(name, value, "give an ISO 8601 time") from error
    return value


def _names(name: str, value: str | list[str]) -> tuple[str, ...]:
    """Read a list, or the text that people type for one: ``a,b`` or ``['a', 'b']``."""
    names = tuple(re.findall(r"""[^\s,'"\[\]]+""", value) if isinstance(value, str) else value)
    if len(names) > (most := schema.PREEMPTION["properties"][name].get("maxItems", len(names))):
        raise validation.invalid(name, value, f"must list at most {most}")
    return names


def _preference(value: object) -> tuple[SortKey, ...]:
    # The schema lets through only pairs of key and direction, however they are punctuated.
    pairs = re.findall(r"(resource:)?(\w+)\W+(\w+)", _text(value).lower())
    return tuple(
        SortKey(
            validation.resource_class("preemption_preference", key) if prefix else key,
            descending=direction != "asc",
        )
        for prefix, key, direction in pairs
    )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else " ".join(map(_text, value))
