"""The steps by which a request that found no host gets its room."""

import contextlib
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, SERVICE_ERRORS, describe, status_of
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.gangs import any_grouped
from watcher_preemptible.policy.schema import MAX_REQUEST_SERVERS
from watcher_preemptible.readers.topology import SHARES, HostsDown
from watcher_preemptible.records.pause import PAUSED
from watcher_preemptible.scheduler.preemption import refusal
from watcher_preemptible.scheduler.preemption.choice import Choice
from watcher_preemptible.scheduler.preemption.chooser import Chooser
from watcher_preemptible.scheduler.preemption.claim import claim
from watcher_preemptible.scheduler.preemption.dry_run import DryRun
from watcher_preemptible.scheduler.preemption.quota import check_quota
from watcher_preemptible.scheduler.preemption.refusal import NoRoom
from watcher_preemptible.scheduler.preemption.request import Selections
from watcher_preemptible.scheduler.preemption.wait import Outcome, Wait
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.scheduler.preemption.watch import LOOK_SECONDS

LOG = log.getLogger(__name__)

# How long a plan may show no sign of life. It doubles each time, since Watcher may only be slow.
_FIRST_PATIENCE = 10
# A compute frees the NUMA node of a lately resized victim only in its periodic task.
_PERIODIC_SECONDS = 75
# Short enough for the next plan to take over the notices of the last.
_LONGEST_PAUSE = 4
# Watcher's column for an audit's parameters has 64 kB, and the request needs some of them.
_LARGEST_PLAN = 48_000


def make_room(waiter: Waiter, on_outage: Callable[[], object] = lambda: None) -> Selections:
    """Return where the servers go, or raise :class:`NoRoom`.

    ``on_outage`` is called each time that a service's failure is waited out.
    """
    if len(waiter.servers) > MAX_REQUEST_SERVERS:
        raise NoRoom(f"Room is made for at most {MAX_REQUEST_SERVERS} servers at once.")
    preemption = Preemption(waiter)
    while True:
        try:
            selections = preemption.attempt()
        except HostsDown:
            raise NoRoom(refusal.HOSTS_DOWN) from None
        except SERVICE_ERRORS as error:
            with contextlib.suppress(CloudUnreadable):
                on_outage()
            selections = preemption.outlast(error)
        if selections:
            return selections


