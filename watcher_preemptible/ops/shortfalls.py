"""Which starts of a reservation the doctor and the exporter judge."""

from watcher_preemptible.engine.forecast import Forecast
from watcher_preemptible.policy.reservations import ResolvedReservation
from watcher_preemptible.readers.forecast import read_forecast
from watcher_preemptible.readers.live import LiveReader


def read_shortfall(
    reader: LiveReader, reservation: ResolvedReservation, now: float
) -> Forecast | None:
    """Return the forecast of its earliest occurrence that cannot be met, if there is one.

    A forecast takes every on-demand server as staying, yet those of the occurrence that lasts
    are expected to go. So the one after that is judged only once its own victims could be warned.
    """
    occurrences = reservation.occurrences(now)
    judged = occurrences[:1] + [each for each in occurrences[1:] if each.clearing_from <= now]
    forecasts = (read_forecast(reader, reservation, each) for each in judged)
    return next((each for each in forecasts if each and each.missing), None)
