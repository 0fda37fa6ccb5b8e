"""Polls for a condition, within a deadline."""

import time
from collections.abc import Callable

_FIRST_PAUSE = 0.15
_LONGEST_PAUSE = 3.0


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Return whether the condition came true in time. Polls less often as time goes by."""
    start = time.monotonic()
    while not condition():
        elapsed = time.monotonic() - start
        if elapsed >= seconds:
            return False
        time.sleep(min(_FIRST_PAUSE + elapsed / 5, _LONGEST_PAUSE, seconds - elapsed))
    return True


class Every:
    """True at most once in so many seconds, for the costly part of a poll."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last = time.monotonic()

    def due(self) -> bool:
        if due := time.monotonic() - self._last >= self._seconds:
            self._last = time.monotonic()
        return due
