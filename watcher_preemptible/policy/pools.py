"""A pool as Watcher stores it, and what it comes to on today's hosts."""

import contextlib
import enum
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.common.errors import CloudUnreadable, InvalidParameters
from watcher_preemptible.model.terms import TERM_NAMES, Terms
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Places, Scope

CLOSED_BY_FAULT = "has invalid parameters, so nobody is preempted on its hosts"
_UNRESOLVED = (
    "has a scope that cannot be resolved, so it governs no host, and its terms and exclusions "
    "apply to all hosts"
)


class PoolState(enum.Enum):
    """The values are what operators read."""

    ACTS = "acts"
    WATCHES = "watches"
    SUSPENDED = "suspended"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Pool:
    """A continuous preemption audit that has begun, and has neither ended nor been retired."""

    id: str
    name: str
    state: PoolState
    created: float
    parameters: Mapping[str, Any]
    scope: Sequence[Any]

    @property
    def acts(self) -> bool:
        return self.state is PoolState.ACTS

    def valid_parameters(self) -> Parameters | None:
        with contextlib.suppress(InvalidParameters):
            return Parameters.parse(self.parameters)
        return None


@dataclass(frozen=True, eq=False)
class ResolvedPool:
    """What could not be resolved is ``None``, and ``fault`` says why."""

    pool: Pool
    scope: Scope
    """As much of it as can be understood."""
    terms: Terms
    """Likewise."""
    parameters: Parameters | None
    hosts: frozenset[str] | None
    """Those of the places' nodes that it covers."""
    size: int
    """How many compute services it covers. Whoever reads only a few hosts knows that too."""
    fault: str | None

    @classmethod
    def of(cls, pool: Pool, places: Places, unknown_projects: Collection[str]) -> "ResolvedPool":
        scope = Scope.salvage(pool.scope)
        parameters = hosts = fault = None
        try:
            parameters = Parameters.parse(pool.parameters)
        except InvalidParameters as error:
            fault = str(error)
        try:
            scope.check_projects(unknown_projects)
            hosts = frozenset(scope.hosts(*places).intersection(places.nodes))
        except CloudUnreadable as error:
            fault = str(error)
        size = len(scope.known_hosts(places.zones, places.aggregates, {}))
        terms = parameters or _valid_terms(pool.parameters)
        return cls(pool, scope, terms, parameters, hosts, size, fault)

    @property
    def name(self) -> str:
        return self.pool.name

    @property
    def effect_of_fault(self) -> str:
        """What its fault means for preemption, in words that follow its name."""
        return _UNRESOLVED if self.hosts is None else CLOSED_BY_FAULT


def _valid_terms(values: Mapping[str, Any]) -> Terms:
    """Return the terms among invalid parameters that are valid by themselves."""
    valid = {}
    for name in values.keys() & TERM_NAMES:
        with contextlib.suppress(InvalidParameters):
            Parameters.parse_terms({name: values[name]})
            valid[name] = values[name]
    return Parameters.parse_terms(valid)
