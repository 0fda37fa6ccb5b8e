"""Turns an audit file into a setting, with nothing but the cloud's hosts to go by."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.ops.audit_file.entries import Entry, load_entries
from watcher_preemptible.ops.simulation.setting import (
    Setting,
    SimulatedAudit,
    boot_parameters,
    cycle_parameters,
    for_preemption,
    for_reservation,
    for_resumption,
)
from watcher_preemptible.ops.simulation.views import places_of, project_id
from watcher_preemptible.policy.pools import Pool, PoolState
from watcher_preemptible.policy.reservations import (
    Reservation,
    ReservationParameters,
    reserved_flavor,
)
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    RESERVATION_STRATEGY,
    RESUMPTION_STRATEGY,
)

_HOST_RULES = {
    "aggregates": "host_aggregates",
    "zones": "availability_zones",
    "hosts": "compute_nodes",
}


class SimulatedPools:
    def __init__(self, file: str, read_cloud: Callable[[], Cloud]) -> None:
        # A mistake in the file shows before the cloud is read, which can take minutes.
        self._entries = load_entries(file)
        self.cloud = read_cloud()
        self._places = places_of(self.cloud)
        self._scopes = {entry.name: self._scope(entry) for entry in self._entries}

    def setting(
        self,
        values: Mapping[str, Any],
        *,
        boot_time_limit: int | None = None,
        headroom_filter: bool = False,
    ) -> Setting:
        """``values`` win over the parameters of every audit that has them."""
        for strategy, stray in (
            (RESUMPTION_STRATEGY, values.keys() - for_preemption(values)),
            (RESERVATION_STRATEGY, for_reservation(values)),
        ):
            if stray and not self._of(strategy):
                raise InvalidParameters(f"{min(stray)}: needs a {strategy} audit in the file")
        reservations = [self._reservation(each, values) for each in self._of(RESERVATION_STRATEGY)]
        values = {name: values[name] for name in values if name not in for_reservation(values)}
        audits = [self._audit(each, values) for each in self._entries]
        return Setting(
            [audit for audit, entry in zip(audits, self._entries, strict=True) if entry.acts],
            None if boot_time_limit is None else boot_parameters(values),
            boot_time_limit or 0,
            headroom_filter,
            pools=[self._pool(each, values) for each in self._of(PREEMPTION_STRATEGY)],
            reservations=reservations,
        )

    def watching(self, values: Mapping[str, Any]) -> list[Reservation]:
        """Return the reservations in watch mode, to count how they fare if nothing is done."""
        found = (self._reservation(each, values) for each in self._of(RESERVATION_STRATEGY))
        return [replace(each, state=PoolState.WATCHES) for each in found]

    def _of(self, strategy: str) -> list[Entry]:
        return [each for each in self._entries if each.strategy == strategy]

    def _pool(self, entry: Entry, values: Mapping[str, Any]) -> Pool:
        parameters = {**entry.parameters, **for_preemption(values)}
        scope = self._scopes[entry.name]
        return Pool(entry.name, entry.name, _state(entry), entry.index, parameters, scope)

    def _reservation(self, entry: Entry, values: Mapping[str, Any]) -> Reservation:
        name, given = entry.name, for_reservation(values)
        parameters, scope = {**entry.parameters, **given}, self._scopes[name]
        flavor = ReservationParameters.parse(parameters).flavor
        try:
            reserved_flavor(self.cloud.flavors, flavor)
        except InvalidParameters as error:
            raise error if "flavor" in given else entry.mistake(str(error), "parameters") from None
        return Reservation(
            name, name, _state(entry), entry.index, parameters, scope, entry.interval
        )

    def _audit(self, entry: Entry, values: Mapping[str, Any]) -> SimulatedAudit:
        hosts = frozenset(Scope.parse(self._scopes[entry.name]).hosts(*self._places))
        audit = SimulatedAudit(entry.interval, None, None, hosts, _excluded_projects(entry))
        if entry.strategy == PREEMPTION_STRATEGY:
            return replace(audit, preemption=cycle_parameters(self._pool(entry, values).parameters))
        if entry.strategy == RESERVATION_STRATEGY:
            return replace(audit, reservation_id=entry.name)
        parameters = {**entry.parameters, **for_resumption(values)}
        return replace(audit, resumption=ResumptionParameters.parse(parameters))

    def _scope(self, entry: Entry) -> list[Json]:
        """Return its hosts and its excluded projects as Watcher spells them."""
        excluded = self._rules(entry, entry.excluded, "exclude")
        projects = [{"uuid": project_id(name)} for name in _excluded_projects(entry)]
        return [
            *self._rules(entry, entry.included),
            {"exclude": [*excluded, {"projects": projects}]},
        ]

    def _rules(self, entry: Entry, listed: Mapping[str, list[str]], *keys: str) -> list[Json]:
        known = {
            "aggregates": {each["name"] for each in self._places.aggregates},
            "zones": set(self._places.zones.values()),
            "hosts": set(self._places.nodes),
        }
        kinds = [kind for kind in listed if kind in _HOST_RULES]
        for kind in kinds:
            if unknown := set(listed[kind]) - known[kind]:
                problem = f"the simulated hosts have no {kind[:-1]} named {min(unknown)}"
                raise entry.mistake(problem, "scope", *keys, kind)
        return [{_HOST_RULES[kind]: [{"name": name} for name in listed[kind]]} for kind in kinds]


def _state(entry: Entry) -> PoolState:
    return PoolState.ACTS if entry.acts else PoolState.WATCHES


def _excluded_projects(entry: Entry) -> frozenset[str]:
    return frozenset(entry.excluded.get("projects", ()))
