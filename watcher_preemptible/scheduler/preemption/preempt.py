"""The steps by which a request that found no host gets its room."""

import contextlib
import json
from collections.abc import Collection
from http import HTTPStatus
from typing import Any

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, SERVICE_ERRORS, describe, status_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.schema import MAX_REQUEST_SERVERS
from watcher_preemptible.readers.topology import SHARES
from watcher_preemptible.records.activity import MOST_FAILED_MOVES
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.records.pause import PAUSED
from watcher_preemptible.scheduler.preemption import refusal
from watcher_preemptible.scheduler.preemption.choice import Choice
from watcher_preemptible.scheduler.preemption.dry_run import DryRun
from watcher_preemptible.scheduler.preemption.quota import check_quota
from watcher_preemptible.scheduler.preemption.refusal import NoRoom
from watcher_preemptible.scheduler.preemption.request import Selections
from watcher_preemptible.scheduler.preemption.snapshot import Snapshot
from watcher_preemptible.scheduler.preemption.wait import Outcome, Wait
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.scheduler.preemption.watch import LOOK_SECONDS

LOG = log.getLogger(__name__)

# How long a plan may show no sign of life. It doubles each time, since Watcher may only be slow.
_FIRST_PATIENCE = 10
# A compute frees the NUMA node of a lately resized victim only in its periodic task.
_PERIODIC_SECONDS = 75
# The share of the time limit within which another move is tried after one has failed.
_MOVING_SHARE = 1 / 3
# Short enough for the next plan to take over the notices of the last.
_LONGEST_PAUSE = 4
# How often to decide again while a server is arriving on a chosen host, or leaving it.
_LOOKS = 5
# Watcher's column for an audit's parameters has 64 kB, and the request needs some of them.
_LARGEST_PLAN = 48_000


def make_room(waiter: Waiter) -> Selections:
    """Return where the servers go, or raise :class:`NoRoom`."""
    if len(waiter.servers) > MAX_REQUEST_SERVERS:
        raise NoRoom(f"Room is made for at most {MAX_REQUEST_SERVERS} servers at once.")
    preemption = Preemption(waiter)
    while True:
        try:
            selections = preemption.attempt()
        except SERVICE_ERRORS as error:
            selections = preemption.outlast(error)
        if selections:
            return selections


