"""Puts a workload into the calendar, since reservations start at times of the day and week."""

from collections.abc import Sequence
from datetime import datetime

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ops.simulation.workload import Warn, Workload, period_of
from watcher_preemptible.policy.reservations import Reservation, ReservationParameters

# It begins a week, a month and a year.
_MONDAY = datetime(2024, 1, 1)
# No workload counts this many seconds from a start of its own: they are a Unix time after 2001.
_UNIX_TIMES = 10**9
_LAST_YEAR = 2199


def first_date(workload: Workload, reservations: Sequence[Reservation], tell: Warn) -> float:
    """Return the date of the first arrival, or of time 0 in the replay.

    Times that are no dates count from a Monday's midnight, in the first reservation's zone.
    """
    date = workload.first_arrival
    if not workload.has_dates and date < _UNIX_TIMES:
        schedule = ReservationParameters.parse(reservations[0].parameters).schedule
        midnight = _MONDAY.replace(tzinfo=schedule.zone).timestamp()
        tell(f"The workload has no dates, so its times count from {schedule.local(midnight)}.")
        date += midnight
    if date < 0 or date + period_of(workload.jobs) >= to_seconds(datetime(_LAST_YEAR + 1, 1, 1)):
        raise InvalidParameters(
            f"with reservations, a workload must lie within the years 1970 to {_LAST_YEAR}"
        )
    return date
