"""When to leave a provider alone, and when not to return to spot."""

from collections.abc import Sequence
from dataclasses import dataclass

FULL = "full"
OVER_SPOT_QUOTA = "over the spot quota"
DYING = "its servers are lost soon after they boot"

_YOUNG_DEATHS = 3
_MAX_DOUBLINGS = 4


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

    def found_full(self, now: float, steps: Sequence[float], why: str) -> None:
        self._rest(now, steps, self.times_full, why)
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


@dataclass
class ReturnBackoff:
    """The fleet's. A return that did not last was churn for nothing, so the next waits longer."""

    until: float = 0
    doublings: int = 0

    def refused(self, now: float, seconds: float) -> None:
        self.until = max(self.until, now + seconds)

    def lost(self, now: float, seconds: float, age: float) -> None:
        """A server that came by a return is lost. Those lost during a wait belong to it."""
        if age >= seconds * 2**_MAX_DOUBLINGS:
            self.doublings = 0
        elif now >= self.until or not self.doublings:
            self.doublings = min(self.doublings + 1, _MAX_DOUBLINGS)
            self.until = now + seconds * 2**self.doublings
