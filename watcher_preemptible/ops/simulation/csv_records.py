"""Splits the bytes of a CSV file into records, and finds a quote that swallows rows."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain

from watcher_preemptible.common.errors import InvalidFile

_OPEN_QUOTE = 'a quote is not closed. Write a " inside a cell as "", and put that cell in quotes'


def records(data: bytes, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each record, with the line on which it starts.

    A byte that is not UTF-8 becomes a surrogate, so that it is a mistake only where it is read.
    """
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="surrogateescape")
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        # With one more line, even the last row's open quote has something to swallow.
        for line in chain(text, "\n"):
            lines.append(line)
            yield line

    number = 1
    try:
        for cells in _reader(remembered(), delimiter):
            if len(lines) > 1 and _swallows_rows(lines, len(cells), delimiter):
                raise InvalidFile(f"line {number}: {_OPEN_QUOTE}")
            yield number, cells
            number += len(lines)
            lines.clear()
    except csv.Error as error:
        raise InvalidFile(f"line {number}: {_OPEN_QUOTE if len(lines) > 1 else error}") from None


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _swallows_rows(lines: list[str], width: int, delimiter: str) -> bool:
    """Say whether a record of several lines is more than a cell with line breaks."""
    try:
        next(_reader(lines, delimiter, strict=True))
    except csv.Error:
        return True
    # Two stray quotes pair up as valid CSV, but then each line has the cells of a whole row.
    return width > 2 and all(line.count(delimiter) >= width - 1 for line in lines if line.strip())
