"""The ``preempt_notice`` action."""

import math
import time

from oslo_log import log

from watcher_preemptible.actions.base import Action, Skip
from watcher_preemptible.actions.plan_check import Terms, check_plan, forget_check, waiting_victims
from watcher_preemptible.clients import API_ERRORS, concurrently, describe
from watcher_preemptible.engine.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.notice import post_notice
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.runtime import database, notifications, tidying
from watcher_preemptible.waiting import wait_until

LOG = log.getLogger(__name__)

# Added to the wait for each victim, so that the last one to be told still has its whole notice.
_SECONDS_TO_TELL = 0.1


class PreemptNotice(Action):
    """Warn the victims of a plan, and wait until their notice has run out.

    Each victim that the plan still needs gets ``lifecycle:preempt_action`` and
    ``lifecycle:preempt_at`` in its metadata, and a notification goes out. A server whose metadata
    cannot be written is preempted all the same. Cancelling the plan withdraws the notices.
    """

    REQUIRED = ("plan_id", "notice_seconds")

    def check(self) -> None:
        check_plan(self.input_parameters["plan_id"])
        if not waiting_victims(self.input_parameters["plan_id"]):
            raise Skip("the plan has no victim left")

    def work(self) -> None:
        plan_id = self.input_parameters["plan_id"]
        victims = waiting_victims(plan_id)
        due = math.ceil(
            time.time() + self.input_parameters["notice_seconds"] + _SECONDS_TO_TELL * len(victims)
        )
        for victim in victims:
            database.note(victim.id, preempt_at=to_text(due))
        victims = waiting_victims(plan_id)
        concurrently(self._tell, victims)

        called_off = None

        def over() -> bool:
            nonlocal called_off
            called_off = _why_called_off(plan_id, victims)
            return bool(called_off) or time.time() >= due

        while not wait_until(over, due - time.time()):
            pass
        forget_check(plan_id)
        for victim in victims if called_off else ():
            database.note(victim.id, spared=called_off)
            tidying.tidy(victim)

    def _tell(self, victim: ActionRecord) -> None:
        try:
            post_notice(self.clients, victim.server_id, str(victim.action), victim.preempt_at or 0)
        except API_ERRORS as error:
            LOG.warning("Cannot put the notice on server %s: %s", victim.server_id, describe(error))
        notifications.notify(notifications.NOTICE, victim.action, victim.inputs)


def _why_called_off(plan_id: str, victims: list[ActionRecord]) -> str | None:
    if not (victims and database.is_running(plan_id)):
        return "the plan was cancelled"
    try:
        Terms.of(victims[0]).still_wanted(victims[0])
    except CloudUnreadable:
        return None  # The check after the wait decides.
    except PreemptibleError as error:
        return str(error)
    return None
