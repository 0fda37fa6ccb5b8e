"""The time that a report covers."""

import calendar
import math
import re
from dataclasses import dataclass

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_text

_FIRST_YEAR = 1970


@dataclass(frozen=True)
class Period:
    start: int
    end: int
    """The first second after it."""

    @classmethod
    def of_month(cls, text: str, now: float) -> "Period":
        """Read a month in UTC, and end it now if it is not over."""
        match = re.fullmatch(r"([0-9]{4})[-/](0?[1-9]|1[0-2])", text.strip())
        if not match or int(match[1]) < _FIRST_YEAR:
            raise InvalidParameters(f"--month: '{plain(text, 60)}' is not a month; write 2026-01")
        year, month = int(match[1]), int(match[2])
        start = calendar.timegm((year, month, 1, 0, 0, 0))
        if start > now:
            raise InvalidParameters(
                f"--month: {text.strip()} has not begun; it is {to_text(int(now))}"
            )
        end = start + calendar.monthrange(year, month)[1] * 86400
        return cls(start, min(end, math.ceil(now)))

    def __contains__(self, moment: float) -> bool:
        return self.start <= moment < self.end

    def seconds_of(self, start: float, end: float) -> int:
        """Return how much of that time lies in it."""
        return max(0, int(min(end, self.end)) - int(max(start, self.start)))
