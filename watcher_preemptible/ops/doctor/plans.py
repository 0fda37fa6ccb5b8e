"""Plans that the applier cannot check, or that have not ended and hold one of its workers."""

import math
import time
from collections.abc import Iterator

from watcher_preemptible.clients.calls import reading
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.model.cloud import DEFAULT_SHELVE_TIMEOUT
from watcher_preemptible.model.flavor import MAX_NOTICE_SECONDS
from watcher_preemptible.ops.doctor.installation import Fault, Installation
from watcher_preemptible.records.activity import HOUR, applier_fault, overdue_notices
from watcher_preemptible.records.plans import open_plans

_LONGEST_PLAN = MAX_NOTICE_SECONDS + DEFAULT_SHELVE_TIMEOUT
_PATIENCE_AND_FIX = {
    "PENDING": (
        900,
        "Cancel it. If more plans get stuck, start watcher-applier or raise [watcher_applier] "
        "workers.",
    ),
    "ONGOING": (
        _LONGEST_PLAN,
        "Restart the watcher-applier that runs the plan. The restart cancels it.",
    ),
}


def skipped(installation: Installation) -> Iterator[Fault]:
    records = installation.records.actions_since(time.time() - HOUR)
    if why := applier_fault(records):
        yield Fault(why, "Remove that cause where watcher-applier runs. Its next plan clears this.")
    started = (each.inputs for each in records if each.inputs.applier_workers)
    latest = max(started, key=lambda inputs: inputs.started_at or 0, default=None)
    if latest and latest.applier_workers == 1:
        yield Fault(
            "watcher-applier runs one plan at a time, so any notice holds up every boot",
            "Raise [watcher_applier] workers in watcher.conf to the number of boots that may wait.",
            is_warning=True,
        )


def stuck(installation: Installation) -> Iterator[Fault]:
    now = time.time()
    for record in overdue_notices(installation.records.actions_since(now - _LONGEST_PLAN), now):
        yield Fault(
            f"the notice of server {record.server_id} is overdue: it ran out at "
            f"{to_text(record.inputs.preempt_at or 0)}, and plan {record.plan_id} has not gone on",
            "Restart the watcher-applier that runs the plan. A pool's next cycle withdraws the "
            "notice.",
        )
    with reading("Watcher"):
        plans = list(open_plans(installation.clients.watcher, math.inf))
    for plan in (each for each in plans if each["state"] in _PATIENCE_AND_FIX):
        patience, fix = _PATIENCE_AND_FIX[plan["state"]]
        since = plan["updated_at"] or plan["created_at"]
        if to_seconds(since) < time.time() - patience:
            yield Fault(f"plan {plan['uuid']} has been {plan['state']} since {since}", fix)
