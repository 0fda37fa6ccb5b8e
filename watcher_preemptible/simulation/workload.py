"""Reads a workload: a CSV file with a row for each server."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from watcher_preemptible.engine import validation
from watcher_preemptible.engine.demand import Demand
from watcher_preemptible.engine.errors import InvalidFile, InvalidParameters
from watcher_preemptible.engine.flavor import FLAG, Flavor
from watcher_preemptible.engine.parameters import find_flavor
from watcher_preemptible.engine.text import plain
from watcher_preemptible.simulation import cells

_SIZES = ("vcpus", "ram", "disk")
_RESOURCE = "resources:"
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
_COLUMNS = frozenset({"arrival", "duration", "spot", "flavor", "project", *_SIZES})
_TOTALS = frozenset({"total", "totals", "grand_total", "sum"})
# A spreadsheet counts dates in days. These are the years 2000 to 2050.
_DAY_NUMBERS = range(36_526, 54_789)


@dataclass(frozen=True, slots=True)
class Job:
    arrival: float
    duration: float
    flavor: Flavor
    project: str | None = None


def read_workload(
    path: str, flavors: Mapping[str, Flavor], date_format: str | None = None
) -> list[Job]:
    """Return the jobs in order of arrival, which counts from the first. Raises InvalidFile."""
    try:
        # Only the known columns are read, so a name in another encoding does no harm.
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        jobs = sorted(_Sheet(text, flavors, date_format).jobs(), key=lambda job: job.arrival)
        if not jobs:
            raise InvalidFile("has no rows below the header")
        if all(int(job.arrival) in _DAY_NUMBERS for job in jobs):
            raise InvalidFile(
                "the arrivals look like day numbers; format them as dates, or count seconds from 0"
            )
    except OSError as error:
        raise InvalidFile(f"{plain(path)}: {error.strerror}") from None
    except (InvalidFile, csv.Error) as error:
        raise InvalidFile(f"{plain(path)}: {error}") from None
    return [replace(job, arrival=job.arrival - jobs[0].arrival) for job in jobs]


class _Sheet:
    def __init__(self, text: str, flavors: Mapping[str, Flavor], date_format: str | None) -> None:
        self._listed, self._date_format = flavors, date_format
        self._flavors: dict[tuple[Any, ...], Flavor] = {}
        self._dated: bool | None = True if date_format else None
        self._row: dict[str, str] = {}
        self._find_header(text)
        known = [name for name in self._header if name in _COLUMNS or name.startswith(_RESOURCE)]
        self._sizes = [name for name in known if name in _SIZES or name.startswith(_RESOURCE)]
        if repeated := [name for name in known if known.count(name) > 1]:
            raise self._error(f"the column {plain(repeated[0], 60)} is repeated")
        if "flavor" not in known and not {"spot", "vcpus", "ram"} <= set(known):
            raise self._error("add the column flavor, or all of spot, vcpus and ram")

    def jobs(self) -> Iterator[Job]:
        for values in self._reader:
            values = [value.strip() for value in values]
            if any(values[len(self._header) :]):
                raise self._error("has more cells than the header")
            if self._is_data(values):
                self._row = dict(zip(self._header, values, strict=False))
                arrival = self._cell("arrival", self._arrival)
                duration = self._cell("duration", cells.seconds, self._english)
                yield Job(arrival, duration, self._flavor(), self._row.get("project") or None)

    def _is_data(self, values: list[str]) -> bool:
        titles = [*map(_column, values)]
        return any(titles) and titles != self._header and next(filter(None, titles)) not in _TOTALS

    def _find_header(self, text: str) -> None:
        """The header may stand below a title. It also tells what parts the cells."""
        for delimiter in ",;\t|":
            self._english = delimiter == ","
            self._reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for values in self._reader:
                self._header = [*map(_column, values)]
                if {"arrival", "duration"} <= set(self._header):
                    return
        raise InvalidFile("no row names the columns arrival and duration; is it CSV in UTF-8?")

    def _arrival(self, text: str) -> float:
        if self._dated is None:
            self._dated = cells.is_date(text)
        if self._dated:
            return cells.date(text, self._date_format)
        return cells.seconds(text, self._english)

    def _flavor(self) -> Flavor:
        """Rows that ask for the same share one flavor."""
        row = self._row
        key = (row.get("flavor"), row.get("spot"), *map(row.get, self._sizes))
        if key not in self._flavors:
            try:
                self._flavors[key] = self._new_flavor()
                Demand.of_flavor(self._flavors[key])
            except InvalidParameters as error:
                raise self._error(str(error).removeprefix("request_flavor: ")) from None
        return self._flavors[key]

    def _new_flavor(self) -> Flavor:
        if name := self._row.get("flavor"):
            flavor = find_flavor(self._listed, name)
        else:
            amounts = {
                column: self._cell(column, cells.whole_number, self._english)
                for column in (*_SIZES, *self._sizes)
                if self._row.get(column) or column in ("vcpus", "ram")
            }
            vcpus, ram, disk = (amounts.pop(column, 0) for column in _SIZES)
            specs = {
                _RESOURCE + validation.resource_class(column, column[len(_RESOURCE) :]): str(amount)
                for column, amount in amounts.items()
            }
            flavor = Flavor("the row", vcpus, ram, disk, extra_specs=specs)
        if not self._row.get("spot"):
            return flavor
        spot = self._cell("spot", cells.flag)
        return replace(flavor, extra_specs={**flavor.extra_specs, FLAG: str(spot)})

    def _cell(self, column: str, read: Callable[..., Any], *more: Any) -> Any:
        if not (text := self._row.get(column)):
            raise self._error(f"{column} is empty")
        try:
            return read(text, *more)
        except ValueError as error:
            raise self._error(f"{column} is {plain(repr(text), 40)}: {error}") from None

    def _error(self, problem: str) -> InvalidFile:
        return InvalidFile(f"line {self._reader.line_num}: {problem}")


def _column(title: str) -> str:
    name = re.sub(r"[\s-]+", "_", title.strip().lower())
    return _SYNONYMS.get(name, name)
