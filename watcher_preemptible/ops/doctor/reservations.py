"""Whether the reservations are sound, and their room can be made."""

import time
from collections.abc import Iterator

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.ops.doctor.installation import Fault, Installation
from watcher_preemptible.ops.shortfalls import read_shortfall
from watcher_preemptible.policy.pools import PoolState
from watcher_preemptible.policy.reservations import Reservation


def not_kept(installation: Installation) -> Iterator[Fault]:
    """One whose audit has failed or was cancelled is left to the check of the audits."""
    reservations = installation.policy.reservations
    for each in reservations:
        yield from _faults_of(installation, each)
    if any(each.acts for each in reservations) and not installation.schedulers:
        yield Fault(
            "there are reservations, but no nova-scheduler-preemptible is known to run",
            "Run it, or enable PreemptibleHeadroomFilter in nova-scheduler. Otherwise any boot "
            "can take the reserved room.",
            is_warning=True,
        )


def why_faulty(installation: Installation, audit_id: str) -> str | None:
    """Return what is wrong with an audit, if it is a reservation that cannot be resolved."""
    policy = installation.policy
    try:
        for each in policy.reservations:
            if each.id == audit_id:
                policy.resolved(each)
    except PreemptibleError as error:
        return str(error)
    return None


def _faults_of(installation: Installation, reservation: Reservation) -> Iterator[Fault]:
    its = f"reservation {reservation.name}"
    if why := why_faulty(installation, reservation.id):
        yield Fault(
            f"{its} keeps no room: {why}",
            "Correct it, or retire it: remove it from the audit file, or rename it to "
            "'retired:NAME'.",
        )
        return
    if reservation.state is PoolState.SUSPENDED:
        yield Fault(f"{its} is suspended, so it keeps no room", "Resume it.", is_warning=True)
        return
    if any(a["uuid"] == reservation.id and not a["force"] for a in installation.audits):
        yield Fault(
            f"{its} was created without --force, so Watcher skips its cycles while any other plan "
            "runs",
            "Create it again with --force, or from the audit file.",
        )
    resolved = installation.policy.resolved(reservation)
    try:
        forecast = read_shortfall(installation.reader, resolved, time.time())
    except PreemptibleError as error:
        yield Fault(f"{its} cannot be checked: {error}", "Remove that cause, and run this again.")
        return
    if forecast:
        yield Fault(
            f"{its}: {forecast.shortfall()}",
            "Lower its count, widen its scope or free some room. Until then it preempts nobody.",
            is_warning=not reservation.acts,
        )
