"""What the owner of a refused server reads. It never names a host or another project.

A marker comes first, since Nova cuts a fault at 255 characters.
"""

from collections.abc import Sequence

from watcher_preemptible.model.refusal import NO_CAPACITY, OVER_QUOTA
from watcher_preemptible.policy.quota import SPOT
from watcher_preemptible.scheduler.admission.excess import Excess

NO_ROOM = (
    f"{NO_CAPACITY} There is no room for this spot server now. "
    "Try later, or with another flavor or zone."
)
ROOM_IS_KEPT = f"{NO_CAPACITY} The room that is left is kept for on-demand servers. Try later."
NEVER_FITS = "No host could take this server, even if it were empty."
SERVICE_FAILED = "A service that is needed to place this server failed."


def removed_options(names: Sequence[str]) -> str:
    return f"No room is made until the operator removes these from nova.conf: {', '.join(names)}."


def over_quota(excess: Excess) -> str:
    kind = excess.name.partition(":")[0]
    words = (
        f"The project's {kind} quota does not allow it: {excess.name} is limited to "
        f"{excess.limit}, with {excess.used} in use and {excess.asked} more asked for."
    )
    return f"{OVER_QUOTA} {words}" if kind == SPOT else words
