"""The time that a report covers."""

import calendar
import math
import re
import time
from collections.abc import Iterator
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
        return cls(start, min(cls.start_of_month(start, months_back=-1), math.ceil(now)))

    @staticmethod
    def start_of_month(moment: float, months_back: int = 0) -> int:
        """Return when the month of that moment began, or one so many months before it."""
        date = time.gmtime(moment)
        year, month = divmod(12 * date.tm_year + date.tm_mon - 1 - months_back, 12)
        return calendar.timegm((year, month + 1, 1, 0, 0, 0))

    @classmethod
    def months(cls, since: float, now: float) -> Iterator["Period"]:
        """Yield each month that the time since then touches. The last ends now."""
        start = cls.start_of_month(since)
        while start <= now:
            end = cls.start_of_month(start, months_back=-1)
            yield cls(start, min(end, int(now) + 1))
            start = end

    @property
    def is_open(self) -> bool:
        """Whether it ends before its month does."""
        return self.end != self.start_of_month(self.end)

    def __contains__(self, moment: float) -> bool:
        return self.start <= moment < self.end

    def seconds_of(self, start: float, end: float) -> int:
        """Return how much of that time lies in it."""
        return max(0, int(min(end, self.end)) - int(max(start, self.start)))
