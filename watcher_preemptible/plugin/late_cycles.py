"""Keeps Watcher from dropping the cycles of our audits that have had to wait for a thread.

It runs ten cycles at a time, and drops one that cannot begin within a second. Audits that were
made together are due together, so the same ones would be dropped each time, and never run.
"""

import contextlib

from watcher.decision_engine.audit.continuous import ContinuousAuditHandler

from watcher_preemptible.records.audits import GOAL


def allow_late_cycles() -> None:
    """Have this engine run each cycle of our continuous audits, however late."""
    # The handler is a singleton. All at once, since a cycle that is dropped cannot see to its own.
    for job in ContinuousAuditHandler().scheduler.get_jobs():
        if job.name == "execute_audit" and job.misfire_grace_time and job.args[0].goal.name == GOAL:
            with contextlib.suppress(KeyError):  # Race: its audit has just ended.
                job.modify(misfire_grace_time=None)