class Preemption:
    """One request's attempts, and what it has learnt from those that did not get it a host."""

    def __init__(self, waiter: Waiter) -> None:
        self._waiter, self._limits = waiter, waiter.scheduler.limits
        self._has_decided, self._asked_at = False, 0.0
        self._plans_left = self._limits.max_attempts
        self._patience: float = _FIRST_PATIENCE
        self._setbacks = self._failed_moves = 0
        self._may_turn = True
        #: The slow victims of the plan from which it has turned away, with their hosts.
        self._slow: dict[str, str | None] = {}
        #: The victims of a plan that it has let go of for a better one.
        self._let_go: set[str] = set()
        #: Until when the room that its victims have left may yet pass the filters.
        self._hopes_until = 0.0

    def attempt(self) -> Selections | None:
        waiter = self._waiter
        waiter.end_lease()
        # After that, so that the dry run sees each victim that the last plan has still taken.
        self._asked_at = waiter.clock.now()
        # Take nobody for a server that Nova would then refuse.
        check_quota(waiter)

        # 1 and 2. Rank the hosts, and make a dry run on the best.
        dry_run, choice = self._decide_in_turn()
        self._has_decided = True
        if not choice:
            self._give_up_or_wait(dry_run)
            return None

        # 3. Nominate its hosts, so that nobody else takes their room.
        self._nominate(dry_run, choice)

        # 4. Record the plan in an audit. 5. Watcher's applier verifies it, and runs it.
        # Still in turn: the verification of a later plan on these hosts must know of this one.
        waiter.record(_stored(choice), binding={"numbered": choice.parameters.request_groups})
        LOG.info(
            "Audit %s makes room on %s for server %s, %s to be the best: %s",
            *(waiter.audits.audit_id, ", ".join(choice.hosts), waiter.servers[0]),
            *("proven" if choice.proven else "not proven", choice.plan.summary),
        )
        waiter.announce(deciding=False)
        if waiter.nomination.is_under_notice(waiter.clock.now()) or not choice.plan.actions:
            waiter.announce(usable_hosts=dry_run.usable_hosts())

        # 6. Wait for the room, and schedule. Any other end of the plan leads back to 1.
        # Watcher is slower when many requests wait.
        patience = self._patience + len(waiter.others()) / 2
        wait = Wait(waiter, choice, lambda: self._is_outdated(choice), patience, self._may_turn)
        if not isinstance(outcome := wait.run(), Outcome):
            return outcome
        LOG.info("Deciding again for server %s: %s", waiter.servers[0], outcome.value)
        self._learn_from(outcome, wait, choice)
        return None

    def outlast(self, error: Exception) -> Selections | None:
        """Wait out a service's failure, and meanwhile take any room that has appeared."""
        waiter = self._waiter
        LOG.warning("Cannot make room for %s now: %s", waiter.servers[0], describe(error))
        waiter.trouble = refusal.SERVICE_FAILED
        if HTTPStatus.FORBIDDEN in (status_of(error), status_of(error.__cause__)):
            raise NoRoom(refusal.SERVICE_FAILED)
        if not self._has_decided:
            # To Nova, a Placement that fails looks like a full cloud. Such a boot fails as it
            # would on a stock scheduler, or an outage would have every boot wait.
            waiter.scheduler.clients.placement.providers(required=SHARES)
        waiter.announce(plan=None, notice_ends_at=None)
        waiter.sleep(LOOK_SECONDS)
        with contextlib.suppress(*API_ERRORS):
            waiter.end_lease()
        with contextlib.suppress(CloudUnreadable):
            return waiter.claim(anywhere=True)
        return None

    def _decide_in_turn(self) -> tuple[DryRun, Choice | None]:
        waiter, looks = self._waiter, _LOOKS
        # Where a member of a server group may go depends on where the one before it went.
        if self._waits_for_its_group():
            waiter.wait_for(lambda: not self._waits_for_its_group())
        while True:
            waiter.take_turn()
            rivals = self._rivals()
            choice = self._choose(dry_run := self._dry_run(rivals))
            # Race: word of another scheduler's request may have come only during the dry run.
            is_ahead = self._waits_for_its_group() or any(e.deciding for e in waiter.earlier())
            if is_ahead or any(plan not in rivals for plan in self._rivals()):
                return self._decide_in_turn()
            # The hosts' capacities or traits may have changed since the mirror last read them.
            if not choice and waiter.request.mirror.refresh_capacities():
                continue
            if not (choice and dry_run.snapshot.filters.constraints.needs_fitting):
                return dry_run, choice
            # Nobody knows on which of a host's NUMA nodes another request will land.
            if busy := self._busy_hosts().intersection(choice.hosts):
                other = self._choose(dry_run, avoid=self._busy_hosts())
                if other and other.harm <= choice.harm:
                    return dry_run, other
                waiter.allow_for_notice(_notices_end_at(choice))
                waiter.announce(hosts={})
                waiter.wait_for(lambda: busy.isdisjoint(self._busy_hosts()))
            elif choice.is_in_flux and (looks := looks - 1):
                waiter.sleep(1)
            else:
                return dry_run, choice

    def _dry_run(self, rivals: list[BootPlan]) -> DryRun:
        waiter, limits = self._waiter, self._limits
        # Moves that fail must leave the time to preempt.
        is_early = waiter.clock.now() < waiter.nomination.since + _MOVING_SHARE * limits.time_limit
        asked = Parameters(
            initiator=Initiator.BOOT,
            request_servers=tuple(waiter.servers),
            request_count=len(waiter.servers),
            request_expires_at=waiter.latest_deadline - waiter.seconds_kept,
            victim_selection=limits.victim_selection,
            may_move=not self._failed_moves
            or (is_early and self._failed_moves < MOST_FAILED_MOVES),
        )
        dry_run = DryRun(Snapshot(waiter.request, asked, waiter.scheduler, self._asked_at, rivals))
        if not dry_run.snapshot.filters.constraints.can_be_checked:
            raise NoRoom(refusal.CANNOT_BE_CHECKED)
        return dry_run

    def _choose(self, dry_run: DryRun, avoid: Collection[str] = ()) -> Choice | None:
        # Without victims it may still learn that room is on its way.
        only = () if dry_run.snapshot.pause or self._plans_left <= 0 else None
        slow = dry_run.snapshot.hosts_still_holding(self._slow)
        best = dry_run.choose(only, avoid := {*avoid, *slow})
        if not best and slow:  # With no other host to turn to, the slow victim is its best hope.
            self._slow = {}
            return self._choose(dry_run, avoid - slow)
        # A server that has been warned already goes in place of one that has not.
        if (
            best
            and best.decision.victims
            and (warned := dry_run.snapshot.warned().keys() - self._let_go)
        ):
            handed_on = dry_run.choose(warned, avoid)
            return handed_on if handed_on and handed_on.harm <= best.harm else best
        return best

    def _nominate(self, dry_run: DryRun, choice: Choice) -> None:
        waiter, plan = self._waiter, choice.plan
        if len(json.dumps(plan.stored())) > _LARGEST_PLAN:
            raise NoRoom("It would take more victims than one plan can hold. Boot fewer at once.")
        waiter.allow_for_notice(
            max(ends_at := dry_run.snapshot.notice_ends_at(plan), _notices_end_at(choice))
        )
        waiter.check_time(waiter.seconds_kept if plan.actions else 0)
        likeness = dry_run.snapshot.filters.constraints.likeness
        waiter.announce(
            likeness=f"{likeness} {len(waiter.servers)} {bool(plan.actions)}",
            hosts=plan.hosts,
            plan=plan,
            usable_hosts=list(plan.hosts),
            notice_ends_at=ends_at if plan.actions else None,
        )

    def _is_outdated(self, choice: Choice) -> bool:
        """Return whether Nova now refuses the plan, or there is a way with less harm or delay."""
        waiter, own = self._waiter, self._waiter.nomination
        victims = choice.decision.displaced_ids
        # The applier cannot tell whether these victims are still enough, and all needed.
        must_retry = bool(victims) and choice.plan.filters_need_all
        # New room is offered to the earliest. Of requests that are alike, the next looks later.
        alike = [each for each in waiter.earlier() if each.likeness == own.likeness]
        if not must_retry and any(each.could_do_better for each in alike):
            return False
        try:
            dry_run = self._dry_run(self._rivals())
            snapshot = dry_run.snapshot
            # Race: its own victims may have begun to leave since the watch last looked.
            if not snapshot.all_stay(victims):
                return False
            avoid = snapshot.hosts_still_holding(self._slow)
            if choice.needs_fitting:
                avoid |= self._busy_hosts().difference(choice.hosts)
            if must_retry and not dry_run.still_holds(choice):
                return True
            avoid |= set() if victims else set(choice.hosts)
            other = dry_run.choose(snapshot.warned().keys() - victims, avoid)
        except SERVICE_ERRORS as error:
            LOG.warning("Cannot look for room on other hosts: %s", describe(error))
            return False
        if not other or other.harm != choice.harm:
            return bool(other and other.harm < choice.harm)
        if victims:
            return bool(other.decision.victims) and snapshot.notice_ends_at(other.plan) < (
                own.notice_ends_at or 0
            )
        return other.is_ready

    def _learn_from(self, outcome: Outcome, wait: Wait, choice: Choice) -> None:
        waiter, records, staying = self._waiter, wait.records, wait.staying
        victims = {each.instance.id for each in choice.decision.victims}
        # In one message, so that nobody decides on what is left of this plan.
        waiter.announce(plan=None, notice_ends_at=None, deciding=True)
        self._let_go = victims if outcome is Outcome.OUTDATED else set()
        self._failed_moves += any(each.is_move and each.state == "FAILED" for each in records)
        self._plans_left -= any(each.action and each.done_at for each in records)
        waiter.trouble = refusal.APPLIER_FAILED if any(r.inputs.fault for r in records) else ""
        if outcome is Outcome.CALLED_OFF:
            paused = any(PAUSED in (r.inputs.spared, r.inputs.message) for r in records)
            raise NoRoom(refusal.PAUSED if paused else refusal.CANCELLED)
        if outcome is Outcome.LOST:
            self._patience *= 2
            self._check_lost_plan(was_started=bool(records))
        elif outcome is Outcome.SLOW:
            self._may_turn, self._slow = False, staying
        elif outcome is Outcome.ROOM_LOST and victims and choice.plan.filters_need_all:
            # If Nova refuses the room that it had accepted, it may refuse the next as well.
            self._plans_left, self._hopes_until = 0, waiter.clock.now() + _PERIODIC_SECONDS
        if outcome in (Outcome.SPARED, Outcome.ROOM_LOST):
            waiter.end_lease()
            self._setbacks += 1
            if self._setbacks > 1:
                waiter.sleep(min(self._setbacks - 1, _LONGEST_PAUSE))

    def _check_lost_plan(self, was_started: bool) -> None:
        waiter = self._waiter
        waiter.end_lease()
        plan = waiter.audits.plan()
        if plan and plan["state"] == "CANCELLING":  # An operator's cancel, with no applier to obey.
            raise NoRoom(refusal.CANCELLED)
        if plan and not was_started:
            waiter.trouble = refusal.APPLIER_BUSY
            waiter.audits.cancel_plan()
        elif not plan:
            waiter.trouble = refusal.NO_ENGINE

    def _give_up_or_wait(self, dry_run: DryRun) -> None:
        if dry_run.snapshot.pause:
            raise NoRoom(refusal.PAUSED)
        if self._waiter.clock.now() < self._hopes_until:
            self._waiter.sleep(_LONGEST_PAUSE)
        elif self._plans_left < self._limits.max_attempts:
            raise NoRoom("Preemption made room, but the server could not use it.")
        else:
            raise NoRoom(dry_run.why_not())

    def _rivals(self) -> list[BootPlan]:
        return [each.plan for each in self._waiter.others() if each.plan]

    def _busy_hosts(self) -> set[str]:
        return {host for plan in self._rivals() for host in plan.hosts}

    def _waits_for_its_group(self) -> bool:
        group_id = self._waiter.request.group_id
        return bool(group_id) and any(each.group_id == group_id for each in self._waiter.earlier())


def _notices_end_at(choice: Choice) -> float:
    """Return when the other plans' notices end, on whose victims a choice counts."""
    return max((each.leaves_at or 0 for each in choice.awaited), default=0)


def _stored(choice: Choice) -> dict[str, Any]:
    """Return the request as an audit's parameters."""
    parameters = choice.parameters
    # Lists go as text, since Watcher would check each of their items hundreds of times.
    values = {
        "request_resources": parameters.request_resources,
        "request_traits": ",".join(parameters.request_traits),
        "request_count": parameters.request_count,
        "request_servers": ",".join(parameters.request_servers),
        "request_hosts": ",".join(choice.hosts),
        "request_max_per_host": parameters.request_max_per_host,
        "request_same_host": parameters.request_same_host,
        "victim_selection": parameters.victim_selection,
    }
    return {name: value for name, value in values.items() if value}
