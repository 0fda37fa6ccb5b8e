"""Simulated time."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import Any

# At one moment, servers end before a reservation starts and others arrive. An audit sees it all.
ENDING, STARTING, ARRIVING, AUDITING = range(4)


class Timeline:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, int, Callable[..., object], tuple[Any, ...]]] = []
        self._numbers = itertools.count()

    def at(self, time: float, phase: int, action: Callable[..., object], *arguments: Any) -> None:
        event = time, phase, next(self._numbers), action, arguments
        heapq.heappush(self._events, event)

    def run(self) -> Iterator[tuple[float, float]]:
        """Carry out every event, yielding each stretch of time in which nothing happens."""
        while self._events:
            time, _phase, _number, action, arguments = heapq.heappop(self._events)
            if time > self.now:
                yield self.now, time
                self.now = time
            action(*arguments)
