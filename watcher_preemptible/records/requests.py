"""The queue of servers that wait for room, from the audits that were made for them."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import OVERLAP_SECONDS
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.model import ActionRecord, Records

LONGEST_WAIT = 3600
"""Seconds after which a request leaves the queue, whatever its expiry."""


@dataclass(frozen=True)
class QueuedRequest:
    parameters: Parameters
    actions: list[ActionRecord]
    """The preemptions and moves that were planned for it."""


class RequestQueue:
    """Keep one: a request that has expired stays so, and its audits are not read again."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._oldest = 0.0

    def read(self, now: float) -> list[QueuedRequest]:
        """Return the requests that have not expired, oldest first. Some may have been served.

        A request that has asked again keeps its place, with its latest parameters. The scheduler
        ends one by letting its latest audit expire.
        """
        live: dict[frozenset[str], list[tuple[AuditRecord, Parameters]]] = {}
        for audit in self._records.audits_since(max(now - LONGEST_WAIT, self._oldest)):
            if (
                "request_servers" not in audit.parameters
                or audit.state == "FAILED"
                or audit.called_off
            ):
                continue
            with contextlib.suppress(InvalidParameters):
                parameters = audit.preemption()
                key = frozenset(parameters.request_servers)
                if now < (parameters.request_expires_at or now + 1):
                    live.setdefault(key, []).append((audit, parameters))
                else:
                    live.pop(key, None)
        first = min((asked[0][0].created for asked in live.values()), default=now)
        self._oldest = min(first, now - OVERLAP_SECONDS)
        planned: dict[str | None, list[ActionRecord]] = defaultdict(list)
        for action in self._records.actions_since(first, "created_at") if live else ():
            planned[action.inputs.audit_id] += [action] if action.displaces else []
        return [
            QueuedRequest(asked[-1][1], [each for audit, _ in asked for each in planned[audit.id]])
            for asked in live.values()
        ]
