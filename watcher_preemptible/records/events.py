"""What befell a server, step by step: notices, their withdrawals, and the orders that Nova took."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from watcher_preemptible.records.history import PreemptionRow
from watcher_preemptible.records.model import ActionRecord

# The ledger stores these. Within one second, they sort as they happen.
NOTICE = "notice"
ORDER = "order"
WITHDRAWAL = "withdrawal"

NOTICE_GIVEN = "notice given"
NOTICE_WITHDRAWN = "notice withdrawn"
_OUTCOMES = {NOTICE: NOTICE_GIVEN, WITHDRAWAL: NOTICE_WITHDRAWN}


@dataclass(frozen=True)
class Event:
    record: ActionRecord
    kind: str
    at: float
    shelved_seconds: float = 0
    """How long its server had been shelved in all, where that is known."""

    @property
    def row(self) -> PreemptionRow:
        row = PreemptionRow.of(self.record)
        if self.kind != ORDER:
            return replace(
                row,
                at=self.at,
                outcome=_OUTCOMES[self.kind],
                action=str(self.record.planned_action),
                ran_seconds=None,
                notice_ended_by=None,
            )
        if row.ran_seconds is None:
            return row
        return replace(row, ran_seconds=max(0, row.ran_seconds - int(self.shelved_seconds)))


def events_of(records: Collection[ActionRecord]) -> list[Event]:
    """Return the events of some actions, earliest first."""
    handed_on = {record.inputs.notice_from for record in records}
    found = [event for record in records for event in _events(record, record.id in handed_on)]
    return sorted(found, key=lambda event: (event.at, event.kind))


def _events(record: ActionRecord, is_handed_on: bool) -> Iterator[Event]:
    inputs = record.inputs
    if record.done_at and (record.displaces or record.is_resumption):
        yield Event(record, ORDER, record.done_at)
    if not record.notice_given:
        return
    if not inputs.notice_from:
        began = (inputs.preempt_at or 0) - record.notice_given
        # Its deadline is rounded up, and allows for the time that it takes to tell everybody.
        yield Event(record, NOTICE, inputs.retold_at or max(began - 1, inputs.started_at or 0))
    if not (record.done_at or record.unfinished or is_handed_on):
        yield Event(record, WITHDRAWAL, inputs.spared_at or record.updated)
