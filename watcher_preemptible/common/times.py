"""Times are seconds since the epoch inside, and ISO 8601 in UTC outside."""

import re
from datetime import datetime, timezone

OVERLAP_SECONDS = 60
"""How far a read of changes reaches back: clocks differ, and a row is saved after its stamp."""
_DAY_SECONDS = 86400


def to_seconds(moment: str | datetime) -> float:
    """Read a time. One without a zone is in UTC, as Nova's and Watcher's are."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment.replace("Z", "+00:00"))
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.utc)
    return moment.timestamp()


def to_end(text: str) -> float:
    """Read the end of a period, and return the first moment after it. A date includes its day."""
    # Python also reads 20260131 and 2026-W05-6 as dates.
    is_date = re.fullmatch(r"\d{4}-?(\d\d-?\d\d|W\d\d-?\d)", text)
    return to_seconds(text) + (_DAY_SECONDS if is_date else 0)


def to_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat().replace("+00:00", "Z")
