"""An action's input parameters: what was planned, and what the applier noted as it went."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.model.flavor import DELETE, SHELVE


class Phase(enum.Enum):
    """How far an action got. It follows from the notes, so every release agrees on it."""

    PLANNED = enum.auto()
    STARTED = enum.auto()
    UNDER_NOTICE = enum.auto()
    STOPPED = enum.auto()
    COMMITTED = enum.auto()
    ORDERED = enum.auto()
    SPARED = enum.auto()


class Delivery:
    """What of a notice has reached a server's metadata. The values are stored."""

    WHOLE = "whole"
    TIME_ONLY = "time only"
    NOTHING = "nothing"


class EarlyEnd:
    """How a tenant has ended a notice before its time. The values are stored."""

    POWER_OFF = "power-off"
    READY = "ready"
    SHELVE = SHELVE
    DELETE = DELETE
    ALL = (POWER_OFF, READY, SHELVE, DELETE)


@dataclass(frozen=True)
class ActionInputs:
    """The names are stored keys. An action written by hand may have only ``resource_id``."""

    resource_id: str = ""
    resource_name: str | None = None
    project_id: str | None = None
    host: str | None = None
    destination: str | None = None
    priority: int | None = None
    """The level of a server that a drain moves."""
    zone: str | None = None
    flavor: str | None = None
    resources: Mapping[str, int] | None = None
    group_id: str | None = None
    """Its Nova server group, if the members of that go together."""
    goes_along: bool | None = None
    """It goes only because another member of its group does, and only after that one."""
    instance_created_at: float | None = None
    status: str | None = None
    cause: str | None = None
    reason: str | None = None
    request_flavor: str | None = None
    request_servers: Sequence[str] | None = None
    reservation: str | None = None
    """The name of the reservation that it makes room for."""
    reserved_at: float | None = None
    """When that starts."""
    leased: bool | None = None
    """It belongs to a boot, and may run only while that boot's scheduler renews its lease."""
    audit_id: str = ""
    plan_id: str = ""
    action_id: str = ""
    notice_seconds: int | None = None
    started_at: float | None = None
    applier_workers: int | None = None
    queued_at: float | None = None
    still_queued_at: float | None = None
    warned_at: float | None = None
    """When its notice began, or the earlier one that it continues without a break."""
    preempt_at: float | None = None
    delivered: str | None = None
    """A ``Delivery``. The records of earlier releases do not say."""
    retold_at: float | None = None
    """When its notice got through, if that took more than one try."""
    notice_from: str | None = None
    """The action whose standing notice it has taken over."""
    withdrawing: bool | None = None
    """Its notice is about to be withdrawn, and can no longer be taken over."""
    ready_by: str | None = None
    """The ``EarlyEnd`` by which it was ready when its whole set was, at ``ready_at``."""
    ready_at: float | None = None
    by_owner: str | None = None
    """Its owner's ``shelve`` or ``delete`` under the notice, to which ``done_at`` then refers."""
    left_at: float | None = None
    """When that order was seen to have taken it off its host."""
    group_has_begun: bool | None = None
    """Another member of its group has its order. So it goes, whether or not a request waits."""
    stopped_at: float | None = None
    committed_at: float | None = None
    done_at: float | None = None
    ended_at: float | None = None
    outcome: str | None = None
    message: str | None = None
    spared: str | None = None
    spared_at: float | None = None
    called_off: bool | None = None
    """An operator has spared it: by the pause, or by cancelling its plan or its audit."""
    fault: str | None = None
    refused_by: Sequence[str] | None = None
    """The hosts to which Nova would not move it, or failed to."""
    copy_failed: bool | None = None
    """Nova has really begun its move, and not finished it."""
    immovable: str | None = None
    postponed: str | None = None
    """Why Nova could not serve it just then, through no fault of the server's."""
    unsettled: bool | None = None
    """Its move was given up while Nova was still at it."""
    other_cell: bool | None = None
    """Its resumption found room only in a cell that is not the server's."""
    missing: bool | None = None
    unshelvable: str | None = None
    notice_left: bool | None = None
    still_left_at: float | None = None
    tidied: bool | None = None

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> "ActionInputs":
        """Read stored inputs. Keys that are not ours are left aside."""
        known: dict[str, Any] = {
            key: to_seconds(value) if key.endswith("_at") else value
            for key, value in stored.items()
            if key in cls.__dataclass_fields__ and value not in (None, "")
        }
        return cls(**known)

    def stored(self) -> dict[str, Any]:
        return with_notes({}, vars(self))

    @property
    def phase(self) -> Phase:
        # An order outranks a sparing, which a sibling's verification can note a moment too late.
        marks = (
            (self.done_at, Phase.ORDERED),
            (self.committed_at, Phase.COMMITTED),
            (self.spared, Phase.SPARED),
            (self.stopped_at, Phase.STOPPED),
            (self.preempt_at, Phase.UNDER_NOTICE),
            (self.started_at, Phase.STARTED),
        )
        return next((phase for mark, phase in marks if mark), Phase.PLANNED)


def with_notes(stored: Mapping[str, Any], notes: Mapping[str, Any]) -> dict[str, Any]:
    """Return what to store, unknown keys included. A note of ``None`` removes its key."""
    texts = {key: to_text(at) for key, at in notes.items() if key.endswith("_at") and at}
    merged = {**stored, **notes, **texts}
    return {key: value for key, value in merged.items() if value not in (None, "")}
