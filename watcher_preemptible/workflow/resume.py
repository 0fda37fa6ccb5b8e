"""Unshelving an instance that preemption shelved."""

import contextlib

from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.shelved import plan_resumption
from watcher_preemptible.records.model import RESUME_TYPE
from watcher_preemptible.workflow.context import RESUMED
from watcher_preemptible.workflow.guest_notice import withdraw_notice
from watcher_preemptible.workflow.request import Spared
from watcher_preemptible.workflow.step import OrderRefused, Step


class Resume(Step):
    TYPE = RESUME_TYPE

    def _check(self) -> None:
        rivals = [
            record
            for record in self.context.store.running_actions()
            if record.type == RESUME_TYPE
            and record.server_id == self.server_id
            and record.unfinished
        ]
        # Two audits can plan the same server. One under way goes first, and then the oldest.
        first = min(rivals, key=lambda record: record.state != "ONGOING", default=None)
        if first and first.id != self.record.id:
            raise Spared("another plan is resuming it")

        audit = self.context.store.audit(self.record.inputs.audit_id)
        scope, parameters = Scope.parse(audit.scope), ResumptionParameters.parse(audit.parameters)
        resumption = plan_resumption(self.context.reader, scope, parameters, only=[self.server_id])
        if not resumption.resumed:
            reasons = {shelved.id: reason for shelved, reason in resumption.passed_over}
            raise Spared(reasons.get(self.server_id, "it is no longer shelved by preemption"))
        # Left to itself Nova tries every host, but knows neither the scope nor the pools.
        confined = scope.limits_hosts or self.server_id in resumption.confined
        shelved, hosts = resumption.resumed[0]
        self._hosts, self._former_host = hosts if confined else [""], shelved.former_host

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
