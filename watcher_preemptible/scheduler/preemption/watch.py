"""The one loop that looks, for all the waiters of a scheduler, at what becomes of their plans."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from oslo_log import log

from watcher_preemptible.clients.calls import describe
from watcher_preemptible.common.clock import Clock, Signal
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.model import ActionRecord

LOG = log.getLogger(__name__)

LOOK_SECONDS = 2
"""Between the looks that cost Nova or Watcher much."""
_LONGEST_LOOK_SECONDS = 5
_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5


class ServerState(NamedTuple):
    host: str | None
    """``None`` once it is deleted or offloaded."""
    is_leaving: bool


class Watch:
    """It runs while anybody waits. ``read_states`` leaves out the servers that it cannot find."""

    def __init__(
        self,
        reader: Callable[[], LiveReader],
        read_states: Callable[[Collection[str]], Mapping[str, ServerState]],
        clock: Clock,
        news: Signal,
    ) -> None:
        self._reader, self._read_states, self._clock, self._news = reader, read_states, clock, news
        self._lock = threading.Lock()
        self._followed: dict[object, Collection[str]] = {}
        self._is_running = False
        self.servers: Mapping[str, ServerState] = {}
        self.actions: Mapping[str, ActionRecord] = {}
        self.actions_read_at = 0.0

    @contextlib.contextmanager
    def following(self, server_ids: Collection[str]) -> Iterator[None]:
        with self._lock:
            self._followed[key := object()] = server_ids
            must_start, self._is_running = not self._is_running, True
        if must_start:
            self._reader().clients.in_background(self._run)
        try:
            yield
        finally:
            with self._lock:
                del self._followed[key]

    def _run(self) -> None:
        read_at = self._clock.now()
        last_departure = read_at - LOOK_SECONDS
        while (server_ids := self._to_follow()) is not None:
            try:
                states = self._read_states(server_ids) if server_ids else {}
                if states != self.servers:
                    self.servers = states
                    if any(each.is_leaving for each in states.values()):
                        last_departure = self._clock.now()
                    self._news.notify()
                # Watcher shows its rows slowly, and all the more so while many requests wait.
                interval = min(LOOK_SECONDS * len(self._followed), _LONGEST_LOOK_SECONDS)
                if self._clock.now() >= read_at + interval:
                    read_at = self._clock.now()
                    self.actions = {each.id: each for each in self._reader().activity().records}
                    self.actions_read_at = read_at
                    self._news.notify()
            except Exception as error:  # Whatever it is, the waiters depend on this thread.
                LOG.warning("Cannot follow the plans of waiting requests: %s", describe(error))
            # Most often while a server is leaving, since its room is then a moment away.
            quiet = self._clock.now() - last_departure
            self._clock.sleep(
                min(_SHORTEST_PAUSE * len(self._followed) + quiet / 20, _LONGEST_PAUSE)
            )

    def _to_follow(self) -> set[str] | None:
        """Return the servers to look at, or ``None`` if the loop is to end."""
        with self._lock:  # So that a waiter who comes just now either is seen, or starts a loop.
            self._is_running = bool(self._followed)
            return set().union(*self._followed.values()) if self._is_running else None
