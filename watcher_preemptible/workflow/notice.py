"""Warning the victims of a plan, and waiting until their notice has run out or all are ready."""

import contextlib
import math
from dataclasses import replace
from functools import partial

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.records.activity import NOT_WARNED
from watcher_preemptible.records.inputs import Delivery
from watcher_preemptible.records.model import NOTICE_TYPE, ActionRecord
from watcher_preemptible.workflow.cleanup import clean_up
from watcher_preemptible.workflow.context import NOTICE
from watcher_preemptible.workflow.guest_notice import post_notice
from watcher_preemptible.workflow.handover import (
    await_withdrawals,
    continue_notice,
    earlier_notices,
    offer_notice,
    take_over_notices,
)
from watcher_preemptible.workflow.lookout import Lookout, end_of_notice
from watcher_preemptible.workflow.owner_removal import look_for_owners_order
from watcher_preemptible.workflow.plan import carrying_on
from watcher_preemptible.workflow.request import CalledOff, Spared
from watcher_preemptible.workflow.step import OUTAGE_SECONDS, Step
from watcher_preemptible.workflow.verify import (
    Intent,
    forget_verification,
    verify_plan,
    waiting_actions,
)

LOG = log.getLogger(__name__)

_NO_VICTIM = "the plan has no victim left"
# Added to the wait for each victim, so that the last one to be told still has its whole notice.
_SECONDS_TO_TELL = 0.1
# How often Nova may fail to write a notice before its server is spared.
_TRIES = 3
_RETRY_SECONDS = 5


