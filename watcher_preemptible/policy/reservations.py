"""A reservation as Watcher stores it, and what it comes to on today's hosts."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from cachetools import LRUCache, cached

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.model.flavor import DELETE, MAX_NOTICE_SECONDS, Flavor
from watcher_preemptible.model.flavor_demand import unresolvable
from watcher_preemptible.model.host_owners import HostOwners, hosts_of_others
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId
from watcher_preemptible.model.request import Demand, Request
from watcher_preemptible.model.terms import NO_PROTECTION, Initiator, Terms
from watcher_preemptible.policy import schema, validation
from watcher_preemptible.policy.parameters import Parameters, find_flavor
from watcher_preemptible.policy.pools import PoolState
from watcher_preemptible.policy.schedule import Schedule
from watcher_preemptible.policy.scope import Places, Scope

# What Nova is given to free a victim's room. A shelve or a move copies a disk or the memory.
DELETE_MARGIN, COPY_MARGIN = 60, 300
LONGEST_MARGIN = 3600
_MARGIN = "margin_seconds"
# One cycle to begin with, and another for what its plan has left undone.
_CYCLES = 2
_LONGEST_SHUTDOWN = schema.PREEMPTION["properties"]["shutdown_seconds"]["maximum"]
_LONGEST_LEAD = MAX_NOTICE_SECONDS + _LONGEST_SHUTDOWN + LONGEST_MARGIN


@dataclass(frozen=True)
class ReservationParameters:
    """Build one with :meth:`parse`."""

    flavor: str
    count: int
    schedule: Schedule
    seconds: int
    project: str | None = None
    margin_seconds: int | None = None

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "ReservationParameters":
        """Check an audit's parameters. Raises :class:`InvalidParameters`."""
        return _parsed(dict(values))

    def periods(self, now: float) -> list[tuple[float, float]]:
        """Return the start and the end of the occurrence that lasts, if one does, and of the next.

        Each ends when the next starts, at the latest.
        """
        last, following = self.schedule.around(now)
        after_that = self.schedule.around(following)[1]
        both = (last, following), (following, after_that)
        periods = [(start, min(start + self.seconds, latest)) for start, latest in both]
        return [(start, end) for start, end in periods if now < end]


# The scheduler reads every reservation again each few seconds.
@cached(LRUCache(256), key=repr, lock=threading.Lock())
def _parsed(given: dict[str, Any]) -> ReservationParameters:
    values = validation.validated(given, schema.RESERVATION)
    options = values.get("options", {})
    for name in sorted(options.keys() - {_MARGIN}):
        raise InvalidParameters(
            f"options: {plain(name, 60)}: no such option; the only one is {_MARGIN}"
        )
    margin = options.get(_MARGIN)
    if margin is not None and not (type(margin) is int and 0 <= margin <= LONGEST_MARGIN):
        raise validation.invalid(f"options: {_MARGIN}", margin, f"give 0 to {LONGEST_MARGIN}")
    return ReservationParameters(
        flavor=str(values["flavor"]),
        count=values["count"],
        schedule=Schedule.parse(values["starts"], values["timezone"]),
        seconds=values["seconds"],
        project=str(values["project"]).strip() if "project" in values else None,
        margin_seconds=margin,
    )


@dataclass(frozen=True)
class Reservation:
    """A continuous reservation audit that has begun, and has neither ended nor been retired."""

    id: str
    name: str
    state: PoolState
    created: float
    parameters: Mapping[str, Any]
    scope: Sequence[Any]
    interval: int | None
    """The seconds between its cycles. There are none if Watcher has a cron expression for them."""
    end: float | None = None
    """When its audit ends, if ever."""

    @property
    def acts(self) -> bool:
        return self.state is PoolState.ACTS

    @property
    def initiator(self) -> Initiator:
        is_watching = self.state is PoolState.WATCHES
        return Initiator.WATCHING_RESERVATION if is_watching else Initiator.RESERVATION

    def may_keep_out_on_demand(self, now: float) -> bool:
        """Return whether it is one project's, and near enough for that, whatever the terms are."""
        with contextlib.suppress(InvalidParameters):
            own = ReservationParameters.parse(self.parameters)
            lead = _LONGEST_LEAD + _CYCLES * (self.interval or 0)
            return bool(self.acts and own.project) and now >= own.periods(now)[0][0] - lead
        return False

    def preemption(self, moment: float) -> Parameters:
        """Return what to achieve for all servers of the occurrence that lasts then, or the next.

        Raises :class:`InvalidParameters`.
        """
        own = ReservationParameters.parse(self.parameters)
        start, end = own.periods(moment)[0]
        return Parameters(
            initiator=self.initiator,
            request_flavor=own.flavor,
            request_count=own.count,
            request_project=own.project,
            request_expires_at=end,
            victim_selection="fewest",
            occurrence=OccurrenceId(self.id, self.name, start),
        )


