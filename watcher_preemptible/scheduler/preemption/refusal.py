"""Why a request gets no room. Its owner reads these, so they name no server and no host."""

from collections.abc import Iterator, Mapping, Sequence

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.explanation import POOL_CLOSURES
from watcher_preemptible.model.cloud import Cloud, Instance

CANNOT_MAKE_ROOM = "Preempting spot servers cannot make room for this server"
OVER_THE_LIMIT = f"{CANNOT_MAKE_ROOM}: a limit on preemptions does not allow it now."
NO_HOST = "No host could take this server, even after preemption."
CANNOT_BE_CHECKED = (
    "Nothing is preempted for a server whose request groups depend on each other, as with "
    "same_subtree: there is no way to check that the freed room would fit it."
)
HOSTS_DOWN = "Nothing is preempted while most hosts are down."
PAUSED = "The operator has paused preemption, so no room is made."
CANCELLED = "The plan that was making room was cancelled."
TOO_MANY_WAIT = "Too many requests are waiting for room already."
SERVICE_FAILED = "A service that is needed to make room failed."
NO_ENGINE = "Watcher's decision engine did not make the plan in time."
APPLIER_BUSY = "Watcher's applier did not start the plan: [watcher_applier] workers may be too low."
APPLIER_FAILED = "Watcher's applier could not check the plan."

_NO_POOL = "their hosts are in no pool (an operator makes one with 'preemptible audit apply')"
_RESERVED = "some room is reserved for now"
_CAUSES = {
    Reason.TOO_YOUNG: "some are younger than their minimum age",
    Reason.NOTICE_TOO_LONG: "some need a longer notice than a boot can wait",
    Reason.PROTECTED: "some are excluded or protected",
    Reason.HOST_EXCLUDED: "a pool excludes their hosts",
    Reason.LOCKED: "some are locked",
    Reason.INVALID_FLAVOR: "some have an invalid flavor",
    **dict.fromkeys((Reason.MOVING, Reason.CANNOT_SHELVE, Reason.STUCK), "some are busy"),
}


class NoRoom(PreemptibleError):
    """The request is not going to get room."""


def cannot_make_room(
    cloud: Cloud, hindrances: Mapping[Reason, Sequence[Instance]], is_reserved: bool = False
) -> str:
    """Return the reason for a server's fault, given the spot servers that are in its way."""
    # The pools come first, since Nova cuts a fault at 255 characters.
    causes = [
        *([_RESERVED] if is_reserved else []),
        *_of_pools(cloud, hindrances),
        *(w for why, w in _CAUSES.items() if why in hindrances),
    ]
    listed = "; ".join(dict.fromkeys(causes))
    return f"{CANNOT_MAKE_ROOM}: {listed}." if causes else f"{CANNOT_MAKE_ROOM}."


def _of_pools(cloud: Cloud, hindrances: Mapping[Reason, Sequence[Instance]]) -> Iterator[str]:
    # A host in no pool has a pool's name only if that pool may have been meant to cover it.
    for reason, words in {Reason.NO_POOL: "cannot be resolved", **POOL_CLOSURES}.items():
        for instance in hindrances.get(reason, ())[:1]:
            pool = cloud.policy_on(instance.host).pool
            yield f"pool {plain(pool, 40)} {words}" if pool else _NO_POOL
