"""Whether the continuous audits and the applier are at work."""

import time

from prometheus_client.core import Metric

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ops.exporter.families import gauge
from watcher_preemptible.records.activity import HOUR, applier_fault, overdue_notices
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import GOAL
from watcher_preemptible.records.history import RecentActions
from watcher_preemptible.records.status import is_fault


def continuous_audits(clients: Clients) -> list[Json]:
    with reading("Watcher"):
        audits = clients.watcher.standing_audits(goal=GOAL)
    return [audit for audit in audits if audit["audit_type"] == "CONTINUOUS"]


def is_running(audit: Json) -> bool:
    return audit["state"] in ("PENDING", "ONGOING")


def audit_metrics(clients: Clients) -> list[Metric]:
    audits = continuous_audits(clients)
    running = [audit for audit in audits if is_running(audit)]
    pause = ApiRecords(clients).pause()
    reasons = {(each.by, each.text): each.since for each in pause.reasons} if pause else {}
    return [
        gauge("paused", "1 while all preemption is paused.", (), [[bool(pause)]]),
        gauge(
            "pause_timestamp_seconds",
            "When each person who has paused did so.",
            ("by", "reason"),
            [(by, text, since) for (by, text), since in reasons.items()],
        ),
        gauge(
            "audit_running",
            "1 while the continuous audit runs, 0 once it is suspended or has ended.",
            ("audit", "strategy"),
            [(each["name"], each["strategy_name"] or "", is_running(each)) for each in audits],
        ),
        gauge(
            "audit_fault",
            "1 while the audit cannot decide or act. Its status message says why.",
            ("audit",),
            [(a["name"], is_fault(a.get("status_message"))) for a in running],
        ),
        gauge(
            "audit_last_cycle_timestamp_seconds",
            "When the audit last completed a cycle, or else when it was created.",
            ("audit",),
            [(each["name"], _last_cycle(clients, each)) for each in running],
        ),
    ]


def _last_cycle(clients: Clients, audit: Json) -> float:
    """Every cycle ends by saving a plan. One is read, however many there are."""
    plans = clients.watcher.each(
        "action_plans", 1, audit_uuid=audit["uuid"], sort_key="id", sort_dir="desc"
    )
    with reading("Watcher"):
        return to_seconds(next(plans, audit)["created_at"])


def applier_metrics(recent: RecentActions) -> list[Metric]:
    """These raise alarms, so they come from Watcher itself, and do not wait for the ledger."""
    records = recent.read(now := time.time())
    return [
        gauge(
            "applier_fault",
            "1 if the applier could not check its latest plan, within the last hour.",
            (),
            [[bool(applier_fault(each for each in records if each.updated >= now - HOUR))]],
        ),
        gauge(
            "overdue_notices",
            "Notices that ran out over a minute ago, and whose server was neither preempted nor "
            "spared.",
            (),
            [[len(overdue_notices(records, now))]],
        ),
    ]
