"""Shelving a victim, and offloading it from its host."""

import contextlib

from watcher_preemptible.clients.calls import API_ERRORS, SERVICE_ERRORS
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.readers.obstacles import Outages, is_frozen
from watcher_preemptible.records.model import ACTION_TYPES
from watcher_preemptible.workflow.cleanup import clean_up
from watcher_preemptible.workflow.evict import LOOK_SECONDS, Evict
from watcher_preemptible.workflow.guest_notice import is_time_to_withdraw, withdraw_notice
from watcher_preemptible.workflow.plan import carrying_on
from watcher_preemptible.workflow.step import OrderRefused

# How long a shelve that broke off waits for Cinder, with its guest gone and its room counted on.
_OUTAGE_SECONDS = 600


class Shelve(Evict):
    TYPE = ACTION_TYPES[SHELVE]

    def post_check(self) -> None:
        # The work proved that the allocation went; being unable to look again changes nothing.
        with contextlib.suppress(CloudUnreadable):
            back = self._released and self._holds_allocation()
            server = self.context.clients.nova.server(self.server_id) if back else None
            if server and server.status != "SHELVED_OFFLOADED":
                raise PreemptibleError(f"the server is {server.status} again")

    def _evict(self) -> None:
        try:
            self._order("shelve_offload" if self._server.status == "SHELVED" else "shelve")
        except OrderRefused as refusal:
            # After a conflict, the task is that of another's order, which may be on its way.
            if refusal.status != 409:
                self._thaw()
            raise
        if self.record.inputs.preempt_at:
            # Race: Nova refuses this once the host has done, which for a server on a volume is as
            # soon as its guest is off. A later cycle then does it, when the server is back.
            with contextlib.suppress(*API_ERRORS):
                withdraw_notice(self.context.clients, self.server_id)
        clock, seconds = self.context.clock, self.context.reader.settings.shelve_timeout
        self._look_due = clock.every(LOOK_SECONDS)
        self._may_repeat_until = clock.now() + min(_OUTAGE_SECONDS, seconds / 2)
        self._wait_for_release(seconds, self._follow)
        with carrying_on("hand a snapshot over"):
            clean_up(self.context, self.record, patiently=True)

    def _thaw(self) -> None:
        """Take back the task that Nova's API leaves when it cannot create the snapshot's image."""
        clients, now = self.context.clients, self.context.clock.now()
        with contextlib.suppress(*SERVICE_ERRORS):  # It then counts as use, and is reported.
            server = clients.nova.server(self.server_id)
            # Nova can reset a server only to ACTIVE or ERROR.
            if (
                server
                and server.status == "ACTIVE"
                and is_frozen(clients, server, now, refused=True)
                and clients.nova.last_order(self.server_id, "shelve")[1]
            ):
                clients.nova.order("reset_state", self.server_id, state="active")

    def _follow(self) -> None:
        clients, clock = self.context.clients, self.context.clock
        server = clients.nova.server(self.server_id)
        if not server or server.status in ("SHELVED_OFFLOADED", "UNKNOWN"):
            return
        if not server.task_state and server.status != "SHELVED":
            self._recover(server)
        elif self._look_due() and is_frozen(clients, server, clock.now()):
            # No reset: a call to Glance that only hangs would go on to switch the guest off.
            raise PreemptibleError(
                "Nova accepted the shelve request, but has not passed it to the host"
            )
        else:
            with contextlib.suppress(*API_ERRORS):  # Nova may be quicker, or the next round does.
                self._help_along(server)

    def _help_along(self, server: Server) -> None:
        clients = self.context.clients
        if not server.task_state:
            if not Outages(clients).of_volumes(server):
                clients.nova.order("shelve_offload", self.server_id)
        elif is_time_to_withdraw(server):
            withdraw_notice(clients, self.server_id)

    def _recover(self, server: Server) -> None:
        """Repeat a shelve that broke off, or give it up and start the guest again.

        The host switches the guest off first, and after a failure leaves it so, but ACTIVE.
        """
        context, nova = self.context, self.context.clients.nova
        error = next(filter(None, nova.events(self.server_id, "shelve").values()), None)
        # Race: the server has no task now, so its owner can restart it, or resize it to on-demand.
        # It is then no longer the victim that was checked, and must not be switched off again.
        left_off = error and nova.had_last_word(self.server_id, "shelve")
        # With no snapshot to take, it failed at its ports or volumes, and has lost some of them.
        if left_off and not server.image_id and context.clock.now() < self._may_repeat_until:
            if not Outages(context.clients).of_volumes(server):
                self._may_repeat_until = 0
                self._order("shelve")
            return
        if left_off and server.status == "ACTIVE":
            with contextlib.suppress(*API_ERRORS):
                nova.order("reboot", self.server_id, reboot_type="HARD")
        # While the record has its order, since a failed shelve can leave a snapshot too.
        clean_up(context, self.record)
        self._note(done_at=None)
        raise PreemptibleError(
            f"Nova gave up shelving the server, which is {server.status}: {error or 'no cause'}"
        )
