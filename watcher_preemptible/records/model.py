"""Watcher's records of actions, as far as preemption reads them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.model.flavor import DELETE, SHELVE
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.inputs import ActionInputs, Delivery, Phase
from watcher_preemptible.records.pause import Pause

ACTION_TYPES = {DELETE: "preempt_delete", SHELVE: "preempt_shelve"}
MOVE_TYPE = "preempt_migrate"
NOTICE_TYPE = "preempt_notice"
RESUME_TYPE = "preempt_resume"
_ACTION_OF_TYPE = {action_type: action for action, action_type in ACTION_TYPES.items()}
OUR_TYPES = {*_ACTION_OF_TYPE, MOVE_TYPE, NOTICE_TYPE, RESUME_TYPE}

MIGRATE = "migrate"
RESUME = "resume"

SAME_ORDER_SECONDS = 120
"""How far apart our record of an order and Nova's can be: a slow call, and two clocks."""

STALE_NOTICE_SECONDS = 60
"""A guest that has outlived its deadline by this long no longer expects to go."""

Stamp = Literal["created_at", "updated_at"]


@dataclass(frozen=True)
class ActionRecord:
    id: str
    type: str
    state: str
    inputs: ActionInputs
    created: float
    updated: float
    message: str | None = None

    @classmethod
    def parse(cls, row: Mapping[str, Any]) -> "ActionRecord":
        """Read an action from Watcher's API or database. Others' inputs could be anything."""
        stored = row["input_parameters"] if row["action_type"] in OUR_TYPES else None
        inputs, created = ActionInputs.parse(stored or {}), to_seconds(row["created_at"])
        state, updated = row["state"], to_seconds(row["updated_at"] or row["created_at"])
        if state == "DELETED":  # Archiving overwrites both. The first release noted no outcome.
            state = inputs.outcome or ("SUCCEEDED" if inputs.done_at else "CANCELLED")
            updated = inputs.ended_at or inputs.done_at or created
        message = row.get("status_message") or inputs.message
        return cls(row["uuid"], row["action_type"], state, inputs, created, updated, message)

    @property
    def server_id(self) -> str:
        return self.inputs.resource_id

    @property
    def plan_id(self) -> str:
        return self.inputs.plan_id

    @property
    def action(self) -> str | None:
        """``delete`` or ``shelve``, or ``None`` for any other kind of action.

        Where its owner has removed the victim, it is what the owner did, whatever was planned.
        """
        return self.inputs.by_owner or self.planned_action

    @property
    def planned_action(self) -> str | None:
        """The same as it was planned, and as its notice says."""
        return _ACTION_OF_TYPE.get(self.type)

    @property
    def is_move(self) -> bool:
        return self.type == MOVE_TYPE

    @property
    def is_resumption(self) -> bool:
        return self.type == RESUME_TYPE

    @property
    def displaces(self) -> str | None:
        """How it takes a server off its host, if it does: its action, or ``migrate``."""
        return MIGRATE if self.is_move else self.action

    @property
    def unfinished(self) -> bool:
        """Whether it is under way, or may yet begin."""
        is_settled = self.inputs.phase is Phase.SPARED or self.inputs.left_at
        return self.state == "ONGOING" or (self.state == "PENDING" and not is_settled)

    @property
    def is_past_saving(self) -> bool:
        """Whether Nova has its order, or is about to get it."""
        return self.state == "ONGOING" or bool(self.inputs.committed_at or self.done_at)

    @property
    def failed_on_server(self) -> bool:
        """Whether it has failed, and not by a fault of the applier's own."""
        return self.state == "FAILED" and not self.inputs.fault

    @property
    def last_sign(self) -> float:
        """When it last changed, or when its notice ends if that is later."""
        return max(self.updated, self.notice_ends_at or 0)

    @property
    def notice_ends_at(self) -> float | None:
        """Its deadline, or the earlier time at which its tenant has ended the notice."""
        inputs = self.inputs
        ends = (inputs.preempt_at, inputs.ready_at, inputs.done_at)
        return min(filter(None, ends)) if inputs.preempt_at else None

    @property
    def notice_ended_by(self) -> str | None:
        """The ``EarlyEnd`` by which it has gone without waiting for us, if it has."""
        return (self.inputs.by_owner or self.inputs.ready_by) if self.done_at else None

    @property
    def may_take_long(self) -> bool:
        """Whether it waits for Nova, a shutdown or its turn, and meanwhile notes nothing."""
        inputs = self.inputs
        before_order = (inputs.stopped_at or inputs.queued_at) and not inputs.committed_at
        return self.unfinished and not inputs.outcome and bool(inputs.done_at or before_order)

    def is_shelve_at(self, moment: float, by_owner: bool) -> bool:
        """Return whether it stands for a shelve that Nova logged then, as its owner's or ours."""
        if self.action != SHELVE or not self.done_at or bool(self.inputs.by_owner) != by_owner:
            return False
        # An owner's is noted with Nova's own time, and may be followed by another at once.
        return abs(self.done_at - moment) <= (0 if by_owner else SAME_ORDER_SECONDS)

    def has_standing_notice(self, now: float) -> bool:
        """Return whether it has warned a server for a boot, and that warning still holds."""
        return bool(self.inputs.leased) and self.has_notice(now)

    def has_notice(self, now: float) -> bool:
        """Return whether it has warned a server, for anybody, and that warning still holds."""
        inputs = self.inputs
        in_time = (inputs.preempt_at or 0) > now - STALE_NOTICE_SECONDS
        return in_time and not (self.is_past_saving or inputs.withdrawing or inputs.tidied)

    @property
    def notice_given(self) -> int:
        """The seconds of notice that have reached its server, whether or not it used them all."""
        inputs = self.inputs
        # A soft-deleted server only waits with the others.
        is_told = self.action and inputs.preempt_at and inputs.status != SOFT_DELETED
        has_failed = inputs.delivered == Delivery.NOTHING or (
            inputs.postponed and not inputs.delivered
        )
        return (inputs.notice_seconds or 0) if is_told and not has_failed else 0

    @property
    def done_at(self) -> float | None:
        """When Nova took the order to delete, shelve, move or unshelve, if it did."""
        return self.inputs.done_at or (self.updated if self.state == "SUCCEEDED" else None)


def rest_of_groups(records: Sequence[ActionRecord]) -> set[str]:
    """Return the actions of whose group another member has its order, ours or its owner's.

    Each plan's groups count by themselves.
    """
    members = [each for each in records if each.action and each.inputs.group_id]
    begun = {(r.plan_id, r.inputs.group_id) for r in members if r.done_at or r.state == "ONGOING"}
    return {each.id for each in members if (each.plan_id, each.inputs.group_id) in begun}


def routes_of(records: Iterable[ActionRecord]) -> dict[str, str]:
    """Return the destination of each move among them, by server."""
    return {each.server_id: str(each.inputs.destination) for each in records if each.is_move}


class Records(Protocol):
    """Watcher's database inside Watcher, and its API anywhere else. Archived actions count."""

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        """Return the actions, of any strategy, that were updated or created since then."""

    def actions_of(self, plan_id: str) -> list[ActionRecord]: ...

    def audits_since(self, moment: float) -> list[AuditRecord]:
        """Return the audits that preempt and were created since then, oldest first."""

    def pools(self, now: float) -> list[Pool]: ...

    def reservations(self, now: float) -> list[Reservation]: ...

    def pause(self) -> Pause | None: ...
