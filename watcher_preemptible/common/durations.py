"""Durations as people write them."""

import re

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def to_duration(text: str) -> float | None:
    """Return the seconds of ``90s``, ``10m``, ``1.5h``, ``2d`` or ``1w``, and else ``None``."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw])", text.strip())
    return round(float(found[1]) * _UNIT_SECONDS[found[2]], 6) if found else None
