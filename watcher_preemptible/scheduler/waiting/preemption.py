"""Has Watcher make room for a waiting request, and schedules it there."""

import contextlib
import math
from collections.abc import Collection

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, SERVICE_ERRORS, describe
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.schema import MAX_REQUEST_SERVERS
from watcher_preemptible.records.activity import MOST_FAILED_MOVES
from watcher_preemptible.records.audit_client import AuditClient
from watcher_preemptible.records.pause import read_marker
from watcher_preemptible.records.verdict import Kind, Verdict
from watcher_preemptible.scheduler.waiting.asking import Inquiry
from watcher_preemptible.scheduler.waiting.errors import NoRoom, Unanswered
from watcher_preemptible.scheduler.waiting.quota import check_quota
from watcher_preemptible.scheduler.waiting.refusal import OVER_THE_LIMIT
from watcher_preemptible.scheduler.waiting.rehearsal import Rehearsal
from watcher_preemptible.scheduler.waiting.request import Selections
from watcher_preemptible.scheduler.waiting.waiter import FULL_LOOK_SECONDS, Waiter

LOG = log.getLogger(__name__)

_FIRST_PATIENCE = 1
_LONGEST_PATIENCE = 30
_CLOSING_TIMEOUT = 30
# The share of the time limit for which a victim may be slow to go, before another host is tried.
SLOW_SHARE = 0.25
# No victim leaves sooner, so an earlier look would only slow it down.
_HEAD_START = 0.5
# A compute frees the node of a lately resized victim only in its periodic task.
_PERIODIC_SECONDS = 75
# The share of the time limit within which another move is tried after one has failed.
_MOVING_SHARE = 1 / 3
_PAUSED = "The operator has paused preemption, so no room is made."


def make_room(waiter: Waiter) -> Selections:
    """Return where the servers go, or raise :class:`NoRoom`."""
    if len(waiter.request.servers) > MAX_REQUEST_SERVERS:
        raise Unanswered(f"Room is made for at most {MAX_REQUEST_SERVERS} servers at once.")
    attempts, patience = _Attempts(waiter), _FIRST_PATIENCE
    try:
        while not (selections := attempts.once(patience)):
            patience = min(2 * patience, _LONGEST_PATIENCE)
        return selections
    finally:
        # Aside, so that a slow Watcher holds up neither a boot nor its failure.
        waiter.clients.in_background(attempts.close)


