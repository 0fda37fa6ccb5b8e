"""When to leave a provider alone."""

from collections.abc import Sequence
from dataclasses import dataclass

FULL = "full"
DYING = "losing servers young"

_YOUNG_DEATHS = 3


@dataclass
class Backoff:
    """One provider's. ``steps`` are the seconds of each rest in a row; the last one repeats."""

    since: float = 0
    until: float = 0
    why: str = ""
    times_full: int = 0
    young_deaths: int = 0
    last_young_death: float = 0

    def resting(self, now: float) -> bool:
        return now < self.until

    def found_full(self, now: float, steps: Sequence[float]) -> None:
        self._rest(now, steps, self.times_full, FULL)
        self.times_full += 1

    def built(self, requested: float) -> None:
        """A server that was asked for before the provider filled up proves nothing."""
        if requested >= self.since:
            self.times_full = 0

    def died_young(self, now: float, steps: Sequence[float]) -> bool:
        """Return whether this begins a rest. Those that die during one belong to it."""
        if self.resting(now):
            return False
        self.young_deaths += 1
        self.last_young_death = now
        if self.young_deaths >= _YOUNG_DEATHS:
            self._rest(now, steps, self.young_deaths - _YOUNG_DEATHS, DYING)
        return self.resting(now)

    def lived(self, created: float) -> None:
        """A server grew old or finished its job. Only one born since the last death is news."""
        if created >= int(self.last_young_death):  # Nova's times are in whole seconds.
            self.young_deaths = 0

    def _rest(self, now: float, steps: Sequence[float], earlier: int, why: str) -> None:
        self.since, self.until, self.why = now, now + steps[min(earlier, len(steps) - 1)], why
