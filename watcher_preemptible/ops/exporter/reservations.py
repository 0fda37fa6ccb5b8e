"""When each reservation starts, and whether its room can be made."""

import contextlib
import logging
from collections.abc import Sequence

from prometheus_client.core import Metric

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.ops.exporter.families import gauge
from watcher_preemptible.ops.shortfalls import read_shortfall
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.reservations import ResolvedReservation
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.audits import RESERVATION_STRATEGY, AuditRecord

LOG = logging.getLogger(__name__)


def reservation_metrics(reader: LiveReader, audits: Sequence[Json], now: float) -> list[Metric]:
    """Return the figures of those continuous audits that are reservations in act mode."""
    reservations = [
        audit
        for row in audits
        if row["strategy_name"] == RESERVATION_STRATEGY and row["auto_trigger"]
        if (audit := AuditRecord.parse(row)).in_force(now) and not audit.called_off
    ]
    sound = _sound(reader.policy(), reservations) if reservations else {}
    starts, missing = [], []
    for name, reservation in sound.items():
        try:
            short = read_shortfall(reader, reservation, now)
        except PreemptibleError as error:  # The audit meets it too, and shows as a fault.
            LOG.warning("No figures for the audit %r: %s", name, error)
            continue
        missing.append((name, reservation.flavor.name, short.missing if short else 0))
        to_come = (each for each in reservation.occurrences(now) if each.start > now)
        if occurrence := short.occurrence if short else next(to_come, None):
            starts.append((name, occurrence.start))
    return [
        gauge(
            "reservation_fault",
            "1 while the reservation keeps no room, since it is invalid or its audit has failed.",
            ("audit",),
            [(each.name, each.name not in sound) for each in reservations],
        ),
        gauge(
            "reservation_start_timestamp_seconds",
            "The reservation's next start, or its latest start while that still lacks room.",
            ("audit",),
            starts,
        ),
        gauge(
            "reservation_missing_servers",
            "For how many of its servers no room can be made, as the cloud is now.",
            ("audit", "flavor"),
            missing,
        ),
    ]


def _sound(policy: Policy, audits: Sequence[AuditRecord]) -> dict[str, ResolvedReservation]:
    """Return those that run and can be resolved, by the name of their audit."""
    found = {}
    for audit in (each for each in audits if each.state != "FAILED"):
        with contextlib.suppress(PreemptibleError):  # The doctor says what is wrong.
            found[audit.name] = policy.resolved(audit.as_reservation())
    return found
