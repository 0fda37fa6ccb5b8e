"""The rank by which an owner says which of their servers they would rather lose."""

import re
from collections.abc import Mapping

RANK_KEY = "lifecycle:preempt_rank"

# Narrower than what ``float`` reads, which includes "nan", "inf" and "1_0".
_NUMBER = re.compile(r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)\s*")


def rank_in(metadata: Mapping[str, str]) -> float | None:
    """Return a server's rank: 0 if it has none, and ``None`` if its value is no number."""
    text = metadata.get(RANK_KEY)
    if text is None:
        return 0
    return float(text) if _NUMBER.fullmatch(text) else None
