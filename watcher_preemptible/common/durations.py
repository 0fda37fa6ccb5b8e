"""Numbers, percentages and durations as people write them."""

import re

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# Longer ones are beyond every limit of ours, and Python refuses to read the longest.
_LONGEST_NUMBER = 100


def to_number(text: str) -> int | float | None:
    """Return the number that YAML 1.2 reads in ``text``, and else ``None``.

    Leading zeros are decimal, and underscores may group the digits.
    """
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", text.strip())
    if len(digits) > _LONGEST_NUMBER:
        return None
    if re.fullmatch(r"[-+]?[0-9]+", digits):
        return int(digits)
    if re.fullmatch(r"[-+]?0(x[0-9a-fA-F]+|o[0-7]+|b[01]+)", digits):
        return int(digits, 0)
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", digits):
        return float(digits)
    if re.fullmatch(r"(?i)[-+]?\.(inf|nan)", digits):
        return float(digits.replace(".", ""))
    return None


def to_percentage(text: str) -> int | float | None:
    """Return 20 for ``20``, ``20%`` or ``20 %``, and else ``None``."""
    return to_number(text.strip().removesuffix("%"))


def to_duration(text: str) -> float | None:
    """Return the seconds of ``90s``, ``10m``, ``1.5h``, ``2d`` or ``1w``, and else ``None``."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw])", text.strip())
    return round(float(found[1]) * _UNIT_SECONDS[found[2]], 6) if found else None
