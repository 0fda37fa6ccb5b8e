"""Live-migrating a server to the host that its plan has chosen."""

import contextlib
import math

from oslo_log import log

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.clients.nova_types import Migration
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.engine.candidates import filter_candidates, notice_owed
from watcher_preemptible.engine.moving.movers import movers_among
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.records.model import MOVE_TYPE, ActionRecord
from watcher_preemptible.workflow.context import MOVED
from watcher_preemptible.workflow.displace import Displace
from watcher_preemptible.workflow.request import Spared, check_allowed
from watcher_preemptible.workflow.step import OrderRefused
from watcher_preemptible.workflow.verify import forget_verification

LOG = log.getLogger(__name__)

# How long Nova gets to take a move back, at most.
ABORT_SECONDS = 20
# A move gets this long even if the notice of a victim in its place would then be too late.
_SHORTEST_SECONDS = 30


class Migrate(Displace):
    TYPE = MOVE_TYPE

    def _note_end(self, outcome: str, message: str | None = None) -> None:
        # However it has ended, the plan's other actions counted on it, and must look again.
        forget_verification(self.context, self.record.plan_id)
        super()._note_end(outcome, message)

    def _check(self) -> None:
        self._check_mover()
        if self.record.id and self._wait_for_turn():
            self._check_mover()
        self._earlier = self.context.clients.nova.last_migration(self.server_id)
        self._commit()

    def _check_mover(self) -> None:
        self._check_intent()
        server, cloud = self._read_server()
        (instance,), parameters = cloud.instances, self._intent.parameters
        if self.record.inputs.host not in (None, server.host) or server.host == self._destination:
            raise Spared(f"it has moved to {server.host}")
        candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
        if not movers_among(candidates, dropped, cloud, parameters):
            raise Spared(next((why.about(instance) for why in dropped), "it cannot be moved"))
        self._server = server
        self._notice = notice_owed(instance, TermsInForce(cloud, parameters).on(server.host))

    def _wait_for_turn(self) -> bool:
        """Wait while a host of this move has its fill of moves. Return whether it had."""
        context, hosts = self.context, (self.record.inputs.host, self._destination)
        # Noted first, so that of two moves that come together at least one sees the other.
        self._note(queued_at=context.clock.now())

        def place(record: ActionRecord) -> tuple[bool, float, str]:
            return record.state != "ONGOING", record.inputs.queued_at or 0, record.id

        def has_turn() -> bool:
            self.record = context.store.action(self.record.id)
            check_allowed(context, self.record)
            if self._seconds_left() <= 0:
                raise Spared("the request has expired")
            ahead = [
                (each.inputs.host, each.inputs.destination)
                for each in context.reader.activity().claims()
                if each.inputs.queued_at and place(each) < place(self.record)
            ]
            most = context.reader.settings.max_moves_per_host
            return all(sum(host in ends for ends in ahead) < most for host in hosts)

        return not has_turn() and context.clock.wait_until(has_turn)

    def _work(self) -> None:
        self._move()
        LOG.info("Moved server %s to %s", self.server_id, self._destination)
        self.context.notify(MOVED, self.record)

    def _move(self) -> None:
        clock, left = self.context.clock, self._seconds_left()
        to_abort = min(ABORT_SECONDS, left / 3)
        seconds = min(self.context.reader.settings.move_timeout, left - to_abort)
        self._migration: Migration | None = None
        try:
            self._order("live_migrate", host=self._destination, block_migration="auto")
        except OrderRefused as refusal:
            if refusal.status != 409 or "state" not in str(refusal):  # Not just a busy moment.
                self._note(immovable=str(refusal))
            raise
        if not clock.wait_until(self._has_ended, seconds) and not self._is_done:
            self._note(immovable=f"its move took more than {seconds:.0f} s")
            if not clock.wait_until(self._abort, to_abort) and not self._is_done:
                self._note(unsettled=True)
                raise PreemptibleError(f"Nova has not ended the move after {seconds:.0f} s")
        if not self._is_done:
            raise PreemptibleError(self.record.inputs.immovable or self._cause())
        self._note(immovable=None)
        if not clock.wait_until(self._has_left_source, self.context.reader.settings.delete_timeout):
            raise PreemptibleError(f"its migration still holds room on {self._server.host}")

    def _seconds_left(self) -> float:
        """Half of a request's time stays for another way, and so does a victim's notice."""
        if not (expiry := self._intent.parameters.request_expires_at):
            return math.inf
        left = expiry - self.context.clock.now()
        return min(left / 2, max((left - self._notice) / 2, _SHORTEST_SECONDS))

    def _has_ended(self) -> bool:
        nova = self.context.clients.nova
        with contextlib.suppress(CloudUnreadable):  # An outage may end before the deadline.
            # In this order: the API sets the task, and only then does the conductor make a record.
            server, latest = nova.server(self.server_id), nova.last_migration(self.server_id)
            if latest and not (self._earlier and latest.id == self._earlier.id):
                self._migration = latest
            at_rest = not (server and server.task_state == "migrating")
            return not server or (at_rest and (not self._migration or self._migration.has_ended))
        return False

    def _abort(self) -> bool:
        if self._has_ended():
            return True
        if self._migration and self._migration.can_be_aborted:
            try:
                self.context.clients.nova.abort_migration(self.server_id, self._migration.number)
            except API_ERRORS as error:  # It may have got past the point of no return.
                LOG.warning("Cannot abort the move of %s: %s", self.server_id, describe(error))
        return False

    def _has_left_source(self) -> bool:
        assert self._migration
        with contextlib.suppress(CloudUnreadable):
            return not self.context.clients.placement.allocations_of(self._migration.id)
        return False

    def _cause(self) -> str:
        errors: list[str | None] = []
        with contextlib.suppress(CloudUnreadable):
            errors += self.context.clients.nova.events(self.server_id, "live-migration").values()
        ended = f"its migration is {self._migration.status}" if self._migration else "no cause"
        return f"Nova did not move it to {self._destination}: {next(filter(None, errors), ended)}"

    @property
    def _is_done(self) -> bool:
        return bool(self._migration and self._migration.status == "completed")

    @property
    def _destination(self) -> str:
        return str(self.record.inputs.destination)
