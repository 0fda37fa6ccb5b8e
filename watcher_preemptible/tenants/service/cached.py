"""A read that answers many requests. An API that nobody asks reads nothing."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from watcher_preemptible.common.errors import PreemptibleError

LOG = logging.getLogger(__name__)

_T = TypeVar("_T")
_RETRY_SECONDS = 10


class Cached(Generic[_T]):
    """Requests wait for a read under way, until it is ``patience`` seconds old."""

    def __init__(
        self,
        name: str,
        read: Callable[[], _T],
        seconds: float,
        patience: float = 15,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._name, self._read = name, read
        self._seconds, self._patience, self._clock = seconds, patience, clock
        self._value: _T | None = None
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._began = self._expires = clock()

    def get(self) -> _T | None:
        """Return the last good value, or ``None`` if there has been none."""
        with self._lock:  # Of the requests that find it expired, only one starts a read.
            if self._idle.is_set() and self._clock() >= self._expires:
                self._idle, self._began = threading.Event(), self._clock()
                threading.Thread(target=self._refresh, name=self._name, daemon=True).start()
            idle, deadline = self._idle, self._began + self._patience
        idle.wait(max(0, deadline - self._clock()))
        return self._value

    def _refresh(self) -> None:
        rest = self._seconds
        try:
            self._value = self._read()
        except Exception as error:  # Whatever it is, the next read must be able to start.
            is_bug = not isinstance(error, PreemptibleError)
            LOG.warning("%s: not refreshed: %s", self._name, error, exc_info=is_bug)
            rest = min(rest, _RETRY_SECONDS)
        # However slow a read is, tenants keep the services busy for at most half of the time.
        now = self._clock()
        self._expires = now + max(rest, now - self._began)
        self._idle.set()
