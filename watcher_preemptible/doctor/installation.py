"""What the checks look at, each part read once, and what they report."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from watcher_preemptible.audit_file.owned import PREFIX
from watcher_preemptible.clients import Clients, Json, reading
from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.text import counted
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.model import GOAL, PREEMPTION_STRATEGY

_NAMED = 3


@dataclass(frozen=True)
class Fault:
    problem: str
    fix: str


class NotApplicable(Exception):
    """A check has nothing to look at here, which is no fault."""


class Installation:
    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._reader = LiveReader(clients, ApiRecords(clients))
        self._clouds: dict[str, Cloud] = {}

    def cloud(self, scope: Sequence[Any] | None = None) -> Cloud:
        key = json.dumps(scope or [])
        if key not in self._clouds:
            self._clouds[key] = self._reader.read(Scope.parse(scope))
        return self._clouds[key]

    def in_watcher(self, kind: str) -> list[Json]:
        with reading("Watcher"):
            return list(self.clients.watcher.each(kind, 1000))

    @cached_property
    def audits(self) -> list[Json]:
        """Our continuous audits. Watcher forgets their goal if it starts without the plugin."""
        return [
            audit
            for audit in self.in_watcher("audits")
            if audit["audit_type"] == "CONTINUOUS"
            and (audit.get("goal_name") == GOAL or audit["name"].startswith(PREFIX))
        ]

    @property
    def preempting_audits(self) -> list[Json]:
        return [
            audit
            for audit in self.audits
            if audit["state"] in ("PENDING", "ONGOING")
            and audit["strategy_name"] == PREEMPTION_STRATEGY
        ]


def listing(noun: str, names: Sequence[str]) -> str:
    """Return, say, ``5 servers (a, b, c, ...)``."""
    shown = [*sorted(names)[:_NAMED], *(["..."] if len(names) > _NAMED else [])]
    return f"{counted(len(names), noun)} ({', '.join(shown)})"