class Notice(Step):
    TYPE = NOTICE_TYPE

    def _check(self) -> None:
        verify_plan(self.context, self.record.plan_id)
        self._victims = [r for r in waiting_actions(self.context, self.record.plan_id) if r.action]
        if not self._victims:
            raise Spared(_NO_VICTIM)

    def _work(self) -> None:
        try:
            self._wait(self._warn())
        except Spared as why:
            # All are spared first, since withdrawing many notices takes a while.
            notes = {"called_off": isinstance(why, CalledOff) or None}
            self._withdraw([self.context.spare(each, str(why), **notes) for each in self._victims])
        finally:
            forget_verification(self.context, self.record.plan_id)

    def _warn(self) -> float:
        """Warn those that have no standing notice, and return when the last notice ends."""
        context = self.context
        earlier = earlier_notices(context, self._victims)
        victims = [
            continue_notice(context, each, old) if (old := earlier.get(each.server_id)) else each
            for each in self._victims
        ]
        heirs = take_over_notices(context, victims, earlier)
        kept = {each.id for each in heirs}
        unwarned = [each for each in victims if each.id not in kept]
        self._victims = [*heirs, *unwarned]

        #: The servers whose notice takes the place of an earlier one, without a break.
        self._continued = set(earlier)
        # Noted first, so that a notice is withdrawn even if the applier dies.
        told = self._with_deadline(unwarned)
        if told and (withdrawn := await_withdrawals(context, told)):
            self._continued -= withdrawn
            told = self._with_deadline(told)
        try:
            self._given = self._what_binds(Intent.of(context, self._victims[0]))
        except Spared:
            for victim in told:
                context.note(victim, preempt_at=None, warned_at=None)
            raise
        self._victims = [*heirs, *told]
        told = self._tell_all(told)
        self._victims = [*heirs, *told]
        if not all(each.unfinished for each in told):
            self._verify_now()  # The others may be of no use without it.
        return max(map(end_of_notice, self._victims))

    def _with_deadline(self, victims: list[ActionRecord]) -> list[ActionRecord]:
        seconds = (self.record.inputs.notice_seconds or 0) + _SECONDS_TO_TELL * len(victims)
        now = self.context.clock.now()
        return [
            self.context.note(
                each,
                warned_at=each.inputs.warned_at if each.server_id in self._continued else now,
                preempt_at=math.ceil(now + seconds),
            )
            for each in victims
        ]

    def _tell_all(self, victims: list[ActionRecord]) -> list[ActionRecord]:
        """Return them with what was delivered. Those for whom Nova keeps failing are spared."""
        context = self.context
        # A soft-deleted server only waits with the others.
        done = [each for each in victims if each.inputs.status == SOFT_DELETED]
        untold = [each for each in victims if each.inputs.status != SOFT_DELETED]
        for earlier_tries in range(_TRIES):
            if earlier_tries:
                context.clock.sleep(1)
            tried = context.clients.concurrently(self._tell, untold)
            retold_at = context.clock.now() if earlier_tries else None
            done += [self._note_delivery(r, retold_at) for r in tried if r.inputs.delivered]
            untold = [r for r in tried if not r.inputs.delivered]
            if not untold:
                break
        return [*done, *(context.spare(r, NOT_WARNED, postponed=NOT_WARNED) for r in untold)]

    def _note_delivery(self, victim: ActionRecord, retold_at: float | None) -> ActionRecord:
        """Save what was delivered, and return the victim with that even if the save has failed."""
        with carrying_on("note what was delivered of a notice"):
            self.context.note(victim, delivered=victim.inputs.delivered, retold_at=retold_at)
        return replace(victim, inputs=replace(victim.inputs, retold_at=retold_at))

    def _tell(self, victim: ActionRecord) -> ActionRecord:
        if delivered := self._post(victim):
            victim = replace(victim, inputs=replace(victim.inputs, delivered=delivered))
            self.context.notify(NOTICE, victim)
        return victim

    def _post(self, victim: ActionRecord) -> str | None:
        """Return what was delivered, or ``None`` if Nova has failed."""
        clients, server_id = self.context.clients, victim.server_id
        due, continues = victim.inputs.preempt_at or 0, server_id in self._continued
        try:
            return post_notice(clients, server_id, str(victim.action), due, continues)
        except API_ERRORS as error:
            LOG.warning("Cannot put the notice on server %s: %s", server_id, describe(error))
            return None

    def _tell_again(self) -> None:
        """Try those whose metadata took nothing. Their owners caused that, so the time runs."""
        for place, victim in enumerate(self._victims):
            is_untold = victim.inputs.delivered == Delivery.NOTHING and not victim.done_at
            if is_untold and (delivered := self._post(victim)):
                self._victims[place] = self.context.note(victim, delivered=delivered)

    def _wait(self, due: float) -> None:
        """Wait until then, or until all are ready. Raises :class:`Spared` once they can stay."""
        clock, lookout = self.context.clock, Lookout(self.context)
        retry_due = clock.every(_RETRY_SECONDS)

        def has_run_out() -> bool:
            was_due = clock.now() >= due
            try:
                self._look()
                if retry_due() and not was_due:
                    self._tell_again()
                if not was_due and lookout.ends_notice(self._victims):
                    return True
            except CloudUnreadable:
                pass  # The verification after the wait decides.
            except PreemptibleError as error:
                raise error if isinstance(error, Spared) else Spared(str(error)) from None
            except Exception as error:  # An outage of its database is no reason to spare anybody.
                LOG.warning("Cannot read Watcher's records during a notice: %r", error)
                return False
            return was_due

        def pause(elapsed: float) -> float:
            usual, left = min(0.5 + elapsed / 5, 3), due - clock.now()
            return min(usual, left) if left > 0 else usual

        if not clock.wait_until(has_run_out, due - clock.now() + OUTAGE_SECONDS, pause):
            raise PreemptibleError("Watcher's database does not answer")

    def _look(self) -> None:
        try:
            intent = Intent.of(self.context, self._victims[0])
            if not intent.boot:  # A boot's scheduler ends the lease once its server stops waiting.
                intent.still_wanted(self.context, self._victims[0])
        except Spared as why:
            if isinstance(why, CalledOff) or not self._go_on_with_groups(why):
                raise
            return
        if (given := self._what_binds(intent)) != self._given:
            self._given = given
            self._verify_now()

    def _go_on_with_groups(self, why: Spared) -> bool:
        """Return whether an owner has removed a member of a group, and then spare all outside it.

        That member may be what has served the request. The rest still goes, at its own time.
        """
        context = self.context
        members = [r for r in self._victims if r.inputs.group_id and not r.inputs.group_has_begun]
        members = context.clients.concurrently(partial(look_for_owners_order, context), members)
        begun = {each.inputs.group_id for each in members if each.inputs.left_at}
        if not begun:
            return False
        others = [each for each in self._victims if each.inputs.group_id not in begun]
        self._victims = [
            context.note(each, group_has_begun=True)
            for each in members
            if each.inputs.group_id in begun
        ]
        self._withdraw([context.spare(each, str(why)) for each in others])
        self._given = self._what_binds(Intent.of(context, self._victims[0]))
        return True

    def _what_binds(self, intent: Intent) -> object:
        # A boot's audit changes with each renewal of its lease, but never in its terms.
        return intent.boot or intent, self.context.store.pools(self.context.clock.now())

    def _verify_now(self) -> None:
        """Verify the plan after its audit or a pool has changed, and let the spared know."""
        context, plan_id = self.context, self.record.plan_id
        forget_verification(context, plan_id)
        with contextlib.suppress(PreemptibleError):  # It has then spared them all.
            verify_plan(context, plan_id)
        told = {victim.id for victim in self._victims}
        records = [each for each in context.store.actions_of(plan_id) if each.id in told]
        self._withdraw([each for each in records if not each.unfinished])
        self._victims = [each for each in records if each.unfinished]
        if not self._victims:
            raise Spared(_NO_VICTIM)

    def _withdraw(self, victims: list[ActionRecord]) -> None:
        context = self.context

        def withdraw(victim: ActionRecord) -> None:
            offer_notice(context, victim)
            clean_up(context, victim)

        # Race: a boot lets go of its plan as soon as an owner removes a victim. That order must
        # not wait for the offer of its notice to end.
        if any(each.inputs.leased for each in victims):
            victims = context.clients.concurrently(partial(look_for_owners_order, context), victims)
        context.clients.concurrently(withdraw, victims)
