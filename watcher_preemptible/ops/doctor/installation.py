"""What the checks look at, each part read once, and what they report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cachetools import cached

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.text import counted
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import DELETE
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import FILE_PREFIX, GOAL, PREEMPTION_STRATEGY
from watcher_preemptible.records.schedulers import SchedulerRecord, running_schedulers
from watcher_preemptible.tenants.ledger_client import reader_for_reports

_NAMED = 3


@dataclass(frozen=True)
class Fault:
    problem: str
    fix: str
    is_warning: bool = False
    """It may be what the operator wants."""


class NotApplicable(Exception):
    """A check has nothing to look at here, which is no fault."""


class Installation:
    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self.records = ApiRecords(clients)
        self._read = cached({}, key=lambda *asked: repr(asked))(lambda *a: self.reader.report(*a))

    @cached_property
    def reader(self) -> LiveReader:
        return reader_for_reports(self.clients, say=lambda _line: None)  # A check says it.

    @cached_property
    def nova_services(self) -> list[Json]:
        """Nova loads them all, whichever are asked for."""
        return self.clients.nova.listing("/os-services", "services")

    @cached_property
    def policy(self) -> Policy:
        return self.reader.policy()

    @cached_property
    def schedulers(self) -> list[SchedulerRecord]:
        """Ours that are running, the one that last said so first."""
        return running_schedulers(self.clients.watcher, time.time())

    def cloud(self, scope: Sequence[Any] | None = None, mode: str = DELETE) -> Cloud:
        return self._read(Scope.parse(scope), mode)

    def in_watcher(self, kind: str) -> list[Json]:
        with reading("Watcher"):
            return list(self.clients.watcher.each(kind, 1000))

    @cached_property
    def audits(self) -> list[Json]:
        """Our continuous audits. Watcher forgets their goal if it starts without the plugin."""
        with reading("Watcher"):
            standing = self.clients.watcher.standing_audits()
        return [
            audit
            for audit in standing
            if audit["audit_type"] == "CONTINUOUS"
            and (audit.get("goal_name") == GOAL or audit["name"].startswith(FILE_PREFIX))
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
