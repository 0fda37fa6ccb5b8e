"""Runs each source's rounds in a thread. Any process may make a round, but only one at a time."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.ledger.database import DATABASE_ERRORS
from watcher_preemptible.ledger.present import NotReadYet
from watcher_preemptible.ledger.store import LEASE_SECONDS, Ledger, Progress, Turn, TurnLost

LOG = logging.getLogger(__name__)

_RETRY_SECONDS = 10
_BUSY_SECONDS = 1
# A longer pause between two rounds, beyond their interval, is an outage of the ledger.
LONGEST_DELAY = 30


@dataclass(frozen=True)
class Source:
    name: str
    read: Callable[[Turn], None]
    """Makes one round. It may be broken off anywhere, and is then made again."""
    interval: Callable[[], float]


class Follower:
    def __init__(self, ledger: Ledger, sources: Sequence[Source]) -> None:
        self._ledger, self._clock = ledger, ledger.clock
        self.sources = {source.name: source for source in sources}
        self._followed: set[str] = set()
        # A start reads every source, since an option may have changed.
        self._wanted_since = dict.fromkeys(self.sources, self._clock.now())
        self._wishes = {name: self._clock.signal() for name in self.sources}

    def start(self) -> None:
        for name in self.sources:
            threading.Thread(target=self._follow, args=[name], name=name, daemon=True).start()

    def catch_up(self, names: Sequence[str], seconds: float) -> None:
        """Have those sources read from now on, one after another. Wait at most that long in all."""
        asked_at = self._clock.now()
        for name in names:
            self._wanted_since[name] = asked_at
            self._wishes[name].notify()
            self._clock.wait_until(
                lambda name=name: self._progress(name).tried >= asked_at,  # type: ignore[misc]
                asked_at + seconds - self._clock.now(),
                pause=lambda elapsed: 0.02 + elapsed / 10,
            )

    def make_round(self, name: str, unless_tried_since: float) -> bool:
        """Read a source, and return whether it was this process's turn."""
        if not (turn := self._ledger.take_turn(name, unless_tried_since)):
            return False
        source = self.sources[name]
        delay = turn.began - (turn.as_of or 0) - source.interval()
        # However soon it was back, a process that has just started may have been down.
        turn.follows_on = name in self._followed and delay < LONGEST_DELAY
        with contextlib.suppress(TurnLost):  # Another process has made the round instead.
            turn.end(error := _failure_of(source, turn))
            if not error:
                self._followed.add(name)
        return True

    def _follow(self, name: str) -> None:
        while True:
            seen = self._wishes[name].count  # First, so that no wish is slept through.
            try:
                rest = self._make_round_if_due(name)
            except Exception as error:  # This thread must outlast its database.
                LOG.warning("Cannot follow the %s: %s", name, error)
                rest = _RETRY_SECONDS
            self._wishes[name].wait(seen, rest)

    def _make_round_if_due(self, name: str) -> float:
        """Return how long to rest."""
        progress, interval = self._progress(name), self.sources[name].interval()
        if progress.error:
            # At the first start, a source may only be waiting for another.
            interval = min(interval, _RETRY_SECONDS if progress.as_of else 2 * _BUSY_SECONDS)
        now = self._clock.now()
        due_unless_since = max(now - interval, self._wanted_since[name])
        if due_unless_since <= progress.tried <= now:
            return progress.tried + interval - now
        return 0 if self.make_round(name, due_unless_since) else _BUSY_SECONDS

    def _progress(self, name: str) -> Progress:
        return self._ledger.progress().get(name, Progress())


def _failure_of(source: Source, turn: Turn) -> str | None:
    """Make a round, and return why it has failed, if it has."""
    try:
        with _renewed(turn):
            source.read(turn)
    except Exception as error:  # Whatever it is, the next round must be able to start.
        is_bug = not isinstance(error, (PreemptibleError, *DATABASE_ERRORS))
        level = logging.DEBUG if isinstance(error, NotReadYet) else logging.WARNING
        LOG.log(level, "Cannot follow the %s: %s", source.name, error, exc_info=is_bug)
        return plain(error, 300) or type(error).__name__
    return None


@contextlib.contextmanager
def _renewed(turn: Turn) -> Iterator[None]:
    """Keep the turn through a round, which on a first start can take many minutes."""
    is_over = threading.Event()

    def keep_renewing() -> None:
        while not is_over.wait(LEASE_SECONDS / 3):
            with contextlib.suppress(TurnLost, *DATABASE_ERRORS):  # The round meets it too.
                turn.renew()

    threading.Thread(target=keep_renewing, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
