"""The requests that wait for room on any scheduler, and the hosts that are kept for them.

Schedulers tell each other, so a request that needs no preemption pays nothing to respect the
others. What a scheduler stops repeating is soon forgotten, so its death holds nothing for long.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

RENEW_SECONDS = 5
LEASE_SECONDS = 30


@dataclass(frozen=True)
class Hold:
    id: str
    since: float
    count: int = 1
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


@dataclass(frozen=True)
class Standing:
    """A request's place among the others. A new one has no hold yet, and comes last."""

    own: Hold | None = None
    closed_hosts: Collection[str] = ()

    def must_leave(
        self, host: str, free: Mapping[str, int], asked: Mapping[str, int], holds: Sequence[Hold]
    ) -> bool:
        """Return whether an on-demand request would take the room of another on that host."""
        own = self.own
        if own and host in own.planned_hosts:
            return False
        rivals = [hold for hold in holds if host in hold.planned_hosts]
        if own and not own.planned_hosts:
            # It counts on room that is left over, and later plans have allowed for that.
            rivals = [hold for hold in rivals if hold.precedes(own)]
        return bool(rivals) and any(
            free[name] - sum(r.count * r.resources.get(name, 0) for r in rivals) < asked[name]
            for name in asked.keys() & free.keys()
        )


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
