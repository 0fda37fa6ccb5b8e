"""The reservations as a replay's time passes: who keeps room, and how each start fares."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from watcher_preemptible.engine.targets.kept_room import NOBODY, keep
from watcher_preemptible.model.occurrence import (
    CreatedServer,
    Occurrence,
    still_to_come,
)
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.result import ReservationsResult
from watcher_preemptible.ops.simulation.servers import Run
from watcher_preemptible.ops.simulation.timeline import STARTING, Timeline
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.reservations import ResolvedReservation


class Reservations:
    """The policy has real dates. All that this returns has the replay's times, from ``begins``.

    ``on_change`` is called when one may have to begin with its victims, starts, or ends.
    """

    def __init__(
        self,
        policy: Policy,
        begins: float,
        datacenter: Datacenter,
        timeline: Timeline,
        on_change: Callable[[], object],
    ) -> None:
        self._policy, self._begins, self._on_change = policy, begins, on_change
        self._datacenter, self._timeline = datacenter, timeline
        self.resolved = {each.id: policy.resolved(each) for each in policy.reservations}
        self.result = ReservationsResult()
        #: The lasting and the next occurrence of each, whether it acts or watches.
        self._current: dict[str, list[Occurrence]] = {}
        #: The same of those that act, in their order.
        self._acting: list[Occurrence] = []
        #: The on-demand runs that were created during an occurrence, and wait or run.
        self._created: dict[Run, CreatedServer] = {}
        #: For those among them that have not started, how many of their servers were promised room.
        self._promised: dict[Run, int] = {}
        for resolved in self.resolved.values():
            timeline.at(0, STARTING, self._turn, resolved, begins)

    def near(self, reservation_id: str) -> list[Occurrence]:
        """Return its occurrences for which a cycle may have work now."""
        now = self._timeline.now
        return [o for o in self._current.get(reservation_id, ()) if o.clearing_from <= now]

    def awaiting(self, on_their_way: bool = False) -> list[Occurrence]:
        """Return those that keep room, without their servers that have a host or wait for one."""
        return self._without_those_come(self._acting, on_their_way)

    def beside(self, own: Occurrence) -> list[Occurrence]:
        """Return those that bear on an occurrence, itself too, as far as they await servers."""
        dated_id = own.id._replace(start=self._begins + own.start)
        dated = self._policy.occurrences(self._begins + self._timeline.now, beside=dated_id)
        return self._without_those_come([*map(self._shifted, dated)], on_their_way=True)

    def parameters(self, own: Occurrence) -> Parameters:
        """Return what its cycle asks for."""
        reservation = self.resolved[own.id.reservation_id].reservation
        return replace(
            reservation.preemption(self._begins + own.start),
            request_count=own.request.count,
            request_expires_at=own.end,
            occurrence=own.id,
        )

    def create(self, run: Run) -> None:
        """Note a try to boot. In a real cloud, each is a new server."""
        job = run.job
        if job.flavor.preemptible:
            return
        server = CreatedServer(job.flavor.name, job.project or "", self._timeline.now)
        current = [each for some in self._current.values() for each in some]
        if not any(each.is_taken_up_by(server) for each in current):
            return

        def awaited() -> int:
            left = self._without_those_come(current, on_their_way=True)
            return sum(each.request.count for each in left)

        before = awaited()
        self._created[run] = server
        self._promised.setdefault(run, before - awaited())

    def count_start(self, run: Run, at_once: bool) -> None:
        promised = self._promised.pop(run, 0)
        self.result.waited += 0 if at_once else promised

    def count_refusal(self, run: Run) -> None:
        self.result.refused += self._promised.pop(run, 0)

    def delete(self, run: Run) -> None:
        """Note that it has ended, or that its try has failed."""
        self._created.pop(run, None)

    def _turn(self, resolved: ResolvedReservation, moment: float) -> None:
        """Take up what a reservation has from that date on, which is a start or an end of it."""
        id_, timeline = resolved.reservation.id, self._timeline
        dated = resolved.occurrences(moment)
        self._current[id_] = current = [*map(self._shifted, dated)]
        self._acting = [*map(self._shifted, self._policy.occurrences(moment))]
        for each in current:
            if each.start == timeline.now:
                self._count_occurrence(each)
            if resolved.reservation.acts and each.clearing_from > timeline.now:
                timeline.at(each.clearing_from, STARTING, self._on_change)
        if later := [at for each in dated for at in (each.start, each.end) if at > moment]:
            timeline.at(min(later) - self._begins, STARTING, self._turn, resolved, min(later))
        if resolved.reservation.acts:
            self._on_change()

    def _count_occurrence(self, own: Occurrence) -> None:
        """It is ready if its servers fit in what is free, beside those that come before it."""
        ahead = takewhile(lambda each: each.id != own.id, self.beside(own))
        requests, datacenter = [each.request for each in (*ahead, own)], self._datacenter
        rooms = keep(requests, datacenter.usage, NOBODY, datacenter.without_spot)
        self.result.occurrences += 1
        self.result.not_ready += not rooms[-1].is_whole

    def _without_those_come(
        self, occurrences: Sequence[Occurrence], on_their_way: bool
    ) -> list[Occurrence]:
        if not any(each.start <= self._timeline.now for each in occurrences):
            return list(occurrences)
        servers = (
            server
            for run, server in self._created.items()
            if on_their_way or run.ends is not None
            for _instance in run.instances
        )
        return still_to_come(occurrences, servers)

    def _shifted(self, dated: Occurrence) -> Occurrence:
        return replace(
            dated,
            id=dated.id._replace(start=dated.start - self._begins),
            end=dated.end - self._begins,
            clearing_from=dated.clearing_from - self._begins,
        )
