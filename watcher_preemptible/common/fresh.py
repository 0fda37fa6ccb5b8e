"""A value that is read again now and then, and that outlasts an outage of its service."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from watcher_preemptible.common.errors import PreemptibleError

LOG = logging.getLogger(__name__)

_Value = TypeVar("_Value")
_RETRY_SECONDS = 10


class Fresh(Generic[_Value]):
    """``value`` is the last good answer, or ``at_first``.

    It is read again when :meth:`get` finds it too old, or all the time after :meth:`start`.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[], _Value],
        at_first: _Value,
        interval: float,
        patience: float = 15,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.name, self.value, self.interval = name, at_first, interval
        self.last_success: float | None = None
        self.outcomes = {"success": 0, "failure": 0}
        self._read, self._patience, self._clock = read, patience, clock
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._began = self._ended = self._expires = clock()

    def get(self, max_age: float | None = None, patience: float | None = None) -> _Value:
        """Return the value, after reading it again if the interval or ``max_age`` has passed.

        Callers wait for a read under way, until that is ``patience`` seconds old.
        """
        patience = self._patience if patience is None else patience
        with self._lock:  # Of the callers that find it expired, only one starts a read.
            expires = self._expires if max_age is None else self._ended + max_age
            if self._idle.is_set() and self._clock() >= expires:
                self._idle, self._began = threading.Event(), self._clock()
                threading.Thread(target=self.refresh, name=self.name, daemon=True).start()
            idle, deadline = self._idle, self._began + patience
        idle.wait(max(0, deadline - self._clock()))
        return self.value

    def start(self) -> None:
        """Keep it fresh in a thread of its own, so that nobody need wait for a service."""

        def refresh_for_ever() -> None:
            while True:
                self.refresh()
                time.sleep(self._expires - self._ended)

        threading.Thread(target=refresh_for_ever, name=self.name, daemon=True).start()

    def refresh(self) -> None:
        """Read it now. After a failure, the value stays and the next read is due sooner."""
        began, rest = self._clock(), self.interval
        try:
            self.value = self._read()
        except Exception as error:  # Whatever it is, the next read must be able to start.
            is_bug = not isinstance(error, PreemptibleError)
            LOG.warning("%s: not refreshed; %s: %s", self.name, self._age(), error, exc_info=is_bug)
            self.outcomes["failure"] += 1
            rest = min(rest, _RETRY_SECONDS)
        else:
            self.last_success = time.time()
            self.outcomes["success"] += 1
        # However slow a read is, it keeps its service busy for at most half of the time.
        self._ended = self._clock()
        self._expires = self._ended + max(rest, self._ended - began)
        self._idle.set()

    def _age(self) -> str:
        if self.last_success is None:
            return "there is no live data"
        return f"the data is {time.time() - self.last_success:.0f} s old"
