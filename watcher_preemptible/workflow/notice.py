"""Warning the victims of a plan, and waiting until their notice has run out."""

import contextlib
import math

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.records.model import NOTICE_TYPE, ActionRecord
from watcher_preemptible.workflow.cleanup import clean_up
from watcher_preemptible.workflow.context import NOTICE
from watcher_preemptible.workflow.guest_notice import post_notice
from watcher_preemptible.workflow.recheck import Mandate, forget_recheck, recheck, waiting_actions
from watcher_preemptible.workflow.request import Spared
from watcher_preemptible.workflow.step import Step

LOG = log.getLogger(__name__)

# Added to the wait for each victim, so that the last one to be told still has its whole notice.
_SECONDS_TO_TELL = 0.1


class Notice(Step):
    TYPE = NOTICE_TYPE

    def _check(self) -> None:
        recheck(self.context, self.record.plan_id)
        self._victims = [r for r in waiting_actions(self.context, self.record.plan_id) if r.action]
        if not self._victims:
            raise Spared("the plan has no victim left")

    def _work(self) -> None:
        context, clock = self.context, self.context.clock
        seconds = (self.record.inputs.notice_seconds or 0) + _SECONDS_TO_TELL * len(self._victims)
        due = math.ceil(clock.now() + seconds)
        # Noted first, so that a notice is withdrawn even if the applier dies.
        victims = [context.note(victim, preempt_at=due) for victim in self._victims]
        try:
            self._given = self._what_binds(Mandate.of(context, victims[0]))
        except Spared as why:
            for victim in victims:
                context.note(victim, spared=str(why), preempt_at=None)
            return
        context.clients.concurrently(self._tell, victims)
        self._victims, called_off = victims, None
        while not called_off and clock.now() < due:  # The wait is timed by another clock.
            called_off = clock.wait_until(self._why_called_off, due - clock.now())
        forget_recheck(context, self.record.plan_id)
        if called_off:  # All are spared first, since withdrawing many notices takes a while.
            self._withdraw([context.note(victim, spared=called_off) for victim in self._victims])

    def _tell(self, victim: ActionRecord) -> None:
        if victim.inputs.status == SOFT_DELETED:  # It only waits with the others.
            return
        due = victim.inputs.preempt_at or 0
        try:
            post_notice(self.context.clients, victim.server_id, str(victim.action), due)
        except API_ERRORS as error:
            LOG.warning("Cannot put the notice on server %s: %s", victim.server_id, describe(error))
        self.context.notify(NOTICE, victim)

    def _withdraw(self, victims: list[ActionRecord]) -> None:
        self.context.clients.concurrently(lambda victim: clean_up(self.context, victim), victims)

    def _why_called_off(self) -> str | None:
        context, victim = self.context, self._victims[0]
        try:
            mandate = Mandate.of(context, victim)
            if (given := self._what_binds(mandate)) != self._given:
                self._given = given
                return self._recheck_now()
            mandate.still_wanted(context, victim)
        except CloudUnreadable:
            return None  # The recheck after the wait decides.
        except PreemptibleError as error:
            return str(error)
        return None

    def _what_binds(self, mandate: Mandate) -> object:
        return mandate, self.context.store.pools(self.context.clock.now())

    def _recheck_now(self) -> str | None:
        """The audit or a pool has changed, so some victims need not wait to hear that they stay."""
        context, plan_id = self.context, self.record.plan_id
        forget_recheck(context, plan_id)
        with contextlib.suppress(PreemptibleError):  # It has then spared them all.
            recheck(context, plan_id)
        told = {victim.id for victim in self._victims}
        records = [each for each in context.store.actions_of(plan_id) if each.id in told]
        self._withdraw([each for each in records if not each.unfinished])
        self._victims = [each for each in records if each.unfinished]
        return None if self._victims else "the plan has no victim left"
