"""Times are seconds since the epoch inside, and ISO 8601 in UTC outside."""

from datetime import datetime, timezone


def to_seconds(moment: str | datetime) -> float:
    """Read a time. One without a zone is in UTC, as Nova's and Watcher's are."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment.replace("Z", "+00:00"))
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.utc)
    return moment.timestamp()


def to_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat().replace("+00:00", "Z")
