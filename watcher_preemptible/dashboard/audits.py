"""Finds the audits and plans that matter now, without reading Watcher's whole history.

The API cannot filter by state, and a continuous audit adds a plan in every cycle. So audits are
sorted to bring the few wanted ones first, and only their latest plans are read.
"""

import time
from collections.abc import Callable
from itertools import takewhile

from watcher_preemptible.clients import Clients, Json, reading
from watcher_preemptible.engine.times import to_seconds
from watcher_preemptible.records.model import PREEMPTION_STRATEGY

# Watcher supersedes a plan after a day, unless it is told otherwise.
_LONGEST_WAIT = 7 * 24 * 3600
_PLANS_OF_AN_AUDIT = 10


def standing_audits(clients: Clients) -> list[Json]:
    """Return the continuous and event-driven audits that are in force."""
    audits = _first(clients, "audit_type", lambda audit: audit["audit_type"] != "ONESHOT")
    return [audit for audit in audits if _is_standing(audit)]


def waiting_plans(clients: Clients) -> list[tuple[Json, Json]]:
    """Return each plan that awaits approval, with its audit, newest first."""
    since = time.time() - _LONGEST_WAIT
    found = [
        (plan, audit)
        for audit in _first(clients, "auto_trigger", lambda audit: not audit["auto_trigger"])
        if _is_standing(audit) or to_seconds(audit["updated_at"] or audit["created_at"]) > since
        for plan in _latest_plans(clients, audit)
        if plan["state"] == "RECOMMENDED"
    ]
    return sorted(found, key=lambda pair: pair[0]["created_at"], reverse=True)


def _is_standing(audit: Json) -> bool:
    in_force = audit["state"] in ("PENDING", "ONGOING")
    return audit["audit_type"] == "EVENT" or (audit["audit_type"] == "CONTINUOUS" and in_force)


def _first(clients: Clients, sort_key: str, wanted: Callable[[Json], bool]) -> list[Json]:
    with reading("Watcher"):
        audits = clients.watcher.each("audits", strategy=PREEMPTION_STRATEGY, sort_key=sort_key)
        return list(takewhile(wanted, audits))


def _latest_plans(clients: Clients, audit: Json) -> list[Json]:
    query = {"audit_uuid": audit["uuid"], "sort_key": "id", "sort_dir": "desc"}
    with reading("Watcher"):
        page = clients.watcher.call(
            "GET", "/action_plans/detail", limit=_PLANS_OF_AN_AUDIT, **query
        )
    return page["action_plans"]