class _Attempts:
    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter
        self._audits = AuditClient(waiter.clients, Initiator.BOOT)
        self._closed_hosts: Collection[str] = ()
        self._plans_that_preempted = 0
        self._faults = 0
        self._failed_moves = 0
        self._slow_hosts: Collection[str] = ()
        self._has_turned = False
        self._rehearsal: Rehearsal | None = None
        self._went_as_accepted = False

    def once(self, patience: float) -> Selections | None:
        waiter = self._waiter
        # 1. Take nobody for a server that Nova would then refuse.
        check_quota(waiter)

        # 2. Ask Watcher for a plan on the most promising hosts.
        slow, self._slow_hosts = self._slow_hosts, ()
        self._inquiry = inquiry = Inquiry(waiter, self._audits, slow)
        full_look_due = waiter.clock.every(FULL_LOOK_SECONDS)
        self._closed_hosts = inquiry.situation.group.closed_hosts
        # If Nova refuses the room that it had accepted, it may refuse the next as well.
        sure = inquiry.situation.certain and not self._went_as_accepted
        attempts = waiter.limits.max_attempts if sure else 1
        verdict = inquiry.verdict(
            self._plans_that_preempted < attempts, self._may_move(), bool(self._audits.audit_id)
        )
        self._rehearsal = inquiry.rehearsal

        # 3. Reserve its hosts before it starts, or another server could take the room.
        waiter.announce(planned_hosts=sorted({*verdict.hosts, *verdict.destinations, *slow}))

        # 4. Act on the verdict. A notice, even another plan's, comes on top of the time limit.
        if verdict.kind in (Kind.PLANNED, Kind.FITS):
            waiter.wait_for_notice(inquiry.notice)
        if verdict.kind is Kind.PLANNED:
            # Watcher will check only the shortlist again, and room may have appeared elsewhere.
            if full_look_due() and (selections := self._schedule_apart()):
                return selections
            started = waiter.clock.now()
            selections = self._run_plan(verdict)
            waiter.discount(min(inquiry.notice, waiter.clock.now() - started))
            if selections or self._slow_hosts:
                return selections
        elif verdict.kind in (Kind.OUT_OF_REACH, Kind.CAPPED, Kind.PAUSED):
            # With no other host to turn to, the slow victim is still its best hope.
            return waiter.poll(self._schedule) if slow else self._last_try(verdict)
        elif verdict.kind is not Kind.FITS:
            self._faults += 1
        if self._faults >= waiter.limits.max_attempts:
            raise Unanswered("Watcher could not decide how to make room.")

        # 5. Wait for room that is on its way, longer if an earlier request's plan may bring it.
        found = waiter.poll(lambda: not waiter.earlier() or self._schedule(), _LONGEST_PATIENCE)
        return found if isinstance(found, list) else waiter.poll(self._schedule, patience)

    def close(self) -> None:
        self._waiter.clients.limit_calls(_CLOSING_TIMEOUT)
        try:
            # The expiry first: it also spares the victims of a plan that starts meanwhile.
            self._audits.expire(self._waiter.clock.now())
            self._audits.cancel_plan()
        except API_ERRORS as error:
            LOG.warning("Cannot close audit %s: %s", self._audits.audit_id, describe(error))

    def _may_move(self) -> bool:
        """Moves that fail must leave the time to preempt."""
        waiter, failed = self._waiter, self._failed_moves
        early = (
            waiter.clock.now() < waiter.reservation.since + _MOVING_SHARE * waiter.limits.time_limit
        )
        return not failed or (early and failed < MOST_FAILED_MOVES)

    def _run_plan(self, verdict: Verdict) -> Selections | None:
        waiter, staying = self._waiter, list(verdict.victims)
        full_look_due = waiter.clock.every(FULL_LOOK_SECONDS)

        def served_or_ended() -> Selections | str | None:
            if staying and self._all_left(staying) and (selections := self._schedule()):
                return selections
            return self._full_look(verdict.plan_id, started) if full_look_due() else None

        if self._needless():
            return None
        waiter.check_time()
        started = waiter.clock.now()
        self._audits.start(verdict.plan_id)
        waiter.clock.sleep(_HEAD_START)
        if isinstance(outcome := waiter.poll(served_or_ended), list):
            return outcome
        if outcome == "SLOW":
            return None
        if outcome == "REFUSED":
            self._faults += 1
            return None
        if outcome == "PAUSED":
            raise NoRoom(_PAUSED)
        if outcome == "CANCELLED":
            raise NoRoom("The plan that was making room was cancelled.")
        actions = self._audits.actions()
        self._plans_that_preempted += any(each.action and each.done_at for each in actions)
        if self._rehearsal and all(r.state == "SUCCEEDED" for r in actions if r.displaces):
            self._went_as_accepted = True
        self._failed_moves += any(each.is_move and each.state == "FAILED" for each in actions)
        self._faults += any(each.inputs.fault for each in actions)
        return None

    def _full_look(self, plan_id: str, started: float) -> Selections | str | None:
        """Return where the servers go, or else the plan's state if it has ended."""
        try:
            # Before the try, so that a plan that ends in between is not taken for a failure.
            state = (
                self._audits.state_at_end(plan_id)
                or self._stopped_by_pause()
                or self._slow(started)
                or self._refused_since()
            )
        except SERVICE_ERRORS as error:  # Its victims go all the same, so keep trying.
            LOG.warning("Cannot read action plan %s: %s", plan_id, describe(error))
            return self._schedule()
        if outcome := (self._schedule() if state else self._schedule_apart()) or state:
            return outcome
        try:
            return "NEEDLESS" if self._needless() else None
        except SERVICE_ERRORS as error:
            LOG.warning("Cannot look for room on other hosts: %s", describe(error))
            return None

    def _needless(self) -> bool:
        """Let room that is on its way to other hosts spare the victims."""
        if needless := self._inquiry.follow_departures() and not self._past_saving():
            self._audits.expire(self._waiter.clock.now())
            self._audits.cancel_plan()
        return needless

    def _slow(self, started: float) -> str | None:
        """Give up waiting for victims that were told to go long ago. Only once: it costs more."""
        late = self._waiter.clock.now() - SLOW_SHARE * self._waiter.limits.time_limit
        if self._has_turned or late < started:
            return None
        staying = [each for each in self._audits.actions() if each.action and each.unfinished]
        if not staying or any((r.inputs.committed_at or math.inf) > late for r in staying):
            return None
        self._has_turned, self._slow_hosts = True, {str(each.inputs.host) for each in staying}
        LOG.warning("Victims are slow to leave %s", ", ".join(sorted(self._slow_hosts)))
        return "SLOW"

    def _refused_since(self) -> str | None:
        """Spare victims under notice once Nova no longer accepts their going as enough."""
        if not self._rehearsal or self._rehearsal.still_accepted():
            return None
        # Afterwards, since Nova's answer is in doubt only once a victim is on its way out.
        if self._past_saving():
            return None
        self._audits.expire(self._waiter.clock.now())
        return "REFUSED"

    def _past_saving(self) -> bool:
        records = [r for r in self._audits.actions() if r.action or (r.is_move and r.unfinished)]
        return any(each.inputs.committed_at or each.done_at for each in records)

    def _stopped_by_pause(self) -> str | None:
        """A pause ends the wait for a plan, unless a victim is past saving and brings room."""
        paused = read_marker(self._waiter.clients.watcher)
        return "PAUSED" if paused and not self._past_saving() else None

    def _all_left(self, staying: list[str]) -> bool:
        """Strike off the victims whose allocations have gone, up to one that still has its own."""
        with contextlib.suppress(CloudUnreadable):
            while staying and not self._waiter.clients.placement.allocations_of(staying[-1]):
                staying.pop()
        return not staying

    def _last_try(self, verdict: Verdict) -> Selections:
        if selections := self._waiter.poll(
            self._schedule, self._went_as_accepted * _PERIODIC_SECONDS
        ):
            return selections
        if verdict.kind is Kind.PAUSED:
            raise NoRoom(_PAUSED)
        if self._plans_that_preempted:
            raise NoRoom("Preemption made room, but the server could not use it.")
        raise NoRoom(OVER_THE_LIMIT if verdict.kind is Kind.CAPPED else self._inquiry.refusal())

    def _schedule_apart(self) -> Selections | None:
        """Room that comes early on others' hosts is theirs, or they would miss our victims."""
        theirs = [host for each in self._waiter.others() for host in each.planned_hosts]
        return self._waiter.schedule({*self._closed_hosts, *theirs})

    def _schedule(self) -> Selections | None:
        return self._waiter.schedule(self._closed_hosts)
