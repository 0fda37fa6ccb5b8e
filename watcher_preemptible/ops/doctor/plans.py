"""Plans that the applier cannot check, or that have not ended and hold one of its workers."""

import math
import time
from collections.abc import Iterator

from watcher_preemptible.clients.calls import reading
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.cloud import DEFAULT_SHELVE_TIMEOUT
from watcher_preemptible.model.flavor import MAX_NOTICE_SECONDS
from watcher_preemptible.ops.doctor.installation import Fault, Installation
from watcher_preemptible.records.activity import HOUR, applier_fault
from watcher_preemptible.records.plans import open_plans

_PATIENCE_AND_FIX = {
    "PENDING": (
        900,
        "Cancel it. If others follow, start watcher-applier or raise [watcher_applier] workers.",
    ),
    "ONGOING": (
        MAX_NOTICE_SECONDS + DEFAULT_SHELVE_TIMEOUT,
        "Restart the watcher-applier that has it, which cancels it.",
    ),
}


def skipped(installation: Installation) -> Iterator[Fault]:
    if why := applier_fault(installation.records.actions_since(time.time() - HOUR)):
        yield Fault(why, "Remove that cause where watcher-applier runs. Its next plan clears this.")


def stuck(installation: Installation) -> Iterator[Fault]:
    with reading("Watcher"):
        plans = list(open_plans(installation.clients.watcher, math.inf))
    for plan in (each for each in plans if each["state"] in _PATIENCE_AND_FIX):
        patience, fix = _PATIENCE_AND_FIX[plan["state"]]
        since = plan["updated_at"] or plan["created_at"]
        if to_seconds(since) < time.time() - patience:
            yield Fault(f"plan {plan['uuid']} has been {plan['state']} since {since}", fix)
