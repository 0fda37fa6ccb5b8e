"""The requests that wait for room on any scheduler, and the hosts that are kept for them.

Schedulers tell each other, so a request that needs no preemption pays nothing to respect the
others. What a scheduler stops repeating is soon forgotten, so its death holds nothing for long.
"""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from watcher_preemptible.common.clock import Clock
from watcher_preemptible.records.boot_plan import LEASE_SECONDS, BootPlan
from watcher_preemptible.scheduler.preemption.request import IsOpen

_RENEW_SECONDS = LEASE_SECONDS / 3
# A plan that is this close to the end of its notice may be freeing room already.
_IMMINENT_SECONDS = 3
#: How long a message to the other schedulers, and one back, are given.
ROUND_TRIP_SECONDS = 0.5


@dataclass(frozen=True)
class Nomination:
    id: str
    since: float
    scheduler: str = ""
    resources: Mapping[str, int] = field(default_factory=dict)
    """What each of its servers needs of a host."""
    project_id: str = ""
    quota: Mapping[str, int] = field(default_factory=dict)
    group_id: str | None = None
    likeness: str = ""
    deciding: bool = True
    """Whether it has, or waits for, the turn to decide."""
    claiming: bool = False
    """Whether it is claiming room that an earlier request could turn to. All others wait."""
    hosts: Mapping[str, int] = field(default_factory=dict)
    """How many of its servers each nominated host is to take. They outlast a plan that ends."""
    plan: BootPlan | None = None
    notice_ends_at: float | None = None
    """Set for as long as the plan's victims can still be spared."""
    usable_hosts: Sequence[str] = ()
    """Others on which it could use any room that appears."""
    version: int = 0
    """Messages can overtake each other."""
    over: bool = False

    def precedes(self, other: "Nomination") -> bool:
        return (self.since, self.id) < (other.since, other.id)

    @property
    def could_do_better(self) -> bool:
        """Whether new room would spare a victim of its, or end its wait for others' room."""
        return bool(self.notice_ends_at or (self.plan and not self.plan.actions))

    def is_under_notice(self, now: float) -> bool:
        return now < (self.notice_ends_at or 0) - _IMMINENT_SECONDS

    def kept_on(self, host: str, before_notice_ends: bool = False) -> Counter[str]:
        """Return the room that it needs on a host, for its servers and for those that it moves.

        ``before_notice_ends``, it needs only what its own victims are not going to free.
        """
        kept = times(self.resources, self.hosts.get(host, 0))
        for each in self.plan.displaced if self.plan else ():
            if each.destination == host:
                kept += Counter(each.resources)
            elif each.host == host and before_notice_ends:
                kept -= Counter(each.resources)
        return kept


