"""Live-migrating a server to the host that its plan has chosen, or else to the next best."""

import math

from oslo_log import log

from watcher_preemptible.common.aside import computed_aside
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.engine.candidates import filter_candidates, notice_owed
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.moving.movers import movers_among
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.records.activity import NO_HOST_YET, NO_TURN
from watcher_preemptible.records.model import MOVE_TYPE, ActionRecord
from watcher_preemptible.workflow.context import MOVED
from watcher_preemptible.workflow.displace import Displace
from watcher_preemptible.workflow.migration import MigrationWatch
from watcher_preemptible.workflow.plan import carrying_on
from watcher_preemptible.workflow.request import Spared, check_allowed
from watcher_preemptible.workflow.step import OrderRefused
from watcher_preemptible.workflow.verify import forget_verification

LOG = log.getLogger(__name__)

# How long Nova gets to take a move back, at most.
ABORT_SECONDS = 20
# A move gets this long even if the notice of a victim in its place would then be too late.
_SHORTEST_SECONDS = 30
# A move waits in Nova's queue for as long as this many moves before it may take.
_MOVES_AHEAD = 6
# The record names each host that has refused, and a drain has to end. A later plan goes on.
_MOST_HOSTS = 100
# How often a move that waits says so, or other plans would stop counting on it.
_SIGN_OF_LIFE_SECONDS = 60


class Migrate(Displace):
    TYPE = MOVE_TYPE

    def _note_end(self, outcome: str, message: str | None = None) -> None:
        # However it has ended, the plan's other actions counted on it, and must look again.
        forget_verification(self.context, self.record.plan_id)
        super()._note_end(outcome, message)

    def _check(self) -> None:
        self._check_mover()
        self._sign_due = self.context.clock.every(_SIGN_OF_LIFE_SECONDS)
        if self.record.id and self._wait_for_turn():
            self._check_mover()
        self._watch = MigrationWatch(self.context.clients, self.server_id)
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
            self._show_life()
            ahead = [
                (each.inputs.host, each.inputs.destination)
                for each in context.reader.activity().moves_in_line()
                if place(each) < place(self.record)
            ]
            most = context.reader.settings.max_moves_per_host
            return all(sum(host in ends for ends in ahead) < most for host in hosts)

        return not has_turn() and context.clock.wait_until(has_turn)

    def _work(self) -> None:
        while refusal := self._try_destination():
            refused = self._destination
            if not self._turn_to_next_host():
                raise PreemptibleError(f"Nova did not move it to {refused}: {refusal}")
        self._note(immovable=None, postponed=None)
        timeout = self.context.reader.settings.delete_timeout
        if not self.context.clock.wait_until(self._watch.has_left_source, timeout):
            raise PreemptibleError(
                f"its migration still holds an allocation on {self._server.host}"
            )
        LOG.info("Moved server %s to %s", self.server_id, self._destination)
        self.context.notify(MOVED, self.record)

    def _try_destination(self) -> str | None:
        """Move it, or return why Nova refuses that host. Raise on any other failure."""
        try:
            self._order("live_migrate", host=self._destination, block_migration="auto")
        except OrderRefused as refusal:
            if refusal.status == 400 and self._destination in str(refusal):  # Another cell's.
                return str(refusal)
            if refusal.status != 409 or "state" not in str(refusal):  # Not just a busy moment.
                self._note(immovable=str(refusal))
            raise
        self._follow()
        if self._watch.is_done:
            return None
        has_reached_its_source, cause = self._watch.failure()
        if not has_reached_its_source:
            return cause
        self._note(copy_failed=True, refused_by=self._refused_by_one_more())
        raise PreemptibleError(f"Nova failed to move it to {self._destination}: {cause}")

    def _follow(self) -> None:
        """Wait until the migration has ended. If it takes too long, abort it and raise."""
        watch, clock = self._watch, self.context.clock
        timeout = self.context.reader.settings.move_timeout

        def is_past_the_queue() -> bool:
            self._show_life()
            return watch.has_ended() or watch.has_begun

        # 1. Wait for its turn. That is no try, so running out of time is not held against it.
        seconds, to_abort = self._seconds_for(timeout * _MOVES_AHEAD)
        deadline = clock.monotonic() + seconds
        clock.wait_until(lambda: is_past_the_queue() or watch.is_queued, min(seconds, timeout))
        if watch.is_queued:  # Otherwise a conductor has lost it, and a longer wait is no use.
            clock.wait_until(is_past_the_queue, deadline - clock.monotonic())
        if not is_past_the_queue():
            self._note(postponed=(why := NO_TURN))
        else:
            # 2. Its clock starts now.
            seconds, to_abort = self._seconds_for(timeout)
            if clock.wait_until(watch.has_ended, seconds) or watch.is_done:
                return
            self._note(immovable=(why := f"its move took more than {seconds:.0f} s"))

        # 3. Take it back, unless it gets there first.
        if not clock.wait_until(watch.abort, to_abort) and not watch.is_done:
            self._note(unsettled=True)
            raise PreemptibleError(f"Nova has not ended the move after {seconds:.0f} s")
        if not watch.is_done:
            raise PreemptibleError(why)

    def _turn_to_next_host(self) -> bool:
        """Note the refusal, and take the host that a new plan would. Return whether there is one.

        Only Nova knows all that speaks against a host, and it takes seconds to tell.
        """
        context, record, intent = self.context, self.record, self._intent
        refused_by = self._refused_by_one_more()
        # A boot's scheduler has Nova's filters, and decides again by itself.
        if intent.boot or not record.id:
            self._note(refused_by=refused_by)
            return False
        # First, since to Nova an outage or a dead source looks like a refusal. The read then fails.
        cloud = context.reader.read(
            intent.scope, intent.parameters, record.plan_id, [self.server_id]
        )
        up = {host.name for host in cloud.hosts if host.up}
        if not up.issuperset((self._server.host, self._destination)):
            return False
        self._note(refused_by=refused_by)
        cloud = cloud.with_refused_moves({self.server_id: refused_by})
        moves = computed_aside(lambda: decide(cloud, intent.parameters)).moves
        host = next(
            (each.destination for each in moves if each.instance.id == self.server_id), None
        )
        if not host:
            return False
        if len(refused_by) >= _MOST_HOSTS:
            self._note(postponed=NO_HOST_YET)
            return False
        self._note(destination=host)
        if self._wait_for_turn():
            return False  # The read has grown old meanwhile.
        self._watch = MigrationWatch(context.clients, self.server_id)
        return True

    def _refused_by_one_more(self) -> list[str]:
        return [*(self.record.inputs.refused_by or ()), self._destination]

    def _show_life(self) -> None:
        if self._sign_due():
            with carrying_on("note that a move still waits"):
                self._note(still_queued_at=self.context.clock.now())

    def _seconds_for(self, most: float) -> tuple[float, float]:
        """Return how long the next stage may take, and how long an abort after it."""
        left = self._seconds_left()
        to_abort = min(ABORT_SECONDS, left / 3)
        return min(most, left - to_abort), to_abort

    def _seconds_left(self) -> float:
        """Half of a request's time stays for another way, and so does a victim's notice."""
        if not (expiry := self._intent.parameters.request_expires_at):
            return math.inf
        left = expiry - self.context.clock.now()
        return min(left / 2, max((left - self._notice) / 2, _SHORTEST_SECONDS))

    @property
    def _destination(self) -> str:
        return str(self.record.inputs.destination)
