"""Runs one plan after another, until hosts are as clear of spot servers as they can be."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.records.history import PreemptionRow, displaced
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.runner import AuditOutcome, AuditRunner

_ANSWER_SECONDS = 600
# A plan that changes nothing may have been overtaken by events, but not again and again.
_MOST_IDLE_PLANS = 3


@dataclass(frozen=True)
class Clearing:
    """``approve`` sees each plan before it starts, and may raise. ``show`` hears of each change."""

    audits: AuditRunner
    name: str
    parameters: Mapping[str, Any]
    scope: Sequence[Any] = ()
    approve: Callable[[AuditOutcome], None] = lambda outcome: None
    show: Callable[[PreemptionRow], None] = lambda row: None
    clock: Clock = REAL_CLOCK

    def run(self, servers: int) -> Iterator[PreemptionRow]:
        """Yield each plan's victims and moves. It ends with that many, though new ones may land."""
        idle_plans = 0
        try:
            while servers > 0 and idle_plans < _MOST_IDLE_PLANS and (records := self._run_plan()):
                yield from displaced(records)
                gone = sum(map(_has_left, records))
                servers -= gone
                idle_plans = 0 if gone or any(map(_has_learnt, records)) else idle_plans + 1
        except BaseException as error:
            with contextlib.suppress(*API_ERRORS):
                self.audits.cancel_plan(even_running=True)
            if isinstance(error, API_ERRORS):
                raise PreemptibleError(f"Watcher failed: {describe(error)}") from None
            raise

    def _run_plan(self) -> list[ActionRecord]:
        """Return the actions of a new plan at its end. There are none if nothing can be done."""
        audits = self.audits
        audits.create(self.name, self.parameters, self.scope)
        if not (outcome := self.clock.wait_until(audits.outcome, _ANSWER_SECONDS)):
            raise PreemptibleError(f"audit {audits.audit_id} did not end in time")
        self.approve(outcome)
        if outcome.failed:
            raise PreemptibleError(outcome.message)
        if not outcome.plan_id:
            return []
        audits.start(outcome.plan_id)
        records: list[ActionRecord] = []
        shown: dict[str, str] = {}

        def ended() -> str | None:
            state = audits.state_at_end(outcome.plan_id)  # First, so that the records are final.
            records[:] = audits.actions()
            for row in displaced(records):
                if shown.get(row.action_id) != row.outcome:
                    self.show(row)
                shown[row.action_id] = row.outcome
            return state

        if self.clock.wait_until(ended) == "CANCELLED":
            raise PreemptibleError(f"plan {outcome.plan_id} was cancelled")
        return records


def _has_left(record: ActionRecord) -> bool:
    return record.state == "SUCCEEDED" if record.is_move else bool(record.action and record.done_at)


def _has_learnt(record: ActionRecord) -> bool:
    """Return whether a move has shown something that makes the next plan another."""
    return bool(record.inputs.refused_by or record.inputs.immovable)
