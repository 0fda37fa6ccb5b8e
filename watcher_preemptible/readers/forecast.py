"""Reads what it takes to tell how a reservation stands."""

from collections.abc import Callable
from dataclasses import replace

from watcher_preemptible.engine.forecast import Forecast
from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.occurrence import Occurrence, overlapping
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.reservations import ResolvedReservation
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.reservations import read_still_to_come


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


def has_its_room(reader: LiveReader, policy: Policy, own: Occurrence, now: float) -> bool:
    """Return whether Placement alone shows that nobody has to go, for it or those beside it."""
    usage = Usage(reader.summary(exact=True)[0])
    occurrences = policy.occurrences(now, beside=own.id)
    left = read_still_to_come(reader.clients, occurrences, now, on_their_way=True)
    sharing = overlapping(own.id, left) or [each for each in left if each.id == own.id]
    rooms = Admission((), sharing, now).rooms_of(usage, lambda _each: True)
    return all(each.is_whole for each in rooms)


def read_next_forecast(
    reader: LiveReader, reservation: ResolvedReservation, now: float
) -> Forecast | None:
    """Return that of the occurrence that lasts and awaits servers, or else of the next, if any."""
    found = (read_forecast(reader, reservation, each) for each in reservation.occurrences(now))
    return next(filter(None, found), None)
