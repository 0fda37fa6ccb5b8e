"""Reads one cell as a spreadsheet writes it. Each reader raises ValueError with the advice."""

import math
import re
from collections.abc import Mapping
from datetime import datetime

from oslo_utils import strutils, units
from pytimeparse.timeparse import timeparse

from watcher_preemptible.common.times import to_seconds

_YES = frozenset({"true", "yes", "y", "t", "1", "x", "spot", "preemptible", "wahr", "vrai"})
_NO = frozenset(
    {"false", "no", "n", "f", "0", "on-demand", "on demand", "ondemand", "falsch", "faux"}
)
_NOTHING = frozenset({"-", "none", "n/a", "na", "nan", "null", "(null)"})
_LARGEST = 10**12
_DATE = re.compile(r"\d+[-/]\w+[-/]\d+|\d+\.\d\d?\.\d+|.*[a-z]{3}", re.IGNORECASE)
_WITH_UNITS = re.compile(r"\d\s*[wdhms]|:\d\d:", re.IGNORECASE)


def flag(text: str) -> bool:
    if text.lower() not in _YES | _NO:
        raise ValueError("write yes or no")
    return text.lower() in _YES


def is_word_flag(text: str) -> bool:
    return text.lower() in _YES | _NO and not text.isdigit()


def number(text: str, english: bool) -> float:
    """``english`` says that commas part the cells, which makes the point the decimal mark."""
    digits = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", text)
    if not english and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        raise ValueError("its separator may be for thousands or for decimals; write it without one")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits):
        digits = digits.replace(",", "")
    elif re.fullmatch(r"[1-9]\d{0,2}((\.\d{3}){2,}|(\.\d{3})+,\d*)", digits):
        digits = digits.replace(".", "")
    try:
        value = float(digits.replace(",", "."))
    except ValueError:
        raise ValueError("write a plain number") from None
    if not 0 <= value <= _LARGEST:
        raise ValueError("write a number from 0 to 10^12")
    return value


def amount(
    text: str,
    english: bool,
    unit_megabytes: int | None = None,
    times: Mapping[str, int] | None = None,
) -> int:
    """Read a whole number. If the column has a unit, the cell may have another: ``8G``.

    A last letter that is in ``times`` multiplies it.
    """
    if times and text[-1] in times:
        return amount(text[:-1], english, unit_megabytes) * times[text[-1]]
    if unit_megabytes and (size := re.fullmatch(r"(.*\d)\s*([KMGT])I?B?", text.upper())):
        size_bytes = strutils.string_to_bytes(f"{number(size[1], english):f}{size[2]}B")
        return math.ceil(size_bytes / (unit_megabytes * units.Mi))
    if not (value := number(text, english)).is_integer():
        raise ValueError("write a whole number")
    return int(value)


def gpus(text: str, english: bool) -> float | None:
    """Read ``2``, ``0.5`` or ``a100:2``. Return ``None`` for some that have no count: ``A100``."""
    if text.lower() in _NO | _NOTHING:
        return 0
    count = text.rpartition(":")[2]
    return number(count, english) if re.fullmatch(r"[-+\d.,]+", count) else None


def seconds(text: str, english: bool) -> float:
    """Read seconds, ``36:30``, ``1:30:15``, ``2-02:00:00``, ``2 days 02:00:00`` or ``90m``."""
    # pytimeparse would take the first two for minutes and seconds.
    if match := re.fullmatch(r"(\d{1,8}):([0-5]\d)(?::([0-5]\d))?", text):
        hours, minutes, rest = map(int, match.groups("0"))
        return hours * 3600 + minutes * 60 + rest
    if not _WITH_UNITS.search(text):
        return number(text, english)
    value = timeparse(re.sub(r"^(\d+)-", r"\1 days ", text))  # Slurm's days.
    if value is None or not 0 <= value <= _LARGEST:
        raise ValueError("write seconds, or a time such as 1:30:00, 2-02:00:00 or 2 days 02:00:00")
    return float(value)


def is_date(text: str) -> bool:
    return bool(_DATE.match(text)) and timeparse(text) is None


def date(text: str, date_format: str | None) -> float:
    try:
        return to_seconds(
            datetime.strptime(text, date_format) if date_format else text.replace("/", "-")
        )
    except (ValueError, re.error):
        if date_format:
            raise ValueError(f"it does not match --date-format {date_format}") from None
        raise ValueError(
            "write dates as 2026-01-31 08:00, or give --date-format, such as '%d/%m/%Y %H:%M'"
        ) from None
