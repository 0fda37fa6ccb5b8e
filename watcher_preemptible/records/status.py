"""An audit's status message. One that needs no attention has none."""

from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.records.pause import PAUSED, Pause

# Watcher gives a continuous audit no other place to say that it cannot work. Stored audits have
# these words, so they cannot change.
NOTHING_PREEMPTED = "Nothing preempted:"
NOTHING_RESUMED = "Nothing resumed:"


def of_decision(decision: Decision) -> str | None:
    return decision.summary() if decision.shortfalls or decision.warnings else None


def of_pause(pause: Pause) -> str:
    return f"No room can be made while {PAUSED}, {pause}"


def of_fault(why: str, resuming: bool = False) -> str:
    return f"{NOTHING_RESUMED if resuming else NOTHING_PREEMPTED} {why}"


def is_fault(message: str | None) -> bool:
    return (message or "").startswith((NOTHING_PREEMPTED, NOTHING_RESUMED))
