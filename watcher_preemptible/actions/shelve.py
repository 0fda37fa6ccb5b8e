"""The ``preempt_shelve`` action."""

import contextlib

from oslo_log import log

from watcher_preemptible.actions.preempt import Preempt
from watcher_preemptible.clients import API_ERRORS, describe
from watcher_preemptible.engine.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.engine.flavor import SHELVE
from watcher_preemptible.notice import withdraw_notice
from watcher_preemptible.readers.servers import TASK_STATE
from watcher_preemptible.runtime import connection
from watcher_preemptible.runtime.tidying import hand_snapshot_over

LOG = log.getLogger(__name__)


class PreemptShelve(Preempt):
    """Shelve a preemptible instance, and offload it from its host.

    The action succeeds once the allocation has left Placement, whatever Nova's
    ``shelved_offload_time`` is, and fails at ``shelve_timeout``. The snapshot then goes to the
    server's project; an owner who deleted the server sooner has to delete that too. A server that
    Nova refuses to shelve survives: it is never deleted instead. The action is skipped for the same
    reasons as ``preempt_delete``.

    Input: ``{"resource_id": UUID}``.
    """

    POLICY = SHELVE

    def preempt(self) -> None:
        if "preempt_at" in self.input_parameters:
            # Nova refuses this once the server is shelved. A resumption tries again.
            with contextlib.suppress(*API_ERRORS):
                withdraw_notice(self.clients, self.resource_id)
        servers = self.clients.nova.servers
        with self.ordering("shelve"):
            (servers.shelve_offload if self.server["status"] == "SHELVED" else servers.shelve)(
                self.resource_id
            )
        try:
            self.wait_for_release(connection.reader().settings.shelve_timeout, self._offload)
        finally:
            self._hand_over()

    def _offload(self) -> None:
        server = self.clients.server(self.resource_id)
        if (
            not server
            or server.get(TASK_STATE)
            or server["status"] in ("SHELVED_OFFLOADED", "UNKNOWN")
        ):
            return
        if server["status"] != "SHELVED":
            self.give_up()
            self.note(done_at=None)
            raise PreemptibleError(f"Nova gave up shelving the server, which is {server['status']}")
        with contextlib.suppress(*API_ERRORS):  # Nova may be quicker, or the next round will do.
            self.clients.nova.servers.shelve_offload(self.resource_id)

    def _hand_over(self) -> None:
        try:
            hand_snapshot_over(self.clients, self.input_parameters)
        except (*API_ERRORS, CloudUnreadable) as error:
            LOG.warning(
                "Cannot hand over the snapshot of server %s: %s", self.resource_id, describe(error)
            )
