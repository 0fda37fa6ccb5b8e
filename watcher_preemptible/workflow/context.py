"""The world that the protocol is handed."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from cachetools import TTLCache

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.history import RecentActions
from watcher_preemptible.records.model import ActionRecord, Records

NOTICE = "preemptible.notice"
WITHDRAWN = "preemptible.notice_withdrawn"
PREEMPTED = "preemptible.preempted"
MOVED = "preemptible.moved"
RESUMED = "preemptible.resumed"

# How long a plan's actions share one verification.
SHARED_SECONDS = 10
# Nova refuses to change a server that is busy or shelved, so cleaning up is tried for this long.
CLEANUP_SECONDS = 24 * 3600


class RecordStore(Records, Protocol):
    def audit(self, audit_id: str) -> AuditRecord:
        """Return an audit as it is now, archived or not."""

    def action(self, action_id: str) -> ActionRecord: ...

    def running_actions(self) -> list[ActionRecord]:
        """Return the actions of every running plan."""

    def is_running(self, plan_id: str) -> bool: ...

    def note(self, action_id: str, **notes: Any) -> None:
        """Change fields of an action's inputs."""

    def set_audit_message(self, audit_id: str, message: str | None) -> None: ...

    def lock(self, plan_id: str) -> AbstractContextManager[object]:
        """Keep the plan's other actions out. They all run in one process."""


@dataclass
class Context:
    """There is one in each process."""

    reader: LiveReader
    clients: Clients
    store: RecordStore
    clock: Clock
    notify: Callable[[str, ActionRecord], None]
    applier_workers: int | None = None
    """How many plans Watcher lets one applier run at once."""

    def __post_init__(self) -> None:
        self.recent = RecentActions(self.store, CLEANUP_SECONDS)
        self.verified = TTLCache[str, bool](1024, SHARED_SECONDS, self.clock.monotonic)
        self.verified_lock = threading.Lock()

    def spare(self, record: ActionRecord, why: str, **notes: Any) -> ActionRecord:
        return self.note(record, spared=why, spared_at=self.clock.now(), **notes)

    def note(self, record: ActionRecord, **notes: Any) -> ActionRecord:
        """Store notes, and return the record with them. One written by hand has no id."""
        if record.id:
            self.store.note(record.id, **notes)
        return replace(record, inputs=replace(record.inputs, **notes))
