"""Reads what it takes to tell how a reservation stands."""

from collections.abc import Callable
from dataclasses import replace

from watcher_preemptible.engine.forecast import Forecast
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.occurrence import Occurrence
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.reservations import ResolvedReservation
from watcher_preemptible.readers.live import LiveReader


def read_forecast(
    reader: LiveReader,
    reservation: ResolvedReservation,
    occurrence: Occurrence,
    read: Callable[[Parameters], Cloud] | None = None,
) -> Forecast | None:
    """Return how an occurrence stands, or ``None`` if all of its servers have come.

    ``read`` stands in for the reader's own read of the cloud.
    """
    parameters = reservation.reservation.preemption(occurrence.start)
    cloud = read(parameters) if read else reader.read(reservation.scope, parameters)
    if not (count := reader.still_to_come(parameters)):
        return None
    return Forecast(reservation, occurrence, cloud, replace(parameters, request_count=count))


def read_next_forecast(
    reader: LiveReader, reservation: ResolvedReservation, now: float
) -> Forecast | None:
    """Return that of the occurrence that lasts and awaits servers, or else of the next, if any."""
    found = (read_forecast(reader, reservation, each) for each in reservation.occurrences(now))
    return next(filter(None, found), None)
