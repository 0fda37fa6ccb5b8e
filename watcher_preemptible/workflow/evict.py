"""What deleting and shelving share: the checks before, and the proof after."""

import abc
import contextlib
from collections.abc import Callable
from typing import NoReturn

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.engine.candidates import Reason, filter_candidates
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.model.cloud import UNCONFIRMED
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.terms import Terms
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.records.activity import NOT_CONFIRMED
from watcher_preemptible.workflow.context import PREEMPTED
from watcher_preemptible.workflow.displace import BY_OWNER, Displace
from watcher_preemptible.workflow.owner_removal import follow_owner, look_for_owners_order
from watcher_preemptible.workflow.plan import carrying_on
from watcher_preemptible.workflow.request import Spared, check_allowed
from watcher_preemptible.workflow.verify import forget_verification

LOG = log.getLogger(__name__)

# How often to look into an eviction that takes long.
LOOK_SECONDS = 10
_CONFIRM_SECONDS = 60


class Evict(Displace):
    _released = False
    _terms: Terms

    @abc.abstractmethod
    def _evict(self) -> None:
        """Have Nova remove the server, and wait for its allocation to go."""

    def _shut_down(self) -> bool:
        """Ask the guest to stop, if that is offered, and return whether time was spent on it."""
        return False

    def _check(self) -> None:
        try:
            self._check_and_commit()
        except PreemptibleError:
            if not self._await_owners_order():
                raise

    def _await_owners_order(self) -> bool:
        """Return whether its owner has removed it under the notice, once that order has ended.

        This is no part of the work, since an owner's order that fails must not fail the action.
        That would protect the server for an hour.
        """
        context, settings = self.context, self.context.reader.settings

        def has_ended() -> bool:
            self.record = look_for_owners_order(context, context.store.action(self.record.id))
            return bool(self.record.inputs.left_at or not self.record.inputs.by_owner)

        if not (self.record.id and self.record.inputs.notice_seconds):
            return False
        with carrying_on("follow an owner's order"):
            if not has_ended():
                is_shelve = self.record.action == SHELVE
                seconds = settings.shelve_timeout if is_shelve else settings.delete_timeout
                context.clock.wait_until(has_ended, seconds)
        return bool(self.record.inputs.left_at)

    def _check_and_commit(self) -> None:
        self._check_victim()
        # These two belong here, since Watcher lets an action be skipped only before its work.
        if self._server.status == UNCONFIRMED:
            self._confirm_resize()
            self._check_victim()
            self._note(status=self._server.status)  # Only now does it show whether it is running.
        if self._shut_down():
            self._check_victim()
        self._commit()

    def _confirm_resize(self) -> None:
        """Nova would before a delete, and neither stops nor shelves it otherwise.

        That frees its old host, so the plan may then do without it.
        """
        context, nova = self.context, self.context.clients.nova

        def is_settled() -> bool:
            server = nova.server(self.server_id)
            return not server or server.status != UNCONFIRMED

        check_allowed(context, self.record)
        with contextlib.suppress(*API_ERRORS):  # Its owner may be quicker.
            nova.order("confirm_resize", self.server_id)
        if not context.clock.wait_until(is_settled, _CONFIRM_SECONDS):
            self._postpone(NOT_CONFIRMED)
        forget_verification(context, self.record.plan_id)

    def _postpone(self, why: str) -> NoReturn:
        self._note(postponed=why)
        raise Spared(why)

    def _check_victim(self) -> None:
        """Apply the candidate filter to the server as it is now."""
        self._check_intent()
        intent, (server, cloud) = self._intent, self._read_server()
        # One that is only shelved is still a candidate, and must not be deleted on top of that.
        self.record = follow_owner(self.context, self.record, server)
        if self.record.inputs.by_owner:
            raise Spared(BY_OWNER)
        (instance,) = cloud.instances
        for reason in filter_candidates(cloud.instances, cloud, intent.parameters).dropped:
            raise Spared(reason.about(instance))
        if change := intent.change(self.record, instance, cloud):
            raise Spared(change)
        # An action that is written by hand has no plan, whose verification checks the limits.
        if not self.record.id and not VictimLimits(cloud, intent.parameters).allow([instance]):
            raise Spared(Reason.OVER_THE_CAP.value)
        self._server, self._terms = server, TermsInForce(cloud, intent.parameters).on(server.host)

    def _work(self) -> None:
        if self.record.inputs.left_at:
            return
        self._evict()
        self._released = True
        LOG.info("Preempted server %s (%s)", self.server_id, self.record.action)
        self.context.notify(PREEMPTED, self.record)

    def _wait_for_release(self, seconds: int, nudge: Callable[[], None]) -> None:
        """Wait until Placement holds nothing for the server, calling ``nudge`` meanwhile."""

        def released() -> bool:
            with contextlib.suppress(CloudUnreadable):  # An outage may end before the deadline.
                if not self._holds_allocation():
                    return True
                nudge()
            return False

        if not self.context.clock.wait_until(released, seconds):
            raise PreemptibleError(
                f"the server still holds its allocation on {self._server.host} after {seconds} s"
            )

    def _holds_allocation(self) -> bool:
        return bool(self.context.clients.placement.allocations_of(self.server_id))
