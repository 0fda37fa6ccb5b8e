"""Reads a workload: a CSV file with a row for each server, or for each job of Slurm."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from watcher_preemptible.common import files
from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.simulation import cells, devices, slurm
from watcher_preemptible.ops.simulation.columns import check_columns, ignored_columns
from watcher_preemptible.ops.simulation.row_flavors import RowFlavors
from watcher_preemptible.ops.simulation.sheet import Sheet, SheetRow
from watcher_preemptible.ops.simulation.totals import Totals

MAX_BYTES = 1024 * files.MIB

# What Slurm and pandas write for the end of something that still runs.
_NOT_YET = frozenset({"", "Unknown", "None", "NaT"})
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
    group: str | None = None
    """The name of its server group, within its project."""
    count: int = 1
    """Its servers. They start all at once or not at all, and none runs without the others."""


class Workload(NamedTuple):
    jobs: list[Job]
    """In order of arrival, which counts from the first."""
    first_arrival: float
    """As the file has it."""
    has_dates: bool


def period_of(jobs: Sequence[Job]) -> float:
    """Return the time at which the last of them ends, if none is held up."""
    return max(job.arrival + job.duration for job in jobs)


def read_workload(
    path: str,
    cloud: Cloud,
    date_format: str | None = None,
    warn: Warn = lambda _message: None,
) -> Workload:
    """Raises :class:`InvalidFile`."""
    with files.naming(path):
        sheet = Sheet(files.read_bytes(path, MAX_BYTES))
        check_columns(sheet)
        for warning in ignored_columns(sheet.columns):
            warn(warning)
        times = _Times(sheet.english, date_format)
        jobs = sorted(_jobs(sheet, cloud, times, warn), key=lambda job: job.arrival)
        if not jobs:
            raise InvalidFile("has no rows of servers below the header")
        if all(int(job.arrival) in _DAY_NUMBERS for job in jobs):
            raise InvalidFile(
                "the arrivals look like day numbers; format them as dates, or count seconds from 0"
            )
        first = jobs[0].arrival
        jobs = _ended([replace(job, arrival=job.arrival - first) for job in jobs], warn)
        return Workload(jobs, first, bool(times.dated))


def _jobs(sheet: Sheet, cloud: Cloud, times: "_Times", warn: Warn) -> list[Job]:
    flavors = RowFlavors(cloud.flavors, devices.gpu_class(cloud), sheet)
    # In Slurm's files, Group is the user's Unix group.
    has_groups = slurm.COLUMNS.isdisjoint(sheet.columns)
    jobs = []
    for row in _rows_that_ran(sheet, flavors, warn):
        arrival, duration = times.of(row)
        count, group = slurm.node_count(row), row.text("group") if has_groups else None
        if flavor := flavors.of(row, count):
            jobs.append(Job(arrival, duration, flavor, row.text("project"), group, count))
    if retired := flavors.retired_without_size:
        raise InvalidFile(
            f"no flavor has the name or id {_with_lines(retired)}. If it is retired, give those "
            "rows their size in the columns vcpus, ram, disk and spot, or name another flavor"
        )
    if retired := flavors.retired_with_size:
        warn(
            f"No flavor has the name or id {_with_lines(retired)}. The sizes in those rows are "
            "used instead."
        )
    return jobs


def _rows_that_ran(sheet: Sheet, flavors: RowFlavors, warn: Warn) -> Iterator[SheetRow]:
    totals, steps = Totals(flavors, sheet.english), slurm.Steps()
    unstarted = []
    for row in map(slurm.with_sizes, sheet.rows()):
        if totals.includes(row) or steps.includes(row):
            continue
        if slurm.never_started(row, sheet.columns):
            unstarted.append(row.line)
        else:
            yield row
    if unstarted:
        warn(f"Skipped {counted(len(unstarted), 'job')} that never started ({_lines(unstarted)}).")


class _Times:
    """The first arrival tells whether the file has dates or seconds."""

    def __init__(self, english: bool, date_format: str | None) -> None:
        self._english, self._date_format = english, date_format
        self.dated: bool | None = True if date_format else None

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
        if self.dated is None:
            self.dated = cells.is_date(text)
        if self.dated:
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
    return _first_few([f"{plain(name, 80)} ({_lines(lines)})" for name, lines in lines_of.items()])


def _lines(numbers: list[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {_first_few([*map(str, numbers)])}"


def _first_few(texts: list[str]) -> str:
    more = len(texts) - _MOST_NAMED
    return ", ".join(texts[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