@dataclass(frozen=True, eq=False)
class ResolvedReservation:
    reservation: Reservation
    parameters: ReservationParameters
    scope: Scope
    flavor: Flavor
    request: Request
    terms: Terms
    """The most protective of its hosts' pools."""
    spot_flavors: Collection[Flavor]

    @classmethod
    def of(
        cls,
        reservation: Reservation,
        places: Places,
        flavors: Mapping[str, Flavor],
        owners: HostOwners,
        unknown_projects: Collection[str],
        terms_on: Callable[[Iterable[str]], Iterable[Terms]],
    ) -> "ResolvedReservation":
        """Raises :class:`PreemptibleError` with what is wrong with it."""
        parameters = ReservationParameters.parse(reservation.parameters)
        if not reservation.interval:
            raise InvalidParameters(
                "interval: a reservation needs a number of seconds, not a cron expression"
            )
        if parameters.project in unknown_projects:
            raise InvalidParameters(
                f"project: no project has the id {plain(parameters.project, 80)}"
            )
        flavor, scope = reserved_flavor(flavors, parameters.flavor), Scope.parse(reservation.scope)
        scope.check_projects(unknown_projects)
        in_scope = scope.hosts(*places).intersection(places.nodes)
        hosts = frozenset(in_scope - hosts_of_others(parameters.project, owners, in_scope))
        return cls(
            reservation,
            parameters,
            scope,
            flavor,
            Request(Demand.of_flavor(flavor), parameters.count, hosts),
            reduce(Terms.strengthened_by, terms_on(hosts), NO_PROTECTION),
            [each for each in flavors.values() if each.preemptible],
        )

    def occurrences(self, now: float) -> list[Occurrence]:
        """Return the one that lasts, if one does, and the next, unless its audit ends before."""
        own, ends_at = self.reservation, self.reservation.end
        on_its_terms = [(flavor, self.terms) for flavor in self.spot_flavors]
        lead = self.lead_seconds(on_its_terms, any(f.terms.movable for f in self.spot_flavors))
        return [
            Occurrence(
                id=OccurrenceId(own.id, own.name, start),
                end=end,
                flavor=self.flavor,
                project_id=self.parameters.project,
                request=self.request,
                clearing_from=start - lead,
                terms=self.terms,
            )
            for start, end in self.parameters.periods(now)
            if ends_at is None or start < ends_at
        ]

    def lead_seconds(self, victims: Sequence[tuple[Flavor, Terms]], with_moves: bool) -> int:
        """Return how long before a start a cycle must plan, for such victims to be gone in time."""
        notice = max((terms.notice_for(flavor) for flavor, terms in victims), default=0)
        shutdown = max((terms.shutdown_seconds for _flavor, terms in victims), default=0)
        copies = with_moves or any(terms.action_for(flavor) != DELETE for flavor, terms in victims)
        if (margin := self.parameters.margin_seconds) is None:
            margin = COPY_MARGIN if copies else DELETE_MARGIN
        return notice + shutdown + margin + _CYCLES * (self.reservation.interval or 0)


def reserved_flavor(flavors: Mapping[str, Flavor], name_or_id: str) -> Flavor:
    """Return the flavor of a reservation, or raise :class:`InvalidParameters`."""
    flavor = find_flavor(flavors, name_or_id, "flavor")
    if flavor.preemptible:
        raise InvalidParameters(
            f"flavor: {plain(flavor.name, 80)} is a spot flavor; give an on-demand one"
        )
    if why := unresolvable(flavor):
        raise InvalidParameters(f"flavor: {plain(flavor.name, 80)} {why}")
    return flavor
