"""A server that belongs to a fleet, and what state it is in."""

import contextlib
import enum
from dataclasses import dataclass

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.workflow.guest_notice import TIME_KEY

_FLEET_TAG = "fleet="
_PROVIDER_TAG = "fleet-provider="
_REPLACES_TAG = "fleet-replaces="
# A notice that is this long overdue was left behind, and its server is not going anywhere.
_STALE_NOTICE = 900
_FROZEN = ("PAUSED", "SUSPENDED", "RESCUE")


class State(enum.Enum):
    BUILDING = "building"
    RUNNING = "running"
    STOPPED = "stopped"
    """Powered off, or frozen."""
    LEAVING = "leaving"
    """Under notice, or being deleted or shelved."""
    DEAD = "dead"
    """Broken after it ran."""
    REFUSED = "refused"
    """Nova could not build it."""
    SHELVED = "shelved"
    """It keeps its disk, and may come back."""


ALIVE = (State.BUILDING, State.RUNNING, State.STOPPED)


@dataclass(frozen=True)
class Member:
    id: str
    name: str
    provider: str
    state: State
    created: float
    spot: bool = False
    detail: str = ""
    """Why it is leaving, shelved, dead or refused."""
    launched: float = 0
    locked: bool = False
    replaces: str | None = None
    """The id of the on-demand server in whose place it was asked for."""
    frozen: bool = False
    """Its owner has paused, suspended or rescued it, so it has not finished a job."""

    @property
    def counts_towards_ceiling(self) -> bool:
        """One that is leaving is still paid for. A shelved spot server has to be replaced."""
        return not (self.state is State.REFUSED or (self.spot and self.state is State.SHELVED))


def tags(fleet: str, provider: str, replaces: str | None = None) -> list[str]:
    own = [_FLEET_TAG + fleet, _PROVIDER_TAG + provider]
    return [*own, _REPLACES_TAG + replaces] if replaces else own


def member_of(fleet: str, body: Json, now: float) -> Member | None:
    """Return the server that Nova describes, unless its tags say that it is not this fleet's."""
    owners, providers, replaced = (
        [tag.removeprefix(prefix) for tag in body.get("tags", ()) if tag.startswith(prefix)]
        for prefix in (_FLEET_TAG, _PROVIDER_TAG, _REPLACES_TAG)
    )
    if owners != [fleet] or len(providers) != 1:
        return None
    state, detail = _state(body, now)
    return Member(
        id=body["id"],
        name=body["name"],
        provider=providers[0],
        state=state,
        created=to_seconds(body["created"]),
        spot=is_preemptible(body["flavor"].get("extra_specs", {})),
        detail=detail,
        launched=to_seconds(body.get("OS-SRV-USG:launched_at") or body["created"]),
        locked=bool(body.get("locked")),
        replaces=replaced[0] if replaced else None,
        frozen=body["status"] in _FROZEN,
    )


def _state(body: Json, now: float) -> tuple[State, str]:
    status, task = body["status"], body.get("OS-EXT-STS:task_state") or ""
    if "deleting" in task or status in ("DELETED", "SOFT_DELETED"):
        return State.LEAVING, "deleted"
    if task.startswith("shelving"):
        return State.LEAVING, "shelved"
    if status.startswith("SHELVED"):
        return State.SHELVED, "shelved"
    if status == "ERROR":
        state = State.DEAD if body.get("OS-SRV-USG:launched_at") else State.REFUSED
        return state, body.get("fault", {}).get("message", "in ERROR").strip()
    with contextlib.suppress(KeyError, ValueError):
        if now < to_seconds(due := body["metadata"][TIME_KEY]) + _STALE_NOTICE:
            return State.LEAVING, f"under notice for {due}"
    if status == "SHUTOFF" or status in _FROZEN:
        return State.STOPPED, ""
    return State.BUILDING if status == "BUILD" else State.RUNNING, ""
