"""Watcher's audits: what they ask for, and which of them are pools."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.request import AcceptedSet
from watcher_preemptible.policy import schema
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Pool

GOAL = "workload_optimization"
PREEMPTION_STRATEGY = "workload_preemption"
REQUEST_STRATEGY = "workload_request"
RESUMPTION_STRATEGY = "workload_resumption"

FILE_PREFIX = "preemptible:"
RETIRED_PREFIX = "retired:"
BOOT_PREFIX = "room-for-"
DRAIN_PREFIX = "drain-"

_VERSION = 1
_IN_FORCE = ("PENDING", "ONGOING", "SUSPENDED", "FAILED")
_CALLED_OFF = {"CANCELLED": "cancelled", "SUSPENDED": "suspended", "DELETED": "archived"}


def request(parameters: Mapping[str, Any], overrides: Collection[str], **more: Any) -> Any:
    """Return the parameters of a ``workload_request`` audit."""
    own = {"version": _VERSION, "parameters": parameters, "overrides": sorted(overrides)}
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
    overrides: frozenset[str] | None = None
    shortlist: Mapping[str, Any] = field(default_factory=dict)
    binding: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, row: Mapping[str, Any]) -> "AuditRecord":
        parameters, scope, overrides = row["parameters"] or {}, row["scope"] or [], None
        shortlist, binding = {}, {}
        if isinstance(own := parameters.get("request"), dict) and own.get("version") == _VERSION:
            parameters, overrides = own.get("parameters", {}), frozenset(own.get("overrides", ()))
            scope, shortlist = scope or own.get("scope", []), own.get("shortlist", {})
            binding = own.get("binding", {})
        elif row["name"].startswith(BOOT_PREFIX) and "request_servers" in parameters:
            # A scheduler of the first release sends every option, written in nova.conf or not.
            rules = schema.PREEMPTION["properties"]
            overrides = frozenset(
                name
                for name in schema.CONDUCT_NAMES
                if name in parameters and parameters[name] != rules[name].get("default")
            )
        start, end = (row[key] and to_seconds(row[key]) for key in ("start_time", "end_time"))
        return cls(
            *(row["uuid"], row["state"], parameters, scope, to_seconds(row["created_at"])),
            *(row["audit_type"] == "CONTINUOUS", row["name"], bool(row["auto_trigger"])),
            *(start, end),
            overrides=overrides,
            shortlist=shortlist,
            binding=binding,
        )

    def preemption(self) -> Parameters:
        """Raises :class:`InvalidParameters`."""
        if "request" in self.parameters:
            raise InvalidParameters(f"request: this release reads only version {_VERSION}")
        parameters = Parameters.parse(self.parameters)
        cells = self.shortlist.get("cells", {})
        if parameters.request_servers:  # Only a scheduler that names cells waits for a move.
            parameters = replace(parameters, may_move=bool(cells), request_cells=cells)
        if self.overrides is None:
            return parameters
        nodes, shares = (self.shortlist.get(key, {}) for key in ("nodes", "shares"))
        if (accepted := self.binding.get("accepted")) is not None:
            accepted = tuple(AcceptedSet(s["victims"], s["count"]) for s in accepted)
        return replace(
            parameters,
            overrides=self.overrides,
            request_nodes=nodes,
            project_shares=shares,
            request_groups=self.binding.get("numbered", {}),
            accepted=accepted,
        )

    @property
    def called_off(self) -> str | None:
        """How its operator ended it, if they did. Watcher cannot cancel a failed audit."""
        retired = "retired" if self.name.startswith(RETIRED_PREFIX) else None
        return _CALLED_OFF.get(self.state, retired)

    @property
    def short_name(self) -> str:
        """Its name in the audit file, if it comes from there."""
        return self.name.removeprefix(FILE_PREFIX)

    def in_force(self, now: float) -> bool:
        timely = (self.start or now) <= now <= (self.end or now)
        return timely and self.state in _IN_FORCE and not self.name.startswith(RETIRED_PREFIX)


def pools_among(continuous: Iterable[AuditRecord], now: float) -> list[Pool]:
    """Take the continuous audits of the preemption strategy."""
    return [
        Pool(
            *(audit.id, audit.short_name, audit.auto_trigger and audit.state != "SUSPENDED"),
            *(audit.created, audit.parameters, audit.scope),
        )
        for audit in continuous
        if audit.in_force(now)
    ]
