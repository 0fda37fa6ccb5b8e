"""Deleting a victim, after a clean shutdown if one is offered."""

import contextlib
import math

from watcher_preemptible.clients.calls import API_ERRORS, SERVICE_ERRORS, status_of
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import DELETE
from watcher_preemptible.readers.obstacles import Outages
from watcher_preemptible.records.activity import NOT_STOPPED
from watcher_preemptible.records.model import ACTION_TYPES
from watcher_preemptible.workflow.evict import LOOK_SECONDS, Evict
from watcher_preemptible.workflow.guest_notice import withdraw_notice
from watcher_preemptible.workflow.orders import give_order
from watcher_preemptible.workflow.request import CalledOff, Spared, check_allowed

# Each repeat follows an answer from Neutron, so more would only wait for a broken host.
_REPEATS = 2
# Hardly a server leaves sooner, so an earlier look would only slow Nova down.
_HEAD_START = 0.7
# The least shutdown for a guest whose volume outlives it, and would be left dirty.
_SECONDS_FOR_A_VOLUME = 60


class Delete(Evict):
    TYPE = ACTION_TYPES[DELETE]

    def _evict(self) -> None:
        self._order("force_delete")
        self.context.clock.sleep(_HEAD_START)
        self._look_due, self._repeats = self.context.clock.every(LOOK_SECONDS), 0
        self._wait_for_release(self.context.reader.settings.delete_timeout, self._look_into_delay)

    def _look_into_delay(self) -> None:
        if not (self._repeats or self._look_due()):
            return
        nova = self.context.clients.nova
        server = nova.server(self.server_id)
        # Race: after a delete that failed, its owner can bring the server back, and resize it.
        if not nova.had_last_word(self.server_id, "delete"):
            return
        # The order set a task, and a delete that works never leaves a server without one.
        if server and server.status == "ERROR" and not server.task_state:
            if self._repeats == _REPEATS:
                self._note(tidied=True)  # Or cleaning up would try once more.
                raise PreemptibleError(
                    f"Nova failed to delete the server: {server.fault or 'no cause'}"
                )
            # Without Neutron, a delete fails after the guest has gone. It has just answered Nova.
            if Outages(self.context.clients).of_volumes(server):
                return
            self._repeats += 1
        # A delete sticks on a dead host, but once Nova knows that, another goes through.
        elif all(each.up for each in nova.services(host=str(self._server.host)).values()):
            return
        with contextlib.suppress(*API_ERRORS):
            nova.order("force_delete", self.server_id)

    def _shut_down(self) -> bool:
        clock, server = self.context.clock, self._server
        seconds: float = self._terms.shutdown_seconds
        if server.has_lasting_volume:
            seconds = max(seconds, _SECONDS_FOR_A_VOLUME)
        if expiry := self._intent.parameters.request_expires_at:
            served = self.record.inputs.notice_seconds or 0
            seconds = min(seconds, (expiry - served - clock.now()) / 2)
        if seconds <= 0 or server.status != "ACTIVE" or server.task_state:
            return False
        try:
            # Nova makes a delete wait for a stop, for as long as the tenant's image asks. A volume
            # is worth that risk: its server is then a slow victim.
            if not server.has_lasting_volume and self._image_shutdown_timeout() > seconds:
                return False
            # Noted first, so that the guest is started again even if the applier dies.
            self._note(stopped_at=clock.now())
            check_allowed(self.context, self.record)
            give_order(self.context.clients, "stop", self.server_id)
            clock.wait_until(self._has_stopped, seconds)
        except SERVICE_ERRORS as error:
            # For others it is a courtesy. And a conflict is of its owner's making.
            if server.has_lasting_volume and status_of(error) not in (404, 409):
                self._postpone(NOT_STOPPED)
        return True

    def _has_stopped(self) -> bool:
        if not self.record.inputs.spared:
            try:
                check_allowed(self.context, self.record)
            except Spared as why:  # For good, though it can be started only once it has stopped.
                if self.record.inputs.preempt_at:
                    with contextlib.suppress(*API_ERRORS):
                        withdraw_notice(self.context.clients, self.server_id)
                self._note(spared=str(why), called_off=isinstance(why, CalledOff) or None)
        server = self.context.clients.nova.server(self.server_id)
        return not (server and server.task_state)

    def _image_shutdown_timeout(self) -> float:
        """Nova keeps a copy from the boot, and does not show it. Only some images can vouch."""
        if not self._server.image_id:  # A volume's image metadata can be changed without a trace.
            return math.inf
        image = self.context.clients.glance.image(self._server.image_id)
        vouches = (
            to_seconds(image["updated_at"]) < self._server.created
            or image["visibility"] == "public"
        )
        text = str(image.get("os_shutdown_timeout", 0))
        return int(text) if text.isdecimal() and vouches else math.inf
