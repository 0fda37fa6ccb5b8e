"""The queue of servers that wait for room, from the audits that were made for them."""

import contextlib
from dataclasses import dataclass

from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.records.model import ActionRecord, Records

LONGEST_WAIT = 3600
"""Seconds after which a request leaves the queue, whatever its expiry."""


@dataclass(frozen=True)
class QueuedRequest:
    parameters: Parameters
    actions: list[ActionRecord]
    """The preemptions that were planned for it."""


def queued_requests(records: Records, now: float) -> list[QueuedRequest]:
    """Return the requests that have not expired, oldest first. Some may have been served.

    A request that has asked again keeps its place, with its latest parameters. The scheduler
    ends one by letting its latest audit expire.
    """
    latest: dict[frozenset[str], Parameters] = {}
    key_of_audit: dict[str, frozenset[str]] = {}
    first = now
    for audit in records.audits_since(now - LONGEST_WAIT):
        if "request_servers" not in audit.parameters or audit.state in ("FAILED", "CANCELLED"):
            continue
        with contextlib.suppress(InvalidParameters):
            parameters = Parameters.parse(audit.parameters)
            key = frozenset(parameters.request_servers)
            if now < (parameters.request_expires_at or now + 1):
                key_of_audit[audit.id] = key
                latest[key] = parameters
                first = min(first, audit.created)
            else:
                latest.pop(key, None)
                key_of_audit = {id_: each for id_, each in key_of_audit.items() if each != key}
    actions = records.actions_since(first, "created_at") if latest else []
    return [
        QueuedRequest(
            parameters,
            [
                a
                for a in actions
                if a.action and key_of_audit.get(a.inputs.get("audit_id", "")) == key
            ],
        )
        for key, parameters in latest.items()
    ]
