"""Reads a workload: a CSV file with a row for each server."""

import csv
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.simulation import cells
from watcher_preemptible.ops.simulation.row_flavors import RESOURCE, SIZES, RowFlavors
from watcher_preemptible.ops.simulation.sheet import Sheet, SheetRow

_COLUMNS = frozenset({"arrival", "duration", "spot", "flavor", "project", *SIZES})
_LIKE_A_RESOURCE = re.compile(
    r"gpu|cpu|fpga|^custom_|(\b|_)(cores?|mem|memory|ram|disks?|swap|ephemeral)(\b|_)"
)
# What Slurm and pandas write for the end of something that still runs.
_NOT_YET = frozenset({"", "Unknown", "NaT"})
# A spreadsheet counts dates in days. These are the years 2000 to 2050.
_DAY_NUMBERS = range(36_526, 54_789)
_MOST_NAMED = 5

Warn = Callable[[str], object]


@dataclass(frozen=True, slots=True)
class Job:
    arrival: float
    duration: float
    flavor: Flavor
    project: str | None = None


def read_workload(
    path: str,
    flavors: Mapping[str, Flavor],
    date_format: str | None = None,
    warn: Warn = lambda _message: None,
) -> list[Job]:
    """Return the jobs in order of arrival, which counts from the first. Raises InvalidFile."""
    try:
        # Only the known columns are read, so a name in another encoding does no harm.
        sheet = Sheet(Path(path).read_text(encoding="utf-8-sig", errors="replace"))
        _check_columns(sheet, warn)
        jobs = sorted(_jobs(sheet, flavors, date_format, warn), key=lambda job: job.arrival)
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
    return _ended([replace(job, arrival=job.arrival - jobs[0].arrival) for job in jobs], warn)


def _check_columns(sheet: Sheet, warn: Warn) -> None:
    known = [name for name in sheet.columns if name in _COLUMNS or name.startswith(RESOURCE)]
    if repeated := [name for name in known if known.count(name) > 1]:
        raise sheet.error(f"the column {plain(repeated[0], 60)} is repeated")
    if "flavor" not in known and not {"spot", "vcpus", "ram"} <= set(known):
        raise sheet.error("add the column flavor, or all of spot, vcpus and ram")
    for name in sheet.columns:
        if name not in known and _LIKE_A_RESOURCE.search(name):
            warn(
                f"The column {plain(name, 60)} is ignored. A row without a flavor takes its size "
                "from vcpus, ram, disk and resources:CLASS, such as resources:PGPU."
            )


def _jobs(
    sheet: Sheet, listed: Mapping[str, Flavor], date_format: str | None, warn: Warn
) -> list[Job]:
    flavors = RowFlavors(listed, sheet.columns, sheet.english)
    times = _Times(sheet.english, date_format)
    jobs = []
    for row in sheet.rows():
        arrival, duration = times.of(row)
        if flavor := flavors.of(row):
            jobs.append(Job(arrival, duration, flavor, row.cells.get("project")))
    if retired := flavors.retired_without_size:
        raise InvalidFile(
            f"no flavor has the name or id {_with_lines(retired)}. If it is retired, give those "
            "rows their size in the columns vcpus, ram, disk and spot, or name another flavor"
        )
    if retired := flavors.retired_with_size:
        warn(f"No flavor has the name or id {_with_lines(retired)}. Those rows' own sizes count.")
    return jobs


class _Times:
    """The first arrival tells whether the file has dates or seconds."""

    def __init__(self, english: bool, date_format: str | None) -> None:
        self._english, self._date_format = english, date_format
        self._dated: bool | None = True if date_format else None

    def of(self, row: SheetRow) -> tuple[float, float]:
        """Return the arrival and the duration, which is infinite if the server still runs."""
        arrival = row.read("arrival", self._moment)
        if row.cells.get("duration", "") not in _NOT_YET:
            return arrival, row.read("duration", cells.seconds, self._english)
        if row.cells.get("end", "") in _NOT_YET:
            return arrival, math.inf
        if (end := row.read("end", self._moment)) < arrival:
            raise row.error("end is before arrival")
        return arrival, end - arrival

    def _moment(self, text: str) -> float:
        if self._dated is None:
            self._dated = cells.is_date(text)
        if self._dated:
            return cells.date(text, self._date_format)
        return cells.seconds(text, self._english)


def _ended(jobs: list[Job], warn: Warn) -> list[Job]:
    """Let the servers that still run go on until the last time that the file names."""
    ends = [job.arrival + job.duration for job in jobs if job.duration < math.inf]
    if running := len(jobs) - len(ends):
        warn(
            f"{counted(running, 'server')} without an end will run until the workload's last time."
        )
    last = max([jobs[-1].arrival, *ends])
    return [
        job if job.duration < math.inf else replace(job, duration=last - job.arrival)
        for job in jobs
    ]


def _with_lines(lines_of: Mapping[str, list[int]]) -> str:
    return _first_few(
        [
            f"{plain(name, 80)} (line{'s' * (len(lines) > 1)} {_first_few([*map(str, lines)])})"
            for name, lines in lines_of.items()
        ]
    )


def _first_few(texts: list[str]) -> str:
    more = len(texts) - _MOST_NAMED
    return ", ".join(texts[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
