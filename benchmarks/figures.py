"""A measured figure against its target, and the way that CPU time is taken."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )

    def __str__(self) -> str:
        limits = (("at most", self.at_most), ("at least", self.at_least))
        target = ", ".join(f"{words} {limit:.5g}" for words, limit in limits if limit is not None)
        verdict = target and f"{'ok' if self.met else 'MISSED'} ({target})"
        return f"{self.name:58} {self.value:8.5g}  {verdict:22} {self.detail}".rstrip()


def cpu_seconds(work: Callable[[], T], runs: int = 5) -> tuple[float, T]:
    """Return the least CPU time of several runs, and the last result."""
    best = float("inf")
    for _ in range(runs):
        # The last result is freed outside the timed part. The collector stays on, as in a service.
        results = []
        gc.collect()
        start = time.process_time()
        results.append(work())
        best = min(best, time.process_time() - start)
    return best, results[0]
