"""Adds up what spot servers did and what befell them. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.report.period import Period

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Subject:
    """What decides the row. An action written by hand may know only its server's id."""

    server_id: str
    project_id: str | None
    flavor_name: str | None
    flavor: Flavor | None
    """The server's own copy, if Nova still has it."""
    host: str | None
    audit_id: str | None = None


@dataclass(frozen=True)
class Span:
    """A stretch of a server's life. Those of one server never overlap."""

    subject: Subject
    start: float
    end: float
    shelved: bool
    vcpus: int
    gpus: int


@dataclass(frozen=True)
class Incident:
    subject: Subject
    at: float
    kind: str
    """The cause of a preemption, or that it is a move or a resumption."""
    notice_seconds: int = 0


@dataclass
class Sums:
    """In whole seconds, so that any parts add up exactly."""

    servers: set[str] = field(default_factory=set)
    run_seconds: int = 0
    vcpu_seconds: int = 0
    gpu_seconds: int = 0
    shelved_seconds: int = 0
    incidents: Counter[str] = field(default_factory=Counter)
    notices: int = 0
    notice_seconds: int = 0


def add_up(
    spans: Iterable[Span],
    incidents: Iterable[Incident],
    period: Period,
    key: Callable[[Subject], _Key],
) -> dict[_Key, Sums]:
    """Return the sums of each group that has anything in the period."""
    groups: dict[_Key, Sums] = defaultdict(Sums)
    for span in spans:
        if not (seconds := period.seconds_of(span.start, span.end)):
            continue
        sums = groups[key(span.subject)]
        sums.servers.add(span.subject.server_id)
        if span.shelved:
            sums.shelved_seconds += seconds
        else:
            sums.run_seconds += seconds
            sums.vcpu_seconds += seconds * span.vcpus
            sums.gpu_seconds += seconds * span.gpus
    for incident in incidents:
        if incident.at in period:
            sums = groups[key(incident.subject)]
            sums.servers.add(incident.subject.server_id)
            sums.incidents[incident.kind] += 1
            sums.notices += bool(incident.notice_seconds)
            sums.notice_seconds += incident.notice_seconds
    return dict(groups)


def total(spans: Iterable[Span], incidents: Iterable[Incident], period: Period) -> Sums:
    return add_up(spans, incidents, period, lambda _subject: None).get(None, Sums())
