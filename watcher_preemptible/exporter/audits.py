"""Whether the continuous audits are at work."""

from itertools import takewhile

from prometheus_client.core import Metric

from watcher_preemptible.clients import Clients, Json, reading
from watcher_preemptible.engine.times import to_seconds
from watcher_preemptible.exporter.families import gauge
from watcher_preemptible.records.model import GOAL

_FAULTS = ("Nothing preempted:", "Nothing resumed:")


def continuous_audits(clients: Clients) -> list[Json]:
    # The API cannot filter by type. Sorted by it, they come before the many one-shot audits.
    audits = clients.watcher.each("audits", 20, goal=GOAL, sort_key="audit_type")
    with reading("Watcher"):
        return list(takewhile(lambda audit: audit["audit_type"] == "CONTINUOUS", audits))


def is_running(audit: Json) -> bool:
    return audit["state"] in ("PENDING", "ONGOING")


def audit_metrics(clients: Clients) -> list[Metric]:
    audits = continuous_audits(clients)
    running = [audit for audit in audits if is_running(audit)]
    return [
        gauge(
            "audit_running",
            "1 while the continuous audit runs, 0 once it is suspended or has ended.",
            ("audit", "strategy"),
            [(each["name"], each["strategy_name"] or "", is_running(each)) for each in audits],
        ),
        gauge(
            "audit_fault",
            "1 while the audit cannot decide. Its status message says why.",
            ("audit",),
            [(a["name"], (a.get("status_message") or "").startswith(_FAULTS)) for a in running],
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
