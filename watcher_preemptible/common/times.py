"""Times are seconds since the epoch inside, and ISO 8601 in UTC outside."""

from datetime import datetime, timezone

OVERLAP_SECONDS = 60
"""How far a read of changes reaches back: clocks differ, and a row is saved after its stamp."""


def to_seconds(moment: str | datetime) -> float:
    """Read a time. One without a zone is in UTC, as Nova's and Watcher's are."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment.replace("Z", "+00:00"))
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.utc)
    return moment.timestamp()


def to_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat().replace("+00:00", "Z")