class Preemption:
    """One request's attempts, and what it has learnt from those that did not get it a host."""

    def __init__(self, waiter: Waiter) -> None:
        self._waiter, self._limits = waiter, waiter.scheduler.limits
        self._chooser = Chooser(waiter)
        self._has_decided, self._may_turn = False, True
        self._patience: float = _FIRST_PATIENCE
        self._setbacks = 0
        #: Until when the room that its victims have left may yet pass the filters.
        self._hopes_until = 0.0

    def attempt(self) -> Selections | None:
        """Make one plan and see it through. Return ``None`` if another is to be tried."""
        waiter, chooser = self._waiter, self._chooser
        waiter.end_lease()
        # After that, so that the dry run sees each victim that the last plan has still taken.
        chooser.asked_at = waiter.clock.now()
        # Take nobody for a server that Nova would then refuse.
        waiter.scheduler.clients.together(lambda: check_quota(waiter), chooser.read_ahead)

        # 1 and 2. Rank the hosts, and make a dry run on the best.
        dry_run, choice = chooser.choose_in_turn()
        self._has_decided = True
        if not choice:
            self._give_up_or_wait(dry_run)
            return None
        if len(json.dumps(choice.plan.stored())) > _LARGEST_PLAN:
            self._do_without_groups(choice)
            return None

        # 3. Nominate its hosts, so that nobody else takes their room.
        self._nominate(dry_run, choice)

        # 4. Record the plan in an audit. 5. Watcher's applier verifies it, and runs it.
        # Still in turn: the verification of a later plan on these hosts must know of this one.
        binding = {
            "numbered": choice.parameters.request_groups,
            "project": waiter.request.project_id,
        }
        waiter.record(_stored(choice), binding=binding)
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
        wait = Wait(waiter, choice, lambda: chooser.is_outdated(choice), patience, self._may_turn)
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
            return claim(waiter, anywhere=True)
        return None

    def _do_without_groups(self, too_large: Choice) -> None:
        """Have the next plan take only needed members. Raise :class:`NoRoom` if that is no help."""
        if not any_grouped(each.instance for each in too_large.decision.victims):
            raise NoRoom("It would take more victims than one plan can hold. Boot fewer at once.")
        self._chooser.regards_groups = False

    def _nominate(self, dry_run: DryRun, choice: Choice) -> None:
        """Tell every scheduler of the plan, if there is time to run it."""
        waiter, plan = self._waiter, choice.plan
        ends_at = dry_run.snapshot.notice_ends_at(plan)
        waiter.allow_for_notice(max(ends_at, choice.awaited_until))
        waiter.check_time(waiter.seconds_kept if plan.actions else 0)
        likeness = dry_run.snapshot.filters.constraints.likeness
        waiter.announce(
            likeness=f"{likeness} {len(waiter.servers)} {bool(plan.actions)}",
            hosts=plan.hosts,
            plan=plan,
            usable_hosts=list(plan.hosts),
            notice_ends_at=ends_at if plan.actions else None,
        )

    def _learn_from(self, outcome: Outcome, wait: Wait, choice: Choice) -> None:
        """Note how a plan has ended, for the next. Raise :class:`NoRoom` if none is to come."""
        waiter, chooser, records = self._waiter, self._chooser, wait.records
        victims = {each.instance.id for each in choice.decision.victims}
        # In one message, so that nobody decides on what is left of this plan.
        waiter.announce(plan=None, notice_ends_at=None, deciding=True)
        chooser.let_go = victims if outcome is Outcome.OUTDATED else set()
        chooser.failed_moves += any(each.is_move and each.state == "FAILED" for each in records)
        chooser.plans_left -= any(r.action and r.done_at and not r.inputs.by_owner for r in records)
        waiter.trouble = refusal.APPLIER_FAILED if any(r.inputs.fault for r in records) else ""
        if outcome is Outcome.CALLED_OFF:
            paused = any(PAUSED in (r.inputs.spared, r.inputs.message) for r in records)
            raise NoRoom(refusal.PAUSED if paused else refusal.CANCELLED)
        if outcome is Outcome.LOST:
            self._patience *= 2
            self._check_lost_plan(was_started=bool(records))
        elif outcome is Outcome.SLOW:
            self._may_turn, chooser.slow = False, wait.staying
        elif outcome is Outcome.ROOM_LOST and victims and choice.plan.filters_need_all:
            # If Nova refuses the room that it had accepted, it may refuse the next as well.
            chooser.plans_left, self._hopes_until = 0, waiter.clock.now() + _PERIODIC_SECONDS
        if outcome in (Outcome.SPARED, Outcome.ROOM_LOST):
            waiter.end_lease()
            self._setbacks += 1
            if self._setbacks > 1:
                waiter.sleep(min(self._setbacks - 1, _LONGEST_PAUSE))

    def _check_lost_plan(self, was_started: bool) -> None:
        """Find out which of Watcher's services has lost the plan, for the server's fault."""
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
        """Raise :class:`NoRoom`, unless the room that its victims have left may yet do."""
        if dry_run.snapshot.pause:
            raise NoRoom(refusal.PAUSED)
        if self._waiter.clock.now() < self._hopes_until:
            self._waiter.sleep(_LONGEST_PAUSE)
        elif self._chooser.plans_left < self._limits.max_attempts:
            raise NoRoom("Preemption made room, but the server could not use it.")
        else:
            raise NoRoom(dry_run.why_not())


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
