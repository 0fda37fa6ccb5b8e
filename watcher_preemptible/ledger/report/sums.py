"""Adds up a month's spans and events. Seconds are whole, so that any parts add up exactly."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.text import bare_id
from watcher_preemptible.ledger import queries, tables
from watcher_preemptible.ledger.report.ownership import Owners, Ownership
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.records.events import Event
from watcher_preemptible.records.history import MOVED, PREEMPTED, RESUMED, cause_of
from watcher_preemptible.records.model import ActionRecord

Label = tuple[str | None, str | None]
"""The id and the name of a project, flavor, pool or the like. What is not known is ``None``."""


class Subject(NamedTuple):
    """What decides the row. An action that was written by hand may know little of it."""

    project_id: str | None
    flavor: Flavor | None
    """The server's own copy."""
    host: str | None
    zone: str | None
    flavor_name: str | None = None
    """For want of that copy."""
    audit_id: str | None = None
    owners: Owners | None = None
    """Those of its host at that time, in a report by owner."""


@dataclass
class Sums:
    servers: set[str] = field(default_factory=set)
    run_seconds: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """By the hash of the flavor, and the zone: all that a price and a size depend on."""
    shelved_seconds: int = 0
    events: Counter[str] = field(default_factory=Counter)
    """Preemptions by their cause, and moves and resumptions."""
    failed_orders: int = 0
    """Preemptions that failed after Nova took the order. They count as none."""
    notices: int = 0
    notice_seconds: int = 0


class Labels:
    """Says which row something counts for."""

    def __init__(self, keys: Sequence[str], flavors: Mapping[str, Flavor], pools: Json) -> None:
        """``flavors`` are today's, by name, and ``pools`` is what the ledger has of the month."""
        self._flavors, self._pools = flavors, pools
        labellers: dict[str, Callable[[Subject], Label]] = {
            "project": lambda subject: (subject.project_id, None),
            "flavor": self._flavor,
            "pool": self._pool,
            "zone": lambda subject: (subject.zone, subject.zone),
            "owner": lambda subject: (",".join(subject.owners or ()), None),
            "use": _use,
        }
        self._labellers = [labellers[key] for key in keys]
        # A change to the audit file can replace an audit. It is still one pool, with the last id.
        by_start = sorted(pools.get("audits", {}).items(), key=lambda item: item[1]["start"])
        self._last_ids = {audit["name"]: audit_id for audit_id, audit in by_start}

    def of(self, subject: Subject) -> tuple[Label, ...]:
        return tuple(label(subject) for label in self._labellers)

    def _flavor(self, subject: Subject) -> Label:
        if subject.flavor:
            return id_today(subject.flavor, self._flavors), subject.flavor.name
        current = self._flavors.get(subject.flavor_name or "")
        return current.id if current else None, subject.flavor_name

    def _pool(self, subject: Subject) -> Label:
        audits, hosts = self._pools.get("audits", {}), self._pools.get("hosts", {})
        if not (audit := audits.get(subject.audit_id) or audits.get(hosts.get(subject.host))):
            return None, None
        return self._last_ids[audit["name"]], audit["name"]


def _use(subject: Subject) -> Label:
    whose = "own" if bare_id(subject.project_id) in (subject.owners or ()) else "lent"
    # The flavor is missing only for a victim, which was a spot server.
    kind = "on-demand" if subject.flavor and not subject.flavor.preemptible else "spot"
    return None, f"{whose} {kind}"


def id_today(own: Flavor, flavors: Mapping[str, Flavor]) -> str | None:
    """Return the id of a server's flavor, of which the server keeps only the name."""
    # A flavor that was made anew under the same name must not lend the server its id.
    current = flavors.get(own.name)
    return current.id if current and _has_same_size(own, current) else None


def add_up(
    connection: sa.Connection, period: Period, labels: Labels, ownership: Ownership | None = None
) -> tuple[dict[tuple[Label, ...], Sums], Sums]:
    """Return the sums of each row that has anything in the period, and their total.

    They are of spot servers. With ``ownership``, they are of whatever ran on owned hosts.
    """
    rows: dict[tuple[Label, ...], Sums] = defaultdict(Sums)
    total, flavors, spans = Sums(), queries.flavors(connection), tables.spans
    counts: sa.ColumnElement[bool]
    if ownership:
        has_run = spans.c.flavor.is_not(None) & ~spans.c.is_shelved
        counts = has_run & spans.c.host.in_(ownership.hosts)
    else:
        counts = spans.c.flavor.in_(key for key, flavor in flavors.items() if flavor.preemptible)

    def parts(host: str | None, start: int, end: int) -> Iterable[tuple[Owners | None, int, int]]:
        return ownership.parts(host, start, end) if ownership else [(None, start, end)]

    columns = "server_id", "project_id", "flavor", "host", "zone", "is_shelved", "started", "ended"
    touching = sa.select(*(spans.c[name] for name in columns)).where(
        spans.c.ended > period.start, spans.c.started < period.end, counts
    )
    found = connection.execute(touching, execution_options={"yield_per": 10_000})
    for server_id, project_id, flavor, host, zone, is_shelved, started, ended in found:
        for owners, start, end in parts(host, started, ended):
            if not (seconds := period.seconds_of(start, end)):
                continue
            subject = Subject(project_id, flavors[flavor], host, zone, owners=owners)
            for sums in total, rows[labels.of(subject)]:
                sums.servers.add(server_id)
                if is_shelved:
                    sums.shelved_seconds += seconds
                else:
                    sums.run_seconds[flavor, zone] += seconds

    for event, span in queries.orders_with_spans(connection, period.start, period.end):
        record = event.record
        subject = _subject_of(record, span, flavors)
        if ownership:
            subject = subject._replace(owners=ownership.at(subject.host, int(event.at)))
            if subject.owners is None:
                continue
        if kind := _counted_as(event):
            for sums in total, rows[labels.of(subject)]:
                sums.servers.add(record.server_id)
                sums.events[kind] += 1
                sums.notices += bool(record.notice_given)
                sums.notice_seconds += record.notice_given
        elif record.action:
            total.failed_orders += 1
    return dict(rows), total


def _counted_as(event: Event) -> str | None:
    """Return what an order has come to, as ``history`` has it. A failed one counts as nothing."""
    outcome = event.row.outcome
    if outcome == PREEMPTED:
        return cause_of(event.record.inputs.cause)
    return outcome if outcome in (MOVED, RESUMED) else None


def _subject_of(record: ActionRecord, span: Any, flavors: Mapping[str, Flavor]) -> Subject:
    """``span`` is the one that the order has ended, if the ledger knows the server."""
    inputs = record.inputs
    if not span:
        return Subject(
            inputs.project_id, None, inputs.host, inputs.zone, inputs.flavor, inputs.audit_id
        )
    return Subject(
        project_id=span.project_id,
        flavor=flavors.get(span.flavor),
        host=inputs.host or span.host,
        zone=inputs.zone or span.zone,
        flavor_name=inputs.flavor,
        audit_id=inputs.audit_id,
    )


@lru_cache(maxsize=4096)
def _has_same_size(one: Flavor, other: Flavor) -> bool:
    return flavor_resources(one) == flavor_resources(other)
