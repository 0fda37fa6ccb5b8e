"""Time, and waiting for a condition. Tests hand over a virtual clock."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

_Found = TypeVar("_Found")


class Signal:
    """Wakes the threads that wait for news. ``count`` grows with each."""

    def __init__(self) -> None:
        self.count = 0
        self._condition = threading.Condition()

    def notify(self) -> None:
        with self._condition:
            self.count += 1
            self._condition.notify_all()

    def wait(self, seen: int, seconds: float) -> None:
        """Wait at most that long, and not at all if there was news since the count was ``seen``."""
        with self._condition:
            self._condition.wait_for(lambda: self.count != seen, seconds)


class Clock:
    now = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)

    def signal(self) -> Signal:
        return Signal()

    def wait_until(
        self,
        look: Callable[[], _Found],
        seconds: float = math.inf,
        pause: Callable[[float], float] = lambda elapsed: min(0.15 + elapsed / 5, 3),
    ) -> _Found:
        """Look until something is found or the time is up, and return the last result."""
        start = self.monotonic()
        return tenacity.Retrying(
            retry=tenacity.retry_if_not_result(bool),
            # Tenacity's own limits read the real clock.
            stop=lambda _: self.monotonic() >= start + seconds,
            wait=lambda _: max(0, min(pause(spent := self.monotonic() - start), seconds - spent)),
            sleep=self.sleep,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(look)

    def every(self, seconds: float) -> Callable[[], bool]:
        """Return a test that is true at most once in that time, for the costly part of a poll."""
        last = self.monotonic()

        def due() -> bool:
            nonlocal last
            if is_due := self.monotonic() >= last + seconds:
                last = self.monotonic()
            return is_due

        return due


REAL_CLOCK = Clock()
wait_until = REAL_CLOCK.wait_until
