"""What may be done to a server, and when: the one answer that the pools and the flavors give."""

import contextlib
import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import bare_id
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import HostOwners
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId
from watcher_preemptible.model.terms import (
    IN_NO_POOL,
    NO_PROTECTION,
    PREFERENCE,
    PROTECTION,
    Governance,
    HostPolicy,
    HourlyLimit,
    Terms,
)
from watcher_preemptible.policy.pools import Pool, PoolState, ResolvedPool
from watcher_preemptible.policy.reservations import Reservation, ResolvedReservation
from watcher_preemptible.policy.scope import Places

_GOVERNANCE = {
    PoolState.ACTS: Governance.ACTS,
    PoolState.WATCHES: Governance.WATCHES,
    PoolState.SUSPENDED: Governance.SUSPENDED,
    PoolState.CANCELLED: Governance.CANCELLED,
}
# Two ids that are this alike differ in up to three digits, which is no chance.
_MISTYPED_SIMILARITY = 0.9

_Membership = tuple[tuple[ResolvedPool, ...], str | None]
"""The pools that cover a host, and one that excludes it."""


@dataclass(frozen=True, eq=False)
class Policy:
    """Protection only adds up: every pool that covers a host binds every preemption there.

    ``readers.policy`` reads the cloud's. For a what-if, take that one ``with_pools`` of your own.
    """

    given_pools: Sequence[Pool]
    places: Places
    flavors: Mapping[str, Flavor] = field(default_factory=dict)
    """As they are now, by name."""
    unknown_projects: Collection[str] = ()
    """Those that a pool excludes, and that do not exist."""
    owners: HostOwners = field(default_factory=dict)
    reservations: Sequence[Reservation] = ()
    unknown_to_reservations: Collection[str] = ()
    """The projects that a reservation names, and that do not exist."""

    def with_pools(self, pools: Iterable[Pool]) -> "Policy":
        return replace(self, given_pools=list(pools))

    @cached_property
    def pools(self) -> list[ResolvedPool]:
        """In the order in which they claim to govern a host."""
        return sorted(
            (
                ResolvedPool.of(each, self.places, self.unknown_projects)
                for each in self.given_pools
            ),
            key=lambda each: (
                each.pool.state is PoolState.CANCELLED,
                each.size,
                not each.pool.acts,
                each.pool.created,
                each.pool.id,
            ),
        )

    @property
    def acting_pools(self) -> list[ResolvedPool]:
        """Those whose own cycles preempt."""
        return [each for each in self.pools if each.pool.acts and not each.fault]

    def resolved(self, reservation: Reservation) -> ResolvedReservation:
        """Return what a reservation comes to. Raises :class:`PreemptibleError` if it is faulty."""

        def terms_on(hosts: Iterable[str]) -> Iterable[Terms]:
            # Hosts with one policy share one value.
            found = filter(None, map(self._terms_by_host.get, hosts))
            return {id(terms): terms for terms in found}.values()

        return ResolvedReservation.of(
            reservation,
            self.places,
            self.flavors,
            self.owners,
            self.unknown_to_reservations,
            terms_on,
        )

    def occurrences(self, now: float, beside: OccurrenceId | None = None) -> list[Occurrence]:
        """Return the lasting and the next one of each reservation that acts, the earliest first.

        That is their order where there is not room for all. A faulty reservation keeps no room.
        With ``beside``, that one counts as if it acted, and those at its start are added.
        """
        own_id = beside and beside.reservation_id
        counting = (r for r in self._sound if r.reservation.acts or r.reservation.id == own_id)
        moments = [now, beside.start] if beside and beside.start > now else [now]
        found = {o.id: o for r in counting for moment in moments for o in r.occurrences(moment)}
        return sorted(found.values(), key=lambda each: each.start)

    @cached_property
    def _sound(self) -> list[ResolvedReservation]:
        """The reservations that have no fault, the oldest first."""
        found = []
        for reservation in sorted(self.reservations, key=lambda each: (each.created, each.id)):
            with contextlib.suppress(PreemptibleError):  # Its own audit says what is wrong.
                found.append(self.resolved(reservation))
        return found

    @cached_property
    def _terms_by_host(self) -> Mapping[str | None, Terms]:
        return {host: each.terms for host, each in self.by_host(self.places.nodes).items()}

    def covering(self, host: str) -> tuple[ResolvedPool, ...]:
        """Return the pools that have a host. The first governs it, unless that is cancelled."""
        return self._covering.get(host, ())

    def binding(self, host: str) -> tuple[ResolvedPool, ...]:
        """Return the pools whose terms and exclusions hold on a host."""
        return self.covering(host) + self._unresolved

    def on(self, host: str) -> HostPolicy:
        return self.by_host([host]).get(host, IN_NO_POOL)

    def by_host(
        self, hosts: Iterable[str], victim_hosts: Sequence[str | None] = ()
    ) -> dict[str | None, HostPolicy]:
        """Return the policy of each of those hosts about which the pools say anything.

        ``victim_hosts`` has the host of each of the last hour's victims, for the limits.
        """
        merged: dict[_Membership, HostPolicy] = {}
        policies: dict[str | None, HostPolicy] = {}
        for host in hosts if self.given_pools else ():
            membership = self._membership(host)
            if membership not in merged:
                merged[membership] = self._merge(*membership, victim_hosts)
            if merged[membership].pool:
                policies[host] = merged[membership]
        return policies

    def groups(self) -> list[list[str]]:
        """Return all hosts, in groups that have one policy."""
        groups = defaultdict(list)
        for host in sorted(self.places.nodes):
            groups[self._membership(host)].append(host)
        return list(groups.values())

    def source_of(self, host: str, term: str) -> ResolvedPool | None:
        """Return the pool that gives a term on a host."""
        if term == PREFERENCE:
            return next(iter(self.covering(host)), None)
        protection = PROTECTION[term]
        return max(
            self.binding(host), key=lambda each: protection(getattr(each.terms, term)), default=None
        )

    def flavor_of(self, booted_with: Flavor) -> Flavor:
        """Return the flavor whose properties hold for a server."""
        return booted_with.with_changes_of(self.flavors.get(booted_with.name))

    def has_left_spot(self, booted_with: Flavor) -> bool:
        """Return whether a server's flavor was a spot flavor, and is none now."""
        current = self.flavors.get(booted_with.name)
        return bool(booted_with.preemptible and current and not current.preemptible)

    def exclusion(
        self, host: str, server_id: str, project_id: str, metadata: Mapping[str, str]
    ) -> str | None:
        """Return why a pool excludes a server, if one does."""
        for each in self.binding(host):
            if why := each.scope.protection(server_id, project_id, metadata, f"pool {each.name}"):
                return why
        # The pool with the wrong digit has stopped, but the others go on.
        mistyped = map(bare_id, self.unknown_projects)
        if self.unknown_projects and difflib.get_close_matches(
            bare_id(project_id), mistyped, 1, _MISTYPED_SIMILARITY
        ):
            return "a pool excludes an unknown project id, which may be this project's id mistyped"
        return None

    def _membership(self, host: str) -> _Membership:
        covering = self.covering(host)
        governed = covering and covering[0].pool.state is not PoolState.CANCELLED
        return covering, None if governed else self._excluded_by.get(host)

    def _merge(
        self,
        covering: tuple[ResolvedPool, ...],
        excluded_by: str | None,
        victim_hosts: Sequence[str | None],
    ) -> HostPolicy:
        binding = covering + self._unresolved
        terms = reduce(Terms.strengthened_by, (each.terms for each in binding), NO_PROTECTION)
        if covering:
            terms = replace(terms, preference=covering[0].terms.preference)
        limits = tuple(
            HourlyLimit(each.name, most, self._count_on(each, victim_hosts))
            for each in binding
            if (most := each.terms.max_preemptions_per_hour) is not None
        )
        governance, pool = self._governance(covering, excluded_by)
        return HostPolicy(governance, pool, terms, limits)

    def _count_on(self, pool: ResolvedPool, hosts: Sequence[str | None]) -> int:
        return len(hosts) if pool.hosts is None else pool.scope.count_within(hosts, self.places)

    def _governance(
        self, covering: tuple[ResolvedPool, ...], excluded_by: str | None
    ) -> tuple[Governance, str | None]:
        """Return a host's governance, and the pool that is the reason for it."""
        for each in covering:
            if each.fault:  # The term that is invalid might have been the most protective.
                return Governance.INVALID, each.name
        if excluded_by:
            return Governance.EXCLUDED, excluded_by
        if covering:
            return _GOVERNANCE[covering[0].pool.state], covering[0].name
        return Governance.NO_POOL, next((each.name for each in self._unresolved), None)

    @cached_property
    def _covering(self) -> Mapping[str, tuple[ResolvedPool, ...]]:
        covering: dict[str, tuple[ResolvedPool, ...]] = defaultdict(tuple)
        for each in self.pools:
            for host in each.hosts or ():
                covering[host] += (each,)
        return covering

    @cached_property
    def _unresolved(self) -> tuple[ResolvedPool, ...]:
        """Any host may be theirs, so they bind everywhere. They govern nothing."""
        return tuple(each for each in self.pools if each.hosts is None)

    @cached_property
    def _excluded_by(self) -> Mapping[str, str]:
        return {
            host: each.name
            for each in reversed(self.pools)
            for host in each.scope.excluded_hosts(*self.places)
        }
