"""When a reservation starts: a cron expression, on the clocks of a time zone."""

import re
import zoneinfo
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache, lru_cache

from croniter import CroniterError, croniter

from watcher_preemptible.common.schema_errors import suggestion
from watcher_preemptible.policy.validation import invalid

_CRON_ADVICE = "give minute, hour, day, month and weekday, such as '0 9 * * tue'"
# croniter also knows fields that it draws at random, on which no two services would agree.
_RANDOM_FIELD = re.compile(r"(?i)(?<![a-z])[hr](?![a-z])")
_LONGEST_EXPRESSION = 200
# No zone moves its clocks by more than this.
_LARGEST_SHIFT = 3 * 3600


@dataclass(frozen=True)
class Schedule:
    """A time that the clocks skip comes as much later. One that they repeat counts only once."""

    cron: str
    zone: zoneinfo.ZoneInfo

    @classmethod
    def parse(cls, starts: str, zone_name: str) -> "Schedule":
        """Raises :class:`InvalidParameters`."""
        fields = starts.split()
        is_usual = len(fields) == 5 or (len(fields) == 1 and fields[0].startswith("@"))
        if not is_usual or len(starts) > _LONGEST_EXPRESSION or _RANDOM_FIELD.search(starts):
            raise invalid("starts", starts, _CRON_ADVICE)
        if not croniter.is_valid(cron := " ".join(fields)):
            raise invalid("starts", starts, _CRON_ADVICE)
        if not (known := _zone_names().get(zone_name.strip().lower())):
            hint = suggestion(zone_name, _zone_names().values())
            raise invalid("timezone", zone_name, f"give a name such as Europe/Berlin{hint}")
        schedule = cls(cron, zoneinfo.ZoneInfo(known))
        try:
            schedule.around(datetime(2000, 1, 1, tzinfo=timezone.utc).timestamp())
        except CroniterError:
            raise invalid("starts", starts, "no year has such a day") from None
        return schedule

    def around(self, moment: float) -> tuple[float, float]:
        """Return the last start up to that moment, and the first after it."""
        return _around(self, moment // 60 * 60)

    def local(self, moment: float) -> str:
        """Return a time as its zone's clocks show it."""
        return datetime.fromtimestamp(moment, self.zone).strftime("%a %Y-%m-%d %H:%M %Z")


@lru_cache(1024)
def _around(schedule: Schedule, minute: float) -> tuple[float, float]:
    # The library gets times without a zone, since its releases differ on daylight saving.
    def clock_times(backwards: bool) -> croniter:
        nearby = (minute + shift for shift in (-_LARGEST_SHIFT, 0, _LARGEST_SHIFT))
        offsets = [datetime.fromtimestamp(at, schedule.zone).utcoffset() for at in nearby]
        known = [each.total_seconds() for each in offsets if each is not None]
        begin = minute + (max(known) + 30 if backwards else min(known) - 30)
        return croniter(
            schedule.cron, datetime.fromtimestamp(begin, timezone.utc).replace(tzinfo=None)
        )

    def moment_of(clock_time: datetime) -> float:
        return clock_time.replace(tzinfo=schedule.zone).timestamp()

    earlier = map(moment_of, clock_times(backwards=True).all_prev(datetime))
    later = map(moment_of, clock_times(backwards=False).all_next(datetime))
    return next(at for at in earlier if at <= minute), next(at for at in later if at > minute)


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" would be another zone on each machine.
    return {name.lower(): name for name in zoneinfo.available_timezones() - {"localtime"}}
