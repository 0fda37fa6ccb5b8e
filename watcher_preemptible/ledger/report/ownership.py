"""Who owned each host at each time of a period."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.report.period import Period

Owners = tuple[str, ...]
"""Their bare ids, in order. There are none if a host's property names no project."""


def is_by_owner(keys: Iterable[str]) -> bool:
    return not {"owner", "use"}.isdisjoint(keys)


@dataclass(frozen=True)
class Ownership:
    known: Mapping[str | None, Sequence[tuple[Owners, Period]]]
    """By host. At any other time it was shared, or its owners are unknown."""
    unknown: Mapping[Period, Sequence[str]]
    """The hosts whose owners are not known for each time. None are listed if that is all."""

    @classmethod
    def read(cls, connection: sa.Connection, period: Period) -> "Ownership":
        table, known = tables.owners, defaultdict(list)
        unknown: dict[Period, list[str]] = defaultdict(list)
        touching = table.c.ended > period.start, table.c.started < period.end
        for row in connection.execute(sa.select(table).where(*touching).order_by(table.c.id)):
            time = Period(row.started, row.ended)
            if row.projects is None:
                unknown[time] += [row.host] if row.host else []
            else:
                known[row.host].append((tuple(row.projects), time))
        return cls(known, unknown)

    @property
    def hosts(self) -> list[str | None]:
        """Those that are known to have had owners."""
        return list(self.known)

    def parts(self, host: str | None, start: int, end: int) -> Iterator[tuple[Owners, int, int]]:
        """Cut a time where the host's owners changed, and yield the parts in which it had any."""
        for owners, time in self.known.get(host, ()):
            if time.seconds_of(start, end):
                yield owners, max(start, time.start), min(end, time.end)

    def at(self, host: str | None, moment: int) -> Owners | None:
        return next((owners for owners, time in self.known.get(host, ()) if moment in time), None)
