"""Text that is safe to show, whoever chose it."""

import unicodedata
from collections.abc import Mapping

# Controls, invisible formatting (direction overrides), surrogates and line separators.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def plain(text: object, limit: int | None = None) -> str:
    """Return one line with control characters spelled out, of at most ``limit`` characters."""
    line = str(text)
    if not line.isprintable():
        line = "".join(
            ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE_CATEGORIES else char
            for char in line
        )
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def narrow(text: str) -> str:
    """Return text that Watcher's database can hold: it has no four-byte characters."""
    return "".join(char if ord(char) < 0x10000 else "?" for char in text)


def bare_id(uuid: object) -> str:
    """Return an id in the one form in which ids are compared."""
    return str(uuid).strip().lower().replace("-", "")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def tally(counts: Mapping[str, int]) -> str:
    """Return each reason with the number of servers that have it: "locked (2); protected (1)"."""
    return "; ".join(f"{reason} ({count})" for reason, count in counts.items())
