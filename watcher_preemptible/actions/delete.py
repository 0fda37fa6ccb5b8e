"""The ``preempt_delete`` action."""

import contextlib
import math
import time

from watcher_preemptible.actions.preempt import Preempt
from watcher_preemptible.clients import API_ERRORS, NOT_FOUND
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.flavor import DELETE
from watcher_preemptible.engine.times import to_seconds
from watcher_preemptible.readers.servers import HOST, TASK_STATE
from watcher_preemptible.runtime import connection
from watcher_preemptible.waiting import Every, wait_until

_HOST_CHECK_SECONDS = 10


class PreemptDelete(Preempt):
    """Delete a preemptible instance.

    The delete is forced, so neither a lock nor Nova's soft delete keeps the allocation. The
    action succeeds once the allocation has left Placement, and fails at ``delete_timeout``. It is
    skipped if the server is gone, has moved, has another policy or is no longer a candidate, or
    if the plan no longer needs it. With ``shutdown_seconds``, the guest is first asked to stop.

    Input: ``{"resource_id": UUID}``.
    """

    POLICY = DELETE

    def preempt(self) -> None:
        if self._shut_down():
            self.check_server()
        with self.ordering("delete"):
            self._force_delete()
        self._host_check = Every(_HOST_CHECK_SECONDS)
        self.wait_for_release(
            connection.reader().settings.delete_timeout, self._repeat_if_host_died
        )

    def _force_delete(self) -> None:
        with contextlib.suppress(*NOT_FOUND):
            self.clients.nova.servers.force_delete(self.resource_id)

    def _repeat_if_host_died(self) -> None:
        """A delete sticks on a dead host, but once Nova knows that, another goes through."""
        if not self._host_check.due():
            return
        with contextlib.suppress(*API_ERRORS):
            services = self.clients.nova.services.list(self.server[HOST], "nova-compute")
            if any(getattr(service, "state", None) == "down" for service in services):
                self._force_delete()

    def _shut_down(self) -> bool:
        """Ask the guest to stop, and return whether time was spent on that."""
        parameters = self.terms.parameters
        seconds: float = parameters.shutdown_seconds
        if parameters.request_expires_at:
            served = self.input_parameters.get("notice_seconds", 0)
            seconds = min(seconds, (parameters.request_expires_at - served - time.time()) / 2)
        if seconds <= 0 or self.server["status"] != "ACTIVE" or self.server[TASK_STATE]:
            return False
        try:
            # Nova makes a delete wait for a stop, for as long as the tenant's image asks.
            if self._image_shutdown_timeout() > seconds:
                return False
            self.clients.nova.servers.stop(self.resource_id)
            wait_until(self._stopped, seconds)
        except (CloudUnreadable, *API_ERRORS):
            pass  # A courtesy must not become a shield.
        return True

    def _image_shutdown_timeout(self) -> float:
        """Nova keeps a copy from the boot, and does not show it. Only some images can vouch."""
        if not self.server["image"]:
            return math.inf
        image = self.clients.glance.get(
            f"/images/{self.server['image']['id']}", raise_exc=True
        ).json()
        unchanged = to_seconds(image["updated_at"]) < to_seconds(self.server["created"])
        text = str(image.get("os_shutdown_timeout", 0))
        return (
            int(text)
            if text.isdecimal() and (unchanged or image["visibility"] == "public")
            else math.inf
        )

    def _stopped(self) -> bool:
        server = self.clients.server(self.resource_id)
        return not (server and server[TASK_STATE])
