"""The ``preempt_resume`` action."""

import contextlib

from watcher_preemptible.actions.base import Action, Skip
from watcher_preemptible.clients import API_ERRORS
from watcher_preemptible.engine.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.notice import withdraw_notice
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.readers.servers import TASK_STATE
from watcher_preemptible.readers.shelved import plan_resumption
from watcher_preemptible.records.model import RESUME_TYPE
from watcher_preemptible.runtime import connection, database, notifications
from watcher_preemptible.waiting import wait_until

_UNSHELVES_TO_HOST = "2.91"


class PreemptResume(Action):
    """Unshelve an instance that preemption shelved.

    The action decides again for its server, and is skipped if that no longer fits, would eat the
    headroom, or has since been shelved by its owner. Nova chooses the host, unless the audit's
    scope leaves hosts out. After a failure the server is left alone for an hour.
    """

    REQUIRED = ("resource_id", "audit_id", "action_id")

    def check(self) -> None:
        rivals = [
            record
            for record in database.actions_of_running_plans()
            if record.type == RESUME_TYPE
            and record.server_id == self.resource_id
            and record.unfinished
        ]
        # One under way goes first, and then the oldest.
        first = min(rivals, key=lambda record: record.state != "ONGOING", default=None)
        if first and first.id != self.input_parameters["action_id"]:
            raise Skip("another plan is resuming it")
        audit = database.audit(self.input_parameters["audit_id"])
        scope, parameters = Scope.parse(audit.scope), ResumptionParameters.parse(audit.parameters)
        resumption = plan_resumption(
            connection.reader(), scope, parameters, only=[self.resource_id]
        )
        if not resumption.resumed:
            reasons = {shelved.id: reason for shelved, reason in resumption.passed_over}
            raise Skip(reasons.get(self.resource_id, "it is no longer shelved by preemption"))
        self._placement = {"host": resumption.resumed[0][1]} if scope.limits_hosts else {}

    def work(self) -> None:
        with self.ordering("unshelve"):
            self.clients.nova_at(_UNSHELVES_TO_HOST).servers.unshelve(
                self.resource_id, **self._placement
            )
        seconds = connection.reader().settings.shelve_timeout
        if not wait_until(self._is_back, seconds):
            raise PreemptibleError(f"the server is not back after {seconds} s")
        with contextlib.suppress(*API_ERRORS):
            withdraw_notice(self.clients, self.resource_id)
        notifications.notify(notifications.RESUMED, "unshelve", self.input_parameters)

    def _is_back(self) -> bool:
        try:
            server = self.clients.server(self.resource_id)
        except CloudUnreadable:
            return False
        status = server["status"] if server else "deleted"
        if status == "UNKNOWN" or (server and server[TASK_STATE]):
            return False
        if status in ("SHELVED_OFFLOADED", "ERROR", "deleted"):
            self.note(done_at=None)
            raise PreemptibleError(f"Nova could not unshelve the server, which is {status}")
        return True
