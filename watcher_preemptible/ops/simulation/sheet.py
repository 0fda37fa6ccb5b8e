"""Finds the header and the rows of a workload in a CSV file."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.text import plain
from watcher_preemptible.ops.simulation.csv_records import records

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
    "duration": ("elapsed", "elapsedraw"),
    "end": ("end_time",),
    "vcpus": ("cpus", "ncpus", "alloccpus"),
    "ram": ("memory", "mem"),
    "gpus": ("gpu", "ngpus", "num_gpu", "num_gpus", "gpu_count"),
    "project": ("account",),
    "group": ("server_group",),
    "jobid": ("jobidraw",),
    "nnodes": ("allocnodes",),
}
# Each is one word, even where somebody has made two of it.
_SLURM_TITLES = frozenset(
    {"jobid", "jobname", "nnodes", "ncpus", "alloccpus", "alloctres", "reqmem"}
)
_MOST_ROWS_ABOVE = 10_000
_RULED_LINE = re.compile(r"[-+=:`]*")
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class SheetRow:
    line: int
    cells: dict[str, str]
    """Those that are not empty, by column, from left to right."""

    def read(self, column: str, reader: Callable[..., Any], *more: Any) -> Any:
        if not (text := self.text(column)):
            raise self.error(f"{column} is empty")
        try:
            return reader(text, *more)
        except ValueError as error:
            raise self.error(f"{column} is {plain(repr(text), 40)}: {error}") from None

    def text(self, column: str) -> str | None:
        text = self.cells.get(column)
        if text and _NOT_UTF_8.search(text):
            raise self.error(f"{plain(column, 60)} is not UTF-8; save the file as CSV in UTF-8")
        return text

    def error(self, problem: str) -> InvalidFile:
        return InvalidFile(f"line {self.line}: {problem}")


class Sheet:
    """The header may stand below a title. It also tells what parts the cells."""

    def __init__(self, data: bytes) -> None:
        faults = []
        for delimiter in ",;\t|":
            self.english = delimiter == ","
            self._records = records(data, delimiter)
            try:
                if self._find_header():
                    return
            except InvalidFile as fault:  # It may be none under the right delimiter.
                faults.append(fault)
        if faults:
            raise faults[0]
        raise InvalidFile(
            "no row names the columns arrival and duration, or arrival and end; is it CSV in UTF-8?"
        )

    def rows(self) -> Iterator[SheetRow]:
        for line, values in self._records:
            values = [value.strip() for value in values]
            cells = zip(self.columns, values, strict=False)
            row = SheetRow(line, {name: text for name, text in cells if text})
            if any(values[len(self.columns) :]):
                raise row.error("has more cells than the header")
            if not (_RULED_LINE.fullmatch("".join(values)) or self._is_header(values)):
                yield row

    def error(self, problem: str) -> InvalidFile:
        """Return the error for a problem of the header."""
        return SheetRow(self._header_line, {}).error(problem)

    def _find_header(self) -> bool:
        for line, values in islice(self._records, _MOST_ROWS_ABOVE + 1):
            self._header_line, self._titles = line, [*map(column_of, values)]
            self.columns = _with_stand_ins(self._titles)
            if "arrival" in self.columns and {"duration", "end"} & set(self.columns):
                return True
        return False

    def _is_header(self, values: list[str]) -> bool:
        """Say whether the header comes again, as in files that were joined."""
        return all(map(str.__eq__, map(column_of, values), self._titles)) and len(values) > 1


def column_of(title: str) -> str:
    name = re.sub(r"[\s-]+", "_", title.strip().lower())
    joined = name.replace("_", "")
    return joined if joined in _SLURM_TITLES else _SYNONYMS.get(name, name)


def _with_stand_ins(titles: list[str]) -> list[str]:
    columns = list(titles)
    for name, others in _STAND_INS.items():
        if found := next((each for each in (name, *others) if each in titles), None):
            columns[titles.index(found)] = name
    return columns
