"""The work that one decision may spend on looking for fewer victims.

It counts steps and not seconds, so that the same cloud always gives the same victims. A unit is
about a microsecond on the benchmark's machine.
"""

import contextlib
from collections.abc import Iterator

WORK = 1_500_000


class Budget:
    """Shared by the earlier requests and by all targets. Preference needs none of it."""

    def __init__(self, among: int = 1) -> None:
        self.left = WORK // among

    def spend(self, work: float) -> bool:
        """Take that much, if it is there."""
        if affordable := work <= self.left:
            self.left -= int(work)
        return affordable

    @contextlib.contextmanager
    def keeping(self, share: float) -> Iterator[None]:
        """Put that share of what is left aside for afterwards."""
        self.left -= (kept := int(share * self.left))
        try:
            yield
        finally:
            self.left += kept
