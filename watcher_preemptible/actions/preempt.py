"""What deleting and shelving share: the checks before, and the proof after."""

import abc
import contextlib
import time
from collections.abc import Callable

from oslo_log import log
from watcher.common import exception

from watcher_preemptible.actions.base import Action, Skip
from watcher_preemptible.actions.plan_check import Terms, changed, check_plan
from watcher_preemptible.clients import Json
from watcher_preemptible.engine.candidates import screen
from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.readers.servers import HOST, whole
from watcher_preemptible.runtime import connection, database, notifications, tidying
from watcher_preemptible.waiting import wait_until

LOG = log.getLogger(__name__)


class Preempt(Action):
    REQUIRED = ("resource_id",)
    POLICY: str

    _released = False
    terms: Terms
    server: Json

    @abc.abstractmethod
    def preempt(self) -> None:
        """Have Nova remove the server, and wait for its allocation to go."""

    def check(self) -> None:
        just_read = None
        if action_id := self.input_parameters.get("action_id"):
            just_read = check_plan(self.input_parameters["plan_id"])
            record = database.action(action_id)
            if reason := record.inputs.get("spared"):
                raise Skip(reason)
            # Watcher runs an action even if the notice before it failed or was skipped.
            if record.inputs.get("notice_seconds") and time.time() < (
                record.preempt_at or float("inf")
            ):
                raise Skip("its notice was not served")
            self.input_parameters = dict(record.inputs)
            self.terms = Terms.of(record).still_wanted(record, just_read)
        else:
            self.terms = Terms(Parameters(preemption_mode=self.POLICY), Scope())
        self.check_server(just_read)

    def check_server(self, just_read: Cloud | None = None) -> None:
        """Read the server again, and apply the candidate filter to it."""
        inputs, parameters = self.input_parameters, self.terms.parameters
        if (server := self.clients.server(self.resource_id)) is None:
            raise Skip("it is gone")
        if not whole(server)[HOST]:
            raise Skip("it is on no host")
        cloud = connection.reader().read_one(server, self.terms.scope, parameters, just_read)
        (instance,) = cloud.instances
        for reason in screen(cloud.instances, cloud, parameters).dropped:
            raise Skip(reason.about(instance))
        planned_host = inputs.get("host", instance.host)
        if change := changed(
            planned_host, self.POLICY, instance.host, parameters.action_for(instance.flavor)
        ):
            raise Skip(change)
        if (
            "notice_seconds" in inputs
            and parameters.notice_for(instance.flavor) > inputs["notice_seconds"]
        ):
            raise Skip("it is now owed a longer notice")
        self.server = server
        self.input_parameters = {
            "project_id": instance.project_id,
            "flavor": instance.flavor.name,
            **inputs,
        }

    def work(self) -> None:
        self.preempt()
        self._released = True
        LOG.info("Preempted server %s (%s)", self.resource_id, self.POLICY)
        notifications.notify(notifications.PREEMPTED, self.POLICY, self.input_parameters)

    def give_up(self) -> None:
        if action_id := self.input_parameters.get("action_id"):
            tidying.tidy(database.action(action_id))

    def post_condition(self) -> None:
        """Fail if the server still runs on its host. This also runs after a failure or a cancel."""
        # The work proved that the allocation went; being unable to look again changes nothing.
        with contextlib.suppress(CloudUnreadable):
            back = self._released and self._holds_allocation()
            server = self.clients.server(self.resource_id) if back else None
            if server and server["status"] != "SHELVED_OFFLOADED":
                raise exception.WatcherException(f"the server is {server['status']} again")

    def wait_for_release(self, seconds: int, nudge: Callable[[], None]) -> None:
        """Wait until Placement holds nothing for the server, calling ``nudge`` meanwhile."""

        def released() -> bool:
            with contextlib.suppress(CloudUnreadable):  # An outage may end before the deadline.
                if not self._holds_allocation():
                    return True
                nudge()
            return False

        if not wait_until(released, seconds):
            raise PreemptibleError(
                f"the server still holds its allocation on {self.server[HOST]} after {seconds} s"
            )

    def _holds_allocation(self) -> bool:
        return bool(self.clients.allocations_of(self.resource_id))
