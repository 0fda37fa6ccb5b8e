"""The requests that wait for room on any scheduler, and the hosts that are kept for them.

Schedulers tell each other, so a request that needs no preemption pays nothing to respect the
others. What a scheduler stops repeating is soon forgotten, so its death holds nothing for long.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cachetools import TTLCache

from watcher_preemptible.model.request import Demand, Request

RENEW_SECONDS = 5
LEASE_SECONDS = 30


@dataclass(frozen=True)
class Reservation:
    id: str
    since: float
    count: int = 1
    project_id: str = ""
    quota: Mapping[str, int] = field(default_factory=dict)
    """What it needs besides a host."""
    group_id: str | None = None
    """Its server group, if that has a strict policy."""
    resources: Mapping[str, int] = field(default_factory=dict)
    hosts: Sequence[str] = ()
    """Those that it could use."""
    planned_hosts: Sequence[str] = ()
    """Those on which victims go for it."""
    version: int = 0
    """Messages can overtake each other."""
    over: bool = False

    def precedes(self, other: "Reservation") -> bool:
        return (self.since, self.id) < (other.since, other.id)

    def request(self) -> Request:
        hosts, planned = frozenset(self.hosts), frozenset(self.planned_hosts)
        demand = Demand.of_resources(self.resources)
        return Request(demand, self.count, planned or hosts, planned_hosts=planned)

    def keeps_from_spot(self, host: str, free: Mapping[str, int]) -> bool:
        """Return whether room is being made on that host, or has appeared there."""
        # A class that the host does not have may come from a shared provider.
        fits = all(free.get(name, amount) >= amount for name, amount in self.resources.items())
        return host in self.planned_hosts or (fits and host in self.hosts)


@dataclass(frozen=True)
class QueuePosition:
    """A request's place among the others. A new one has no reservation yet, and comes last."""

    own: Reservation | None = None
    closed_hosts: Collection[str] = ()

    def must_leave(
        self,
        host: str,
        free: Mapping[str, int],
        asked: Mapping[str, int],
        reservations: Sequence[Reservation],
    ) -> bool:
        """Return whether an on-demand request would take the room of another on that host."""
        own = self.own
        if own and host in own.planned_hosts:
            return False
        rivals = [reservation for reservation in reservations if host in reservation.planned_hosts]
        if own and not own.planned_hosts:
            # It counts on room that is left over, and later plans have allowed for that.
            rivals = [reservation for reservation in rivals if reservation.precedes(own)]
        return bool(rivals) and any(
            free[name] - sum(r.count * r.resources.get(name, 0) for r in rivals) < asked[name]
            for name in asked.keys() & free.keys()
        )


class Reservations:
    def __init__(
        self, send: Callable[[dict[str, Any]], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._send = send
        self._lock = threading.RLock()
        self._own: dict[str, Reservation] = {}
        self._heard = TTLCache[str, Reservation](math.inf, LEASE_SECONDS, clock)

    def current(self, even_over: Collection[str] = ()) -> list[Reservation]:
        with self._lock, self._heard.timer:  # The timer stands still, so none expires midway.
            known = {**self._heard, **self._own}
        return [each for each in known.values() if not each.over or each.id in even_over]

    def open(self, reservation: Reservation, limit: int) -> bool:
        """Add a reservation, unless there are that many already."""
        with self._lock:
            if len(self.current()) >= limit:
                return False
            self._own[reservation.id] = reservation
        self._send(asdict(reservation))
        return True

    def change(self, reservation: Reservation, **changes: Any) -> Reservation:
        reservation = replace(reservation, version=reservation.version + 1, **changes)
        with self._lock:
            self._own[reservation.id] = reservation
            if reservation.over:  # Remembered as over, since our own older messages come back too.
                self.hear(asdict(self._own.pop(reservation.id)))
        self._send(asdict(reservation))
        return reservation

    def renew(self) -> None:
        for reservation in list(self._own.values()):
            self._send(asdict(reservation))

    def hear(self, fields: Mapping[str, Any]) -> None:
        """Take in a peer's message."""
        heard = Reservation(**fields)
        with self._lock, self._heard.timer:
            if heard.version >= self._heard.get(heard.id, heard).version:
                self._heard[heard.id] = heard
