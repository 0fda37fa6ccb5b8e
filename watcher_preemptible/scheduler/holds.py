"""The requests that wait for room on any scheduler, and the hosts that are kept for them.

Schedulers tell each other, so a request that needs no preemption pays nothing to respect the
others. What a scheduler stops repeating is soon forgotten, so its death holds nothing for long.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

RENEW_SECONDS = 5
LEASE_SECONDS = 30


@dataclass(frozen=True)
class Hold:
    id: str
    since: float
    project_id: str = ""
    quota: Mapping[str, int] = field(default_factory=dict)
    """What it will add to its project's use."""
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

    def precedes(self, other: "Hold") -> bool:
        return (self.since, self.id) < (other.since, other.id)

    def keeps_from_spot(self, host: str, free: Mapping[str, int]) -> bool:
        """Return whether room is being made on that host, or has appeared there."""
        # A class that the host does not have may come from a shared provider.
        fits = all(free.get(name, amount) >= amount for name, amount in self.resources.items())
        return host in self.planned_hosts or (fits and host in self.hosts)


def kept_from_on_demand(own: Hold | None, others: Sequence[Hold]) -> set[str]:
    """Return the hosts whose room belongs to other requests. A new request has no hold yet."""
    if own and not own.planned_hosts:
        # It counts on room that is left over, and later plans have allowed for that.
        others = [other for other in others if other.precedes(own)]
    theirs = {host for other in others for host in other.planned_hosts}
    return theirs.difference(own.planned_hosts if own else ())


class Holds:
    def __init__(
        self, send: Callable[[dict[str, Any]], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._send = send
        self._clock = clock
        self._lock = threading.RLock()
        self._own: dict[str, Hold] = {}
        self._heard: dict[str, tuple[Hold, float]] = {}

    def current(self) -> list[Hold]:
        with self._lock:
            now = self._clock()
            self._heard = {key: pair for key, pair in self._heard.items() if pair[1] > now}
            known = {**{key: pair[0] for key, pair in self._heard.items()}, **self._own}
        return [hold for hold in known.values() if not hold.over]

    def open(self, hold: Hold, limit: int) -> bool:
        """Add a hold, unless there are that many already."""
        with self._lock:
            if len(self.current()) >= limit:
                return False
            self._own[hold.id] = hold
        self._send(asdict(hold))
        return True

    def change(self, hold: Hold, **changes: Any) -> Hold:
        hold = replace(hold, version=hold.version + 1, **changes)
        with self._lock:
            self._own[hold.id] = hold
            if hold.over:
                self.hear(asdict(self._own.pop(hold.id)))
        self._send(asdict(hold))
        return hold

    def renew(self) -> None:
        for hold in list(self._own.values()):
            self._send(asdict(hold))

    def hear(self, fields: Mapping[str, Any]) -> None:
        hold = Hold(**fields)
        with self._lock:
            known, _until = self._heard.get(hold.id, (hold, 0))
            if hold.version >= known.version:
                self._heard[hold.id] = hold, self._clock() + LEASE_SECONDS
