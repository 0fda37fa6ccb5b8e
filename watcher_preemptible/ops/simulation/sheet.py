"""Finds the header and the rows of a workload in the text of a CSV file."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.text import plain

_SYNONYMS = {
    "size": "flavor",
    "vcpu": "vcpus",
    "ram_mb": "ram",
    "memory_mb": "ram",
    "disk_gb": "disk",
    "preemptible": "spot",
    "preemptable": "spot",
    "project_id": "project",
}
# Titles that can mean something else, so they count only if the column itself is missing.
_STAND_INS = {
    "arrival": ("start", "start_time"),
    "duration": ("elapsed",),
    "end": ("end_time",),
    "vcpus": ("cpus", "ncpus"),
    "ram": ("memory", "mem", "reqmem"),
}
_TOTALS = frozenset({"total", "totals", "grand_total", "sum"})
_RULED_LINE = re.compile(r"[-+=:]*")


@dataclass(frozen=True)
class SheetRow:
    line: int
    cells: dict[str, str]
    """Those that are not empty, by column."""

    def read(self, column: str, reader: Callable[..., Any], *more: Any) -> Any:
        if not (text := self.cells.get(column)):
            raise self.error(f"{column} is empty")
        try:
            return reader(text, *more)
        except ValueError as error:
            raise self.error(f"{column} is {plain(repr(text), 40)}: {error}") from None

    def error(self, problem: str) -> InvalidFile:
        return InvalidFile(f"line {self.line}: {problem}")


class Sheet:
    """The header may stand below a title. It also tells what parts the cells."""

    def __init__(self, text: str) -> None:
        for delimiter in ",;\t|":
            self.english = delimiter == ","
            self._reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for values in self._reader:
                self._titles = [*map(_column, values)]
                self.columns = _with_stand_ins(self._titles)
                if "arrival" in self.columns and {"duration", "end"} & set(self.columns):
                    return
        raise InvalidFile(
            "no row names the columns arrival and duration, or arrival and end; is it CSV in UTF-8?"
        )

    def rows(self) -> Iterator[SheetRow]:
        for values in self._reader:
            values = [value.strip() for value in values]
            if any(values[len(self.columns) :]):
                raise self.error("has more cells than the header")
            if self._is_data(values):
                cells = zip(self.columns, values, strict=False)
                yield SheetRow(self._reader.line_num, {name: text for name, text in cells if text})

    def error(self, problem: str) -> InvalidFile:
        return SheetRow(self._reader.line_num, {}).error(problem)

    def _is_data(self, values: list[str]) -> bool:
        if _RULED_LINE.fullmatch("".join(values)):
            return False
        titles = [*map(_column, values)]
        return titles != self._titles and next(filter(None, titles)) not in _TOTALS


def _column(title: str) -> str:
    name = re.sub(r"[\s-]+", "_", title.strip().lower())
    return _SYNONYMS.get(name, name)


def _with_stand_ins(titles: list[str]) -> list[str]:
    columns = list(titles)
    for name, others in _STAND_INS.items():
        if found := next((each for each in (name, *others) if each in titles), None):
            columns[titles.index(found)] = name
    return columns
