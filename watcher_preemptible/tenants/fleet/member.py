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
# A notice that is this long overdue was left behind, and its server is not going anywhere.
_STALE_NOTICE = 900


class State(enum.Enum):
    BUILDING = "building"
    RUNNING = "running"
    STOPPED = "stopped"
    LEAVING = "leaving"
    """Under notice, or being deleted or shelved."""
    DEAD = "dead"
    """Shelved, or broken after it ran."""
    REFUSED = "refused"
    """Nova could not build it."""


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
    """Why it is leaving, dead or refused."""


def tags(fleet: str, provider: str) -> list[str]:
    return [_FLEET_TAG + fleet, _PROVIDER_TAG + provider]


def member_of(fleet: str, body: Json, now: float) -> Member | None:
    """Return the server that Nova describes, unless its tags say that it is not this fleet's."""
    has = body.get("tags", ())
    owners = [tag.removeprefix(_FLEET_TAG) for tag in has if tag.startswith(_FLEET_TAG)]
    providers = [tag.removeprefix(_PROVIDER_TAG) for tag in has if tag.startswith(_PROVIDER_TAG)]
    if owners != [fleet] or len(providers) != 1:
        return None
    state, detail = _state(body, now)
    spot = is_preemptible(body["flavor"].get("extra_specs", {}))
    created = to_seconds(body["created"])
    return Member(body["id"], body["name"], providers[0], state, created, spot, detail)


def _state(body: Json, now: float) -> tuple[State, str]:
    status, task = body["status"], body.get("OS-EXT-STS:task_state") or ""
    if "deleting" in task or status in ("DELETED", "SOFT_DELETED"):
        return State.LEAVING, "deleted"
    if task.startswith("shelving"):
        return State.LEAVING, "shelved"
    if status.startswith("SHELVED"):
        return State.DEAD, "shelved"
    if status == "ERROR":
        state = State.DEAD if body.get("OS-SRV-USG:launched_at") else State.REFUSED
        return state, body.get("fault", {}).get("message", "in ERROR").strip()
    with contextlib.suppress(KeyError, ValueError):
        if now < to_seconds(due := body["metadata"][TIME_KEY]) + _STALE_NOTICE:
            return State.LEAVING, f"under notice for {due}"
    return {"BUILD": State.BUILDING, "SHUTOFF": State.STOPPED}.get(status, State.RUNNING), ""
