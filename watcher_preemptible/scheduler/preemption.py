"""Has Watcher make room for a waiting request, and schedules it there."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from oslo_log import log

from watcher_preemptible.clients import API_ERRORS, describe
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.schema import MAX_REQUEST_SERVERS
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.records.one_shot import Answer, OneShots
from watcher_preemptible.scheduler import options
from watcher_preemptible.scheduler.connection import SECTION
from watcher_preemptible.scheduler.errors import NoRoom, Unanswered
from watcher_preemptible.scheduler.quota import check_quota
from watcher_preemptible.scheduler.survey import Need
from watcher_preemptible.scheduler.waiter import Selections, Waiter
from watcher_preemptible.waiting import Every

LOG = log.getLogger(__name__)

# The end of the time limit is kept for the last victim to leave, and the server to be placed.
_SHARE_KEPT = 0.1
_FIRST_PATIENCE = 1
_LONGEST_PATIENCE = 30
_CLOSING_TIMEOUT = 30
# Between the looks that cost Nova or Watcher much. A victim's allocation is cheap to watch.
_FULL_LOOK_SECONDS = 2
# No audit answers and no victim leaves sooner, so an earlier look would only slow them down.
_HEAD_START = 0.3


def make_room(waiter: Waiter) -> Selections:
    """Return where the servers go, or raise :class:`NoRoom`."""
    return _Preemption(waiter).run()


class _Preemption:
    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter
        self._audits = OneShots(waiter.clients, SECTION.audit_template)
        self._server = waiter.request.servers[0]
        self._plans_that_preempted = 0
        self._faults = 0

    def run(self) -> Selections:
        if len(self._waiter.request.servers) > MAX_REQUEST_SERVERS:
            raise Unanswered(f"Room is made for at most {MAX_REQUEST_SERVERS} servers at once.")
        patience = _FIRST_PATIENCE
        try:
            while not (selections := self._ask_once(patience)):
                patience = min(2 * patience, _LONGEST_PATIENCE)
            return selections
        finally:
            # Aside, so that a slow Watcher holds up neither a boot nor its failure.
            threading.Thread(target=self._close, daemon=True).start()

    def _ask_once(self, patience: float) -> Selections | None:
        waiter = self._waiter
        need = self._need()
        waiter.check_time()
        self._audits.ask(f"room-for-{self._server}", self._parameters(need))
        answer = self._await_answer()
        LOG.info("Audit %s for server %s: %s", self._audits.audit_id, self._server, answer)
        waiter.announce(planned_hosts=answer.hosts)

        def schedule() -> Selections | None:
            return waiter.schedule(need.group.closed_hosts)

        if answer.plan_id:
            selections = self._run_plan(answer.plan_id, list(answer.victims), schedule)
            return selections or self._await_room(schedule, patience)
        if answer.out_of_reach:
            if selections := schedule():
                return selections
            if self._plans_that_preempted:
                raise NoRoom("Preemption made room, but the server could not use it.")
            raise NoRoom("Preempting spot instances cannot make room for this server.")
        self._faults += answer.failed
        if self._faults >= SECTION.max_attempts:
            raise Unanswered("Watcher could not decide how to make room.")
        return self._await_room(schedule, patience)

    def _await_room(
        self, schedule: Callable[[], Selections | None], patience: float
    ) -> Selections | None:
        """Keep trying for a while, and longer if the room may come from an earlier one's plan."""
        waiter, selections = self._waiter, None

        def served_or_first() -> bool:
            nonlocal selections
            return not waiter.earlier() or bool(selections := schedule())

        waiter.poll(served_or_first, _LONGEST_PATIENCE)
        return selections or waiter.poll(schedule, patience)

    def _need(self) -> Need:
        waiter = self._waiter

        def has_turn() -> bool:
            """Where a member of a server group may go depends on where the one before it went."""
            group_id = waiter.hold.group_id
            return not group_id or all(hold.group_id != group_id for hold in waiter.earlier())

        check_quota(waiter)
        while True:
            waiter.poll(has_turn)
            need = waiter.survey().need(waiter.request.servers)
            if has_turn():  # Word of an earlier one may have come meanwhile.
                break
        waiter.announce(resources=need.resources, hosts=need.hosts)
        return need

    def _parameters(self, need: Need) -> dict[str, Any]:
        servers = list(self._waiter.request.servers)
        expiry = self._waiter.deadline - _SHARE_KEPT * SECTION.time_limit
        if time.time() >= expiry:
            raise Unanswered(f"No room was made within {SECTION.time_limit} seconds.")
        # Lists go as text, since Watcher would check each of their items hundreds of times.
        request = {
            "request_resources": need.resources,
            "request_traits": ",".join(need.traits),
            "request_hosts": ",".join(need.hosts),
            "request_count": len(servers),
            "request_servers": ",".join(servers),
            "request_max_per_host": need.group.max_per_host,
            "request_same_host": need.group.same_host,
            "request_expires_at": to_text(expiry),
        }
        parameters = {**options.conduct(SECTION), **{k: v for k, v in request.items() if v}}
        if self._plans_that_preempted >= (SECTION.max_attempts if need.certain else 1):
            parameters["max_preemptions"] = 0  # It may still learn that room is on its way.
        return parameters

    def _await_answer(self) -> Answer:
        full_look = Every(_FULL_LOOK_SECONDS)

        def answered() -> Answer | None:
            answer = self._audits.answer()
            if answer or full_look.due():
                self._waiter.waiting_servers()
            return answer

        answer = self._waiter.poll(answered, after=_HEAD_START)
        assert answer
        return answer

    def _run_plan(
        self, plan_id: str, staying: list[str], schedule: Callable[[], Selections | None]
    ) -> Selections | None:
        waiter = self._waiter
        selections, state = None, None
        full_look = Every(_FULL_LOOK_SECONDS)

        def over() -> bool:
            nonlocal selections, state
            if staying and self._all_left(staying) and (selections := schedule()):
                return True
            if not full_look.due():
                return False
            try:
                state = self._audits.state_at_end(plan_id)
            except API_ERRORS as error:  # Its victims go all the same, so keep trying.
                LOG.warning("Cannot read action plan %s: %s", plan_id, describe(error))
                selections = schedule()
                return bool(selections)
            # Room that comes early may be another's, who would then miss this plan's victims.
            if state or not waiter.others():
                selections = schedule()
            else:
                waiter.waiting_servers()
            return bool(selections or state)

        waiter.check_time()
        self._audits.start(plan_id)
        waiter.poll(over, after=_HEAD_START)
        if not selections:
            if state == "CANCELLED":
                raise NoRoom("The plan that was making room was cancelled.")
            self._plans_that_preempted += self._audits.preempted(plan_id)
        return selections

    def _all_left(self, staying: list[str]) -> bool:
        """Strike off the victims whose allocations have gone, up to one that still has its own."""
        with contextlib.suppress(CloudUnreadable):
            while staying and not self._waiter.clients.allocations_of(staying[-1]):
                staying.pop()
        return not staying

    def _close(self) -> None:
        self._waiter.clients.session.timeout = _CLOSING_TIMEOUT
        try:
            self._audits.expire()
            self._audits.cancel_plan()
        except API_ERRORS as error:
            LOG.warning("Cannot close audit %s: %s", self._audits.audit_id, describe(error))
