"""Unshelving an instance that preemption shelved."""

import contextlib

from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.shelved import plan_resumption
from watcher_preemptible.records.model import RESUME_TYPE, ActionRecord
from watcher_preemptible.workflow.context import RESUMED
from watcher_preemptible.workflow.guest_notice import withdraw_notice
from watcher_preemptible.workflow.request import Spared
from watcher_preemptible.workflow.step import OrderRefused, Step


class Resume(Step):
    TYPE = RESUME_TYPE

    def _check(self) -> None:
        """Decide again: for its server, or for all of its group that has yet to come back."""
        planned = self._take_turn()
        audit = self.context.store.audit(self.record.inputs.audit_id)
        scope, parameters = Scope.parse(audit.scope), ResumptionParameters.parse(audit.parameters)
        resumption = plan_resumption(self.context.reader, scope, parameters, only=planned)
        resumed = {shelved.id: (shelved, hosts) for shelved, hosts in resumption.resumed}
        if self.server_id not in resumed:
            reasons = {shelved.id: reason for shelved, reason in resumption.passed_over}
            raise Spared(reasons.get(self.server_id, "it is no longer shelved by preemption"))
        # One has been shelved since the plan was made, or its action has been skipped.
        if resumed.keys() - planned:
            raise Spared("this plan would not bring its whole group back")
        # Left to itself Nova tries every host, but knows neither the scope nor the pools.
        confined = scope.limits_hosts or self.server_id in resumption.confined
        shelved, hosts = resumed[self.server_id]
        self._hosts, self._former_host = hosts if confined else [""], shelved.former_host

    def _take_turn(self) -> set[str]:
        """Return its server, and the members of its group that the plan has yet to resume.

        Two audits can plan the same server or group. One that has begun goes first, and then the
        oldest. The other is :class:`Spared`.
        """
        subject = _subject(self.record)
        running = self.context.store.running_actions()
        same = [each for each in running if each.is_resumption and _subject(each) == subject]
        begun = {each.plan_id for each in same if each.state == "ONGOING" or each.done_at}
        unfinished = [each for each in same if each.unfinished]
        first = min(unfinished, key=lambda record: record.plan_id not in begun, default=None)
        if first and first.plan_id != self.record.plan_id:
            raise Spared("another plan is resuming it")
        own = (each.server_id for each in unfinished if each.plan_id == self.record.plan_id)
        return {self.server_id, *own}

    def _work(self) -> None:
        clock, seconds = self.context.clock, self.context.reader.settings.shelve_timeout
        deadline = clock.monotonic() + seconds
        self._in_other_cell: list[str] = []
        for host in self._hosts:
            if not (refusal := self._unshelve_to(host, deadline)):
                break
        else:
            if self._in_other_cell == self._hosts and self._former_host not in self._hosts:
                self._note(other_cell=True)  # Nothing is wrong with the server, then.
            where = plain(", ".join(self._hosts), 60) or "any host"
            raise PreemptibleError(f"Nova could not unshelve the server on {where}: {refusal}")
        with contextlib.suppress(*API_ERRORS):
            withdraw_notice(self.context.clients, self.server_id)
        self.context.notify(RESUMED, self.record)

    def _unshelve_to(self, host: str, deadline: float) -> str | None:
        """Return why Nova's scheduler refuses that host. Raise if no other would do better."""
        context, clock = self.context, self.context.clock
        try:
            self._order("unshelve", **({"host": host} if host else {}))
        except OrderRefused as refusal:
            if host and refusal.status == 400:  # It is in another cell.
                self._in_other_cell.append(host)
                return str(refusal)
            raise
        if not (status := clock.wait_until(self._status_at_rest, deadline - clock.monotonic())):
            seconds = context.reader.settings.shelve_timeout
            raise PreemptibleError(f"the server is not back after {seconds} s")
        if status not in ("SHELVED_OFFLOADED", "ERROR", "deleted"):
            return None
        self._note(done_at=None)
        # A failed unshelve leaves no fault on the server.
        errors = context.clients.nova.events(self.server_id, "unshelve")
        if status == "SHELVED_OFFLOADED" and (why := errors.get("schedule_instances")):
            return why
        why = next(filter(None, errors.values()), "no cause")
        raise PreemptibleError(f"Nova could not unshelve the server, which is {status}: {why}")

    def _status_at_rest(self) -> str | None:
        try:
            server = self.context.clients.nova.server(self.server_id)
        except CloudUnreadable:
            return None
        if not server:
            return "deleted"
        return None if server.task_state or server.status == "UNKNOWN" else server.status


def _subject(record: ActionRecord) -> str:
    return record.inputs.group_id or record.server_id
