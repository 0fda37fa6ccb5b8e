"""What the cloud would be in for if the changes were made. Nothing here changes anything."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.selection.cap import without_caps
from watcher_preemptible.model.terms import PROTECTION, Governance, Initiator
from watcher_preemptible.ops.audit_file.changes import Change
from watcher_preemptible.ops.audit_file.entries import Entry
from watcher_preemptible.ops.policy_report import named
from watcher_preemptible.policy.pools import PoolState, ResolvedPool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.readers.forecast import read_next_forecast
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    RESERVATION_STRATEGY,
    AuditRecord,
    pools_among,
    reservations_among,
)
from watcher_preemptible.records.proposed import ProposedRecords
from watcher_preemptible.records.schedulers import running_schedulers

_FEW_VICTIMS = 3
_SERVER_EXCLUSIONS = ("projects", "instances", "instance_metadata")


class Finding(NamedTuple):
    words: str
    needs_consent: bool


class Preview:
    def __init__(
        self, clients: Clients, changes: Sequence[Change], clock: Clock = REAL_CLOCK
    ) -> None:
        now = clock.now()
        self._clients, self._changes, self._now = clients, changes, now
        stored = ApiRecords(clients)
        current = stored.continuous()
        pools = _after(changes, PREEMPTION_STRATEGY, current, now)
        reserving = _after(
            changes, RESERVATION_STRATEGY, stored.continuous(RESERVATION_STRATEGY), now
        )
        records = ProposedRecords(
            clients, pools_among(pools, now), reservations_among(reserving, now)
        )
        self._reader = LiveReader(clients, records, clock=clock)
        self._after = self._reader.policy()
        self._before = self._after.with_pools(pools_among(current, now))

    def check_notices(self) -> None:
        """Refuse a notice for which no boot could ever wait."""
        for scheduler in running_schedulers(self._clients.watcher, self._now):
            for entry in (change.entry for change in self._changes if change.entry):
                if why := scheduler.why_too_long(entry.parameters.get("notice_seconds", 0)):
                    raise entry.mistake(why, "parameters", "notice_seconds")

    def findings(self) -> list[Finding]:
        """Say whom the pools and reservations would take, and which hosts would lose protection."""
        pools_change = any(change.changes_a_pool or change.retired for change in self._changes)
        changing = {change.name for change in self._changes if change.changes_its_audit}
        of_pools = [*map(self._victims_of, self._after.acting_pools), *self._lost_protection()]
        found = [(each, pools_change) for each in of_pools]
        for each in self._after.reservations:
            found.append((self._next_start_of(each), pools_change or each.name in changing))
        # What goes on anyway needs nobody's consent, so a file can be applied over and over.
        return [each if is_new else each._replace(needs_consent=False) for each, is_new in found]

    def overlapping(self) -> set[str]:
        """Return the pools that change, and share a host with another one that does."""
        changing = {change.name for change in self._changes if change.changes_a_pool}
        on_one_host = (
            changing.intersection(each.name for each in self._after.covering(hosts[0]))
            for hosts in self._after.groups()
        )
        return {name for names in on_one_host if len(names) > 1 for name in names}

    def _victims_of(self, pool: ResolvedPool) -> Finding:
        assert pool.parameters
        parameters = replace(pool.parameters, initiator=Initiator.CYCLE)
        try:
            cloud = self._reader.read(pool.scope, parameters.without_targets())
            # A cap on one plan only spreads the victims over a few cycles.
            victims = len(decide(*without_caps(cloud, parameters)).victims)
        except PreemptibleError as error:
            return Finding(
                f"Cannot tell which servers pool {pool.name} would preempt: {error}", True
            )
        spot = sum(each.flavor.preemptible for each in cloud.instances)
        words = (
            f"Pool {pool.name} would preempt {victims} of its {counted(spot, 'spot server')} now."
        )
        return Finding(words, _is_most(victims, spot))

    def _next_start_of(self, reservation: Reservation) -> Finding:
        its = f"Reservation {reservation.name}"
        if reservation.state is PoolState.SUSPENDED:
            return Finding(f"{its} is suspended, and keeps no room.", False)
        try:
            resolved = self._after.resolved(reservation)
        except PreemptibleError as error:  # One that was made by hand.
            return Finding(f"{its} keeps no room: {error}", False)
        try:
            forecast = read_next_forecast(self._reader, resolved, self._now)
        except PreemptibleError as error:
            words = (
                f"Cannot tell which servers reservation {reservation.name} would preempt: {error}"
            )
            return Finding(words, reservation.acts)
        if not forecast:
            return Finding(f"{its} ends before its next start.", False)
        if not reservation.acts:
            return Finding(f"{its} only watches. {forecast.summary()}", False)
        due = forecast.due_now()
        spot = sum(each.flavor.preemptible for each in forecast.cloud.instances)
        takes_most = due is not None and _is_most(len(due.victims), spot)
        return Finding(f"{its}: {forecast.summary()}", takes_most)

    def _lost_protection(self) -> Iterator[Finding]:
        hosts_by_loss: dict[tuple[str, str], list[str]] = {}
        for host in sorted(self._after.places.nodes):
            for loss in self._losses_on(host):
                hosts_by_loss.setdefault(loss, []).append(host)
        for (pool, what), hosts in hosts_by_loss.items():
            words = f"Without pool {pool}, the servers on {named(hosts)} would lose protection"
            yield Finding(f"{words}: {what}.", True)

    def _losses_on(self, host: str) -> Iterator[tuple[str, str]]:
        """Yield each pool that would let go of a host where another acts, and what goes with it."""
        before, after = self._before.on(host), self._after.on(host)
        if after.governance is not Governance.ACTS:
            return
        staying = self._after.binding(host)
        names = {each.name for each in staying}
        # A pool that excludes a host never had it, so it lets go of it only by being retired.
        if before.governance is Governance.EXCLUDED:
            names = {each.name for each in self._after.pools}
        closed = not (before.governance is Governance.ACTS or before.governance.is_ungoverned)
        if closed and before.pool and before.pool not in names:
            yield before.pool, "it allowed no preemption there"
        for pool in (each for each in self._before.binding(host) if each.name not in names):
            kept = after.terms.strengthened_by(pool.terms)
            lost = [
                name for name in PROTECTION if kept.value_of(name) != after.terms.value_of(name)
            ]
            if not all(_excluded_by(staying, kind, pool) for kind in _SERVER_EXCLUSIONS):
                lost.append("exclusions")
            if lost:
                yield pool.name, ", ".join(lost)


def _excluded_by(pools: Sequence[ResolvedPool], kind: str, other: ResolvedPool) -> bool:
    """Return whether those pools exclude all of that kind that the other one does."""
    theirs = [entry for each in pools for entry in each.scope.excluded.get(kind, ())]
    return all(entry in theirs for entry in other.scope.excluded.get(kind, ()))


def _is_most(victims: int, spot: int) -> bool:
    return 2 * victims > spot and victims > _FEW_VICTIMS


def _after(
    changes: Sequence[Change], strategy: str, current: Sequence[AuditRecord], now: float
) -> list[AuditRecord]:
    """Return a strategy's audits once the changes are made. Those that are not the file's stay."""
    retired = {audit["uuid"] for change in changes for audit in change.retired}
    audits = {each.id: each for each in current if each.id not in retired}
    for change in changes:
        if not (entry := change.entry) or entry.strategy != strategy:
            continue
        if not change.kept:
            audits[entry.name] = _new_audit(entry, change.scope, now)
        elif kept := audits.get(change.kept["uuid"]):
            audits[kept.id] = replace(kept, name=entry.name, parameters=entry.parameters)
    return list(audits.values())


def _new_audit(entry: Entry, scope: list[Json], now: float) -> AuditRecord:
    return AuditRecord(
        id=entry.name,
        state="PENDING",
        parameters=entry.parameters,
        scope=scope,
        created=now + entry.index,
        continuous=True,
        name=entry.name,
        auto_trigger=entry.acts,
        interval=entry.interval,
    )
