"""The shape of every action: a check that may skip it, then the work."""

import abc
from typing import Any

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe, status_of
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.records import status
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import RESUME_TYPE, ActionRecord
from watcher_preemptible.workflow.cleanup import clean_up
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.handover import offer_notice
from watcher_preemptible.workflow.orders import give_order, was_refused
from watcher_preemptible.workflow.plan import carrying_on, explained
from watcher_preemptible.workflow.request import CalledOff, Spared

LOG = log.getLogger(__name__)

# How long an action waits for Watcher's database to come back.
OUTAGE_SECONDS = 600


class OrderRefused(PreemptibleError):
    """Nova's API has answered an order with that HTTP status, and has done with it."""

    def __init__(self, message: str, http_status: int) -> None:
        super().__init__(message)
        self.status = http_status


class Step(abc.ABC):
    TYPE: str

    def __init__(self, context: Context, inputs: ActionInputs) -> None:
        self.context = context
        self.record = ActionRecord(inputs.action_id, self.TYPE, "PENDING", inputs, 0, 0)
        self.server_id = inputs.resource_id
        self._last_notes: dict[str, Any] = {"committed_at": None}

    def prepare(self) -> None:
        """Raise :class:`Spared` unless the action is known to be right."""
        try:
            self._check()
        except Spared as spared:
            self._give_up("SKIPPED", str(spared), isinstance(spared, CalledOff))
            raise
        except Exception as error:
            # In doubt, skip: a failure would be held against the server for an hour.
            self._report(why := explained(error))
            self._give_up("SKIPPED", why)
            raise Spared(why) from None

    def run(self) -> None:
        """Do it, or raise :class:`PreemptibleError`."""
        try:
            self._work()
        except Exception as error:
            self._give_up("FAILED", why := explained(error))
            raise PreemptibleError(why) from None
        self._note_end("SUCCEEDED")

    def post_check(self) -> None:  # noqa: B027
        """Raise :class:`PreemptibleError` if the work has come undone."""

    @abc.abstractmethod
    def _check(self) -> None: ...

    @abc.abstractmethod
    def _work(self) -> None: ...

    def _note(self, **notes: Any) -> None:
        self.record = self.context.note(self.record, **notes)

    def _order(self, verb: str, **options: str) -> None:
        try:  # Noted first, so that the record of an order outlives a crash of the applier.
            self._note(done_at=self.context.clock.now())
        except Exception:
            # Not to be held against the server: a boot may have counted on it, and taken others.
            self._last_notes["fault"] = "the applier could not note an order in Watcher's database"
            raise
        try:
            give_order(self.context.clients, verb, self.server_id, **options)
        except API_ERRORS as error:
            word = verb.removeprefix("force_").removesuffix("_offload")
            message = f"Nova did not {word} the server: {describe(error)}"
            if not was_refused(verb, error):
                raise PreemptibleError(message) from error
            self._note(done_at=None)
            raise OrderRefused(message, status_of(error)) from error

    def _report(self, why: str) -> None:
        """A skip alone looks healthy, and the decision engine may read the cloud well enough."""
        with carrying_on("report that an action was skipped"):
            self._note(fault=(fault := f"the applier skips its actions: {why}"))
            if audit_id := self.record.inputs.audit_id:
                message = status.of_fault(fault, resuming=self.TYPE == RESUME_TYPE)
                self.context.store.set_audit_message(audit_id, message)

    def _note_end(self, outcome: str, message: str | None = None) -> None:
        """Note how the action has ended, since archiving a plan erases its actions' states.

        It waits for Watcher's database. If Watcher could not save the state, it would drop the rest
        of the plan, and leave it ONGOING until the applier restarts.
        """
        now = self.context.clock.now()

        def is_noted() -> bool:
            try:
                self._note(outcome=outcome, message=message, ended_at=now, **self._last_notes)
            except Exception as error:
                LOG.warning("Cannot yet note how action %s ended: %r", self.record.id, error)
                return False
            return True

        self.context.clock.wait_until(is_noted, OUTAGE_SECONDS)

    def _give_up(self, outcome: str, message: str, called_off: bool = False) -> None:
        with carrying_on("note that an action was called off"):
            if called_off:
                self._note(called_off=True)
        self._note_end(outcome, message)
        with carrying_on("clean up after an action"):
            # The plan's notice, or a sibling's verification, may have added to the record.
            record = self.context.store.action(self.record.id) if self.record.id else self.record
            offer_notice(self.context, record)
            clean_up(self.context, record, patiently=bool(record.inputs.stopped_at))