class Nominations:
    """``news`` wakes whoever waits for one to change."""

    def __init__(self, send: Callable[[list[dict[str, Any]]], None], clock: Clock) -> None:
        self._send, self._clock, self.news = send, clock, clock.signal()
        self._lock = threading.RLock()
        self._renewal_due = clock.every(_RENEW_SECONDS)
        self._own: dict[str, Nomination] = {}
        #: Each with the time when it is forgotten.
        self._heard: dict[str, tuple[Nomination, float]] = {}
        self._caught_up_at: float | None = None

    def catch_up(self) -> None:
        """Wait until a new process has heard of the others' nominations, whose room seems free."""
        with self._lock:
            if is_new := self._caught_up_at is None:
                self._caught_up_at = self._clock.monotonic() + ROUND_TRIP_SECONDS
        if is_new:
            self._send([])
        if (left := (self._caught_up_at or 0) - self._clock.monotonic()) > 0:
            self._clock.sleep(left)

    def current(self, even_over: bool = False) -> list[Nomination]:
        now = self._clock.monotonic()
        with self._lock:
            heard = {key: each for key, (each, until) in self._heard.items() if now < until}
            known = heard | self._own
        return [each for each in known.values() if even_over or not each.over]

    def open(self, nomination: Nomination, limit: int) -> bool:
        """Add a nomination, unless its scheduler's workers have that many already."""
        with self._lock:
            if sum(each.scheduler == nomination.scheduler for each in self.current()) >= limit:
                return False
            self._own[nomination.id] = nomination
        self.announce(nomination)
        return True

    def announce(self, nomination: Nomination) -> None:
        """Tell every scheduler of the latest version of one of our own."""
        with self._lock:
            self._own[nomination.id] = nomination
            if nomination.over:  # Remembered as over, since our own older messages come back too.
                self._remember(self._own.pop(nomination.id))
        self.news.notify()
        self._send([_message(nomination)])

    def renew(self, at_once: bool = False) -> None:
        """Repeat all our own in one message, if that is due."""
        with self._lock:
            own = list(self._own.values()) if at_once or self._renewal_due() else []
        if own:
            self._send(list(map(_message, own)))

    def hear(self, messages: Collection[Mapping[str, Any]]) -> None:
        """Take in what a scheduler has sent. One that has just started sends an empty list."""
        if not messages:
            self.renew(at_once=True)
        for message in messages:
            with self._lock:
                known, _until = self._heard.get(message["id"], (None, 0))
                if known and message["version"] <= known.version:  # A renewal, or one that is late.
                    self._remember(known)
                    continue
                plan = message["plan"] and BootPlan.parse(message["plan"])
                self._remember(Nomination(**{**message, "plan": plan}))
            self.news.notify()

    def open_to_newcomer(
        self, servers: Collection[str], resources: Mapping[str, int], is_new_spot: bool
    ) -> IsOpen:
        """Return which hosts are open to a request that does not wait.

        It may have what the waiting ones do not need. Spot also stays off whatever they could use.
        """
        waiting, asked = self.current(), times(resources, len(servers))
        # One that has yet to decide may be counting on what an earlier one has left over.
        lately_usable = {h for each in self.current(even_over=True) for h in each.usable_hosts}

        def could_use(each: Nomination, host: str, free: Mapping[str, int]) -> bool:
            usable = host in (lately_usable if each.deciding else each.usable_hosts)
            return bool(each.kept_on(host)) or (usable and _fits(each.resources, free))

        def is_open(host: str, free: Mapping[str, int]) -> bool:
            if is_new_spot:
                return not any(could_use(each, host, free) for each in waiting)
            if any(_sends_to(each, host, servers) for each in waiting):
                return True
            return leaves(free, asked, (each.kept_on(host) for each in waiting))

        return is_open

    def _remember(self, nomination: Nomination) -> None:
        now = self._clock.monotonic()
        self._heard = {key: kept for key, kept in self._heard.items() if now < kept[1]}
        self._heard[nomination.id] = nomination, now + LEASE_SECONDS


def _message(nomination: Nomination) -> dict[str, Any]:
    return {**vars(nomination), "plan": nomination.plan and nomination.plan.stored()}


def leaves(free: Mapping[str, int], asked: Mapping[str, int], kept: Iterable[Counter[str]]) -> bool:
    """Return whether what is free covers what is asked, besides what is kept for others."""
    total = sum(kept, Counter[str]())
    return not total or _fits({name: amount + total[name] for name, amount in asked.items()}, free)


def times(resources: Mapping[str, int], count: int) -> Counter[str]:
    return +Counter({name: amount * count for name, amount in resources.items()})


def _fits(asked: Mapping[str, int], free: Mapping[str, int]) -> bool:
    # A class that the host does not have may come from a shared provider.
    return all(free.get(name, amount) >= amount for name, amount in asked.items())


def _sends_to(nomination: Nomination, host: str, servers: Collection[str]) -> bool:
    """Return whether its plan moves one of those servers to that host."""
    moves = nomination.plan.displaced if nomination.plan else ()
    return any(each.resource_id in servers and each.destination == host for each in moves)
