"""The queue of servers that wait for room, from the audits that were made for them."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import OVERLAP_SECONDS
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.records.model import ActionRecord, Records

LONGEST_WAIT = 3600
"""Seconds after which a request leaves the queue, whatever its expiry."""


@dataclass(frozen=True)
class QueuedRequest:
    parameters: Parameters
    actions: list[ActionRecord]
    """The preemptions and moves that were planned for it."""
    boot_plan: BootPlan | None = None


class RequestQueue:
    """Keep one: a request that has expired stays so, and its audits are not read again."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._oldest = 0.0

    def read(self, now: float) -> list[QueuedRequest]:
        """Return the requests that have not expired, oldest first. Some may have been served."""
        live = self._live(now)
        planned: dict[str | None, list[ActionRecord]] = defaultdict(list)
        if first := min((audit.created for audit in live), default=0):
            for action in self._records.actions_since(first, "created_at"):
                planned[action.inputs.audit_id] += [action] if action.displaces else []
        return [QueuedRequest(each.preemption(), planned[each.id], each.boot_plan) for each in live]

    def boot_plans(self, now: float) -> dict[str, BootPlan]:
        """Return the plans of the boots that wait, by the ids of their audits."""
        return {audit.id: audit.boot_plan for audit in self._live(now) if audit.boot_plan}

    def _live(self, now: float) -> list[AuditRecord]:
        """Return each request's latest audit, unless that has expired."""
        latest: dict[str, AuditRecord] = {}
        for audit in self._records.audits_since(max(now - LONGEST_WAIT, self._oldest)):
            if not (key := str(audit.parameters.get("request_servers", ""))) or audit.has_lapsed(
                now
            ):
                continue
            with contextlib.suppress(InvalidParameters):
                # A boot's lease ends with its wait, and checking its parameters takes a while.
                expiry = None if audit.boot_plan else audit.preemption().request_expires_at
                if expiry and now >= expiry:
                    latest.pop(key, None)
                elif audit.state != "FAILED" and not audit.called_off:
                    latest[key] = audit
        first = min((audit.created for audit in latest.values()), default=now)
        self._oldest = min(first, now - OVERLAP_SECONDS)
        return list(latest.values())
