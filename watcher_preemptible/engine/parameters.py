"""The parameters of a preemption, checked once and ready to use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from watcher_preemptible.engine import schema, validation
from watcher_preemptible.engine.demand import Demand, Request, Traits
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.flavor import DELETE, Flavor
from watcher_preemptible.engine.text import plain
from watcher_preemptible.engine.times import to_seconds


@dataclass(frozen=True, slots=True)
class SortKey:
    key: str
    """``age``, ``project_usage``, ``cpu_time``, or a resource class."""
    descending: bool


@dataclass(frozen=True)
class Parameters:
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
    min_instance_age: int = 3600
    preference: tuple[SortKey, ...] = (SortKey("age", descending=True),)
    preemption_mode: str = DELETE
    victim_selection: str = "preference"
    max_preemptions: int | None = None
    max_preemptions_per_hour: int | None = None
    skip_locked: bool = False
    notice_seconds: int = 0
    shutdown_seconds: int = 0

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Parameters":
        """Check an audit's parameters. Raises :class:`InvalidParameters`."""
        values = validation.validated(values, schema.PREEMPTION)
        _check_request(values)
        flavor = values.get("request_flavor")
        return cls(
            percentages=validation.percentages(values),
            request_flavor=None if flavor is None else str(flavor),
            request_resources={
                validation.resource_class("request_resources", name): amount
                for name, amount in values.get("request_resources", {}).items()
            },
            request_count=values["request_count"],
            request_traits=tuple(name.upper() for name in _names(values, "request_traits")),
            request_hosts=_names(values, "request_hosts"),
            request_max_per_host=values.get("request_max_per_host"),
            request_same_host=_boolean(values.get("request_same_host")),
            request_servers=_names(values, "request_servers"),
            request_expires_at=_expiry(values.get("request_expires_at")),
            max_instance_age=values.get("max_instance_age"),
            drain_hosts=_names(values, "drain_hosts"),
            min_instance_age=values["min_instance_age"],
            preference=_preference(values["preemption_preference"]),
            preemption_mode=values["preemption_mode"].strip().lower(),
            victim_selection=values["victim_selection"].strip().lower(),
            max_preemptions=values.get("max_preemptions"),
            max_preemptions_per_hour=values.get("max_preemptions_per_hour"),
            skip_locked=_boolean(values["skip_locked"]),
            notice_seconds=values["notice_seconds"],
            shutdown_seconds=values["shutdown_seconds"],
        )

    @property
    def has_request(self) -> bool:
        return self.request_flavor is not None or bool(self.request_resources)

    def request(self, flavors: Mapping[str, Flavor]) -> Request | None:
        if self.request_flavor is not None:
            demand = Demand.of_flavor(find_flavor(flavors, self.request_flavor))
        elif self.request_resources:
            demand = Demand.of_resources(self.request_resources)
        else:
            return None
        return Request(
            Demand(demand.needs, Traits.parse([*demand.traits.names(), *self.request_traits])),
            count=self.request_count,
            hosts=frozenset(self.request_hosts) or None,
            max_per_host=self.request_max_per_host,
            same_host=self.request_same_host,
        )

    def action_for(self, flavor: Flavor) -> str:
        return flavor.terms.policy or self.preemption_mode

    def notice_for(self, flavor: Flavor) -> int:
        return self.notice_seconds if flavor.terms.notice is None else flavor.terms.notice

    def min_age_for(self, flavor: Flavor) -> int:
        return self.min_instance_age if flavor.terms.min_age is None else flavor.terms.min_age


def find_flavor(flavors: Mapping[str, Flavor], name_or_id: str) -> Flavor:
    """Look a flavor up as the ``openstack`` command does: by id, then by name."""
    by_id = (flavor for flavor in flavors.values() if flavor.id == name_or_id)
    if found := next(by_id, None) or flavors.get(name_or_id):
        return found
    raise InvalidParameters(f"request_flavor: no flavor has the name or id {plain(name_or_id, 80)}")


def _check_request(values: Mapping[str, Any]) -> None:
    kinds = [name for name in ("request_flavor", "request_resources") if name in values]
    if len(kinds) == 2:
        raise InvalidParameters("request_resources: set either it or request_flavor, not both")
    for name in schema.REQUEST_NAMES:
        default = schema.PREEMPTION["properties"][name].get("default")
        if not kinds and values.get(name) != default:
            raise InvalidParameters(f"{name}: needs request_flavor or request_resources")


def _boolean(value: object) -> bool:
    return str(value).strip().lower() in ("true", "yes")


def _names(values: Mapping[str, Any], name: str) -> tuple[str, ...]:
    """Read a list, or the text that people type for one: ``a,b`` or ``['a', 'b']``."""
    value = values.get(name, ())
    names = tuple(re.findall(r"""[^\s,'"\[\]]+""", value) if isinstance(value, str) else value)
    if len(names) > (most := schema.PREEMPTION["properties"][name].get("maxItems", len(names))):
        raise validation.invalid(name, value, f"Must be at most {most}.")
    return names


def _expiry(text: str | None) -> float | None:
    try:
        return None if text is None else to_seconds(text)
    except ValueError as error:
        raise validation.invalid("request_expires_at", text, "Give an ISO 8601 time.") from error


def _preference(value: object) -> tuple[SortKey, ...]:
    # The schema lets through only pairs of key and direction, however they are punctuated.
    text = value if isinstance(value, str) else " ".join(_flattened(value))
    return tuple(
        SortKey(
            validation.resource_class("preemption_preference", key) if prefix else key,
            descending=direction != "asc",
        )
        for prefix, key, direction in re.findall(r"(resource:)?(\w+)\W+(\w+)", text.lower())
    )


def _flattened(pairs: Any) -> list[str]:
    return [pair if isinstance(pair, str) else " ".join(pair) for pair in pairs]
