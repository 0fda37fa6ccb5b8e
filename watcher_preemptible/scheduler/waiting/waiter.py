"""A request that waits: its reservation, its deadline, and its tries to be scheduled."""

import math
import uuid
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.scheduler.waiting.errors import NoRoom, Unanswered
from watcher_preemptible.scheduler.waiting.request import PendingRequest, Selections, WaitLimits
from watcher_preemptible.scheduler.waiting.reservations import (
    QueuePosition,
    Reservation,
    Reservations,
)

_Found = TypeVar("_Found")

FULL_LOOK_SECONDS = 2
"""Between the looks that cost Nova or Watcher much."""
_SHORTEST_PAUSE = 0.07
_PAUSE_PER_WAITER = 0.1
_LONGEST_PAUSE = 3.0


class Waiter:
    """A context manager. Its methods raise :class:`NoRoom` once there is no point in waiting."""

    def __init__(
        self,
        request: PendingRequest,
        limits: WaitLimits,
        reservations: Reservations,
        clients: Clients,
        clock: Clock,
        cache: CloudCache,
    ) -> None:
        self.request, self.limits, self.clients, self.clock = request, limits, clients, clock
        self.cache, self._reservations = cache, reservations
        self.deadline = self._deadline_without_notice = clock.now() + limits.time_limit
        self.reservation = Reservation(
            str(uuid.uuid4()),
            clock.now(),
            len(request.servers),
            request.project_id,
            request.quota,
            request.group_id,
        )

    def __enter__(self) -> "Waiter":
        if not self._reservations.open(self.reservation, self.limits.max_waiting):
            raise Unanswered("Too many requests are waiting for room already.")
        self.clients.limit_calls(self.limits.time_limit)
        return self

    def __exit__(self, *_exception: object) -> None:
        self.announce(over=True)

    def deadline_with(self, notice: float) -> float:
        """Return when the wait would end, if it had to outlast such a notice."""
        latest = self.reservation.since + self.limits.longest_wait
        return max(self.deadline, min(self._deadline_without_notice + notice, latest))

    def wait_for_notice(self, notice: float) -> None:
        self.deadline = self.deadline_with(notice)

    def discount(self, seconds: float) -> None:
        """Do not count that time against the limit, since it was spent on a notice."""
        self._deadline_without_notice += seconds

    def announce(self, **changes: Any) -> None:
        self.reservation = self._reservations.change(self.reservation, **changes)

    def others(self, even_over: Collection[str] = ()) -> list[Reservation]:
        found = (r for r in self._reservations.current(even_over) if r.id != self.reservation.id)
        return sorted(found, key=lambda each: (each.since, each.id))

    def earlier(self) -> list[Reservation]:
        return [each for each in self.others() if each.precedes(self.reservation)]

    def waiting_servers(self) -> list[str]:
        if not (servers := list(filter(self.request.still_waits, self.request.servers))):
            raise NoRoom("The server no longer waits for room.")
        return servers

    def schedule(self, closed_hosts: Collection[str] = ()) -> Selections | None:
        servers, position = self.waiting_servers(), QueuePosition(self.reservation, closed_hosts)
        if not (selections := self.request.schedule(servers, position)):
            return None
        # The conductor wants a host for each server, and ignores that of a deleted one.
        found = dict(zip(servers, selections, strict=True))
        return [found.get(server, selections[0]) for server in self.request.servers]

    def poll(self, look: Callable[[], _Found], seconds: float = math.inf) -> _Found:
        """Look until something is found, less often as time passes and as more requests wait."""

        def in_time() -> _Found:
            self.check_time()
            return look()

        def pause(elapsed: float) -> float:
            usual = _SHORTEST_PAUSE + _PAUSE_PER_WAITER * len(self.others()) + elapsed / 20
            return min(usual, _LONGEST_PAUSE, self.deadline - self.clock.now())

        return self.clock.wait_until(in_time, seconds, pause)

    def await_peers(self, condition: Callable[[], bool], seconds: float = math.inf) -> bool:
        """Wait for something about the reservations, which cost nothing to look at."""

        def in_time() -> bool:
            self.check_time()
            return condition()

        return self.clock.wait_until(in_time, seconds, lambda elapsed: min(0.01 + elapsed / 20, 1))

    def check_time(self, kept: float = 0) -> None:
        """Give up ``kept`` seconds before the deadline, and let no call outlast that deadline."""
        if (left := self.deadline - self.clock.now()) <= kept:
            waited = round(self.deadline - self.reservation.since)
            raise Unanswered(f"No room was made within {waited} seconds.")
        self.clients.limit_calls(left)
