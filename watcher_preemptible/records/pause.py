"""The pause: one audit template with a fixed name, whose description says who and why."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keystoneauth1 import exceptions

from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.text import narrow, plain
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.records.audits import GOAL, PREEMPTION_STRATEGY

MARKER = "preemptible-pause"
PAUSED = "preemption is paused"
LONGEST_REASON = 200
_LONGEST_NAME = 50
_PATH = f"/audit_templates/{MARKER}"


@dataclass(frozen=True)
class Pause:
    by: str
    since: float
    reason: str

    @classmethod
    def parse(cls, row: Mapping[str, Any]) -> "Pause":
        """A marker that was made by hand pauses too, whatever it says."""
        by, _, reason = (row["description"] or "").rpartition("\n")
        return cls(by or "someone", to_seconds(row["created_at"]), reason)

    def __str__(self) -> str:
        reason = f": {self.reason}" if self.reason else ""
        return plain(f"by {self.by} since {to_text(int(self.since))}{reason}")


def read_marker(watcher: WatcherApi) -> Pause | None:
    """These calls raise keystoneauth's errors."""
    with contextlib.suppress(exceptions.NotFound):
        return Pause.parse(watcher.call("GET", _PATH))
    return None


def set_marker(watcher: WatcherApi, by: str, reason: str) -> tuple[Pause | None, bool]:
    """Return the pause, and whether it is new. An earlier one stays as it is."""
    description = narrow(f"{plain(by, _LONGEST_NAME)}\n{plain(reason, LONGEST_REASON)}")
    body = {"name": MARKER, "description": description, "goal": GOAL}
    try:
        created = watcher.call("POST", "/audit_templates", body | {"strategy": PREEMPTION_STRATEGY})
    except exceptions.Conflict:
        return read_marker(watcher), False
    return Pause.parse(created), True


def remove_marker(watcher: WatcherApi) -> Pause | None:
    """Return the pause that has ended, if there was one."""
    if pause := read_marker(watcher):
        with contextlib.suppress(exceptions.NotFound):
            watcher.call("DELETE", _PATH)
    return pause
