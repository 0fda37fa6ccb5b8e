"""Watcher's records of actions and audits, as far as preemption reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from watcher_preemptible.engine.flavor import DELETE, SHELVE
from watcher_preemptible.engine.times import to_seconds

GOAL = "workload_optimization"
PREEMPTION_STRATEGY = "workload_preemption"
RESUMPTION_STRATEGY = "workload_resumption"

ACTION_TYPES = {DELETE: "preempt_delete", SHELVE: "preempt_shelve"}
NOTICE_TYPE = "preempt_notice"
RESUME_TYPE = "preempt_resume"
_ACTION_OF_TYPE = {action_type: action for action, action_type in ACTION_TYPES.items()}

Stamp = Literal["created_at", "updated_at"]


@dataclass(frozen=True)
class ActionRecord:
    """One action. ``inputs`` holds what was planned, and what the applier noted as it went."""

    id: str
    type: str
    state: str
    inputs: Mapping[str, Any]
    created: float
    updated: float
    message: str | None = None

    @property
    def server_id(self) -> str:
        return str(self.inputs.get("resource_id", ""))

    @property
    def plan_id(self) -> str:
        return str(self.inputs.get("plan_id", ""))

    @property
    def action(self) -> str | None:
        """``delete`` or ``shelve``, or ``None`` for any other kind of action."""
        return _ACTION_OF_TYPE.get(self.type)

    @property
    def unfinished(self) -> bool:
        """Whether it is under way, or may yet begin."""
        return self.state == "ONGOING" or (self.state == "PENDING" and "spared" not in self.inputs)

    @property
    def started_at(self) -> float | None:
        """When its plan started. This orders running plans."""
        return self._time("started_at")

    @property
    def preempt_at(self) -> float | None:
        """The time that its notice named."""
        return self._time("preempt_at")

    @property
    def done_at(self) -> float | None:
        """When Nova took the order to delete, shelve or unshelve, if it did."""
        return self._time("done_at") or (self.updated if self.state == "SUCCEEDED" else None)

    def _time(self, key: str) -> float | None:
        return to_seconds(text) if (text := self.inputs.get(key)) else None


@dataclass(frozen=True)
class AuditRecord:
    id: str
    state: str
    parameters: Mapping[str, Any]
    scope: Sequence[Any]
    created: float


class Records(Protocol):
    """Watcher's database inside Watcher, and its API anywhere else."""

    def actions_since(self, moment: float, stamp: Stamp = "updated_at") -> list[ActionRecord]:
        """Return the actions, of any strategy, that were updated or created since then."""

    def audits_since(self, moment: float) -> list[AuditRecord]:
        """Return the preemption audits that were created since then, oldest first."""
