"""What the ledger does not know of a period, in words for an operator."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from watcher_preemptible.common.text import counted
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger import store, tables
from watcher_preemptible.ledger.follower.actions import FILLING
from watcher_preemptible.ledger.follower.past import FILLED_SINCE
from watcher_preemptible.ledger.present import ACTIONS, OWNERS, RETENTION, SERVERS
from watcher_preemptible.ledger.report.ownership import Ownership
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.store import Progress
from watcher_preemptible.records.model import SAME_ORDER_SECONDS

_IDS_SHOWN = 10
# A report of a month that is not over ends where the ledger does, unless that is long ago.
_LONGEST_DELAY = 120
_IS_SPOT = tables.spans.c.flavor.in_(
    sa.select(tables.flavors.c.hash).where(tables.flavors.c.is_spot)
)


def gaps_in(
    connection: sa.Connection, progress: Mapping[str, Progress], period: Period, with_hosts: bool
) -> list[str]:
    """Return a sentence for each. ``with_hosts`` says that it matters where each server ran."""
    return [
        *_not_read(connection, progress, period, (SERVERS, ACTIONS)),
        *_archived(connection, period, _IS_SPOT),
        *_unknown_spans(connection, period, with_hosts),
        *_purged(connection, period),
    ]


def gaps_by_owner(
    connection: sa.Connection,
    progress: Mapping[str, Progress],
    period: Period,
    ownership: Ownership,
) -> list[str]:
    """Do the same for a report on the owned hosts, in which on-demand servers count too."""
    spans = tables.spans
    hostless = _lasting(period).where(spans.c.host.is_(None), ~spans.c.is_shelved)
    return [
        *_not_read(connection, progress, period, (SERVERS, ACTIONS, OWNERS)),
        *_unknown_owners(connection, period, ownership),
        *_archived(connection, period, spans.c.host.in_(ownership.hosts)),
        *_unknown_spans(connection, period, with_hosts=False),
        *_about(
            connection.scalars(hostless) if ownership.hosts else (),
            "Moved unseen, so hours that may have been on an owned host are missing for",
        ),
        *_purged(connection, period),
    ]


def unknown_times(
    connection: sa.Connection, progress: Mapping[str, Progress], period: Period
) -> list[Period]:
    """Return the times in which whole servers may be missing, earliest first."""
    gaps = tables.gaps
    found = [Period(0, int(moment)) for moment in _known_only_since(progress).values()]
    rows = connection.execute(_touching(gaps, period).where(gaps.c.server_id.is_(None)))
    found += [Period(row.started, row.ended) for row in rows]
    return sorted(found, key=lambda each: each.start)


def _known_only_since(progress: Mapping[str, Progress]) -> dict[str, float]:
    """Return, by the reason, the times before which the ledger has nothing."""

    def bookmark(source: str) -> Mapping[str, float]:
        return progress.get(source, Progress()).bookmark or {}

    found = {
        "keeps nothing from": bookmark(RETENTION).get("kept_since"),
        "is still reading Nova's deleted servers from": bookmark(SERVERS).get(FILLED_SINCE),
        "is still reading Watcher's actions from": (
            progress[ACTIONS].as_of if FILLING in bookmark(ACTIONS) else None
        ),
    }
    return {reason: moment for reason, moment in found.items() if moment}


def _not_read(
    connection: sa.Connection,
    progress: Mapping[str, Progress],
    period: Period,
    sources: Sequence[str],
) -> Iterator[str]:
    for reason, moment in _known_only_since(progress).items():
        if period.start < moment:
            yield f"The ledger {reason} before {to_text(int(moment))}."
    for name in sources:
        as_of, error = progress[name].as_of or 0, progress[name].error
        if as_of < period.end - (_LONGEST_DELAY if period.is_open else 0):
            why = f": {error}" if error else "."
            yield f"The ledger has not read the {name} since {to_text(int(as_of))}{why}"
    table, now = tables.servers, progress[SERVERS].as_of or 0
    pending = store.load_servers(connection, table.c.is_pending, table.c.ended >= period.start)
    yield from _about(
        (
            key
            for key, each in pending.items()
            if each.has_run and each.server.created < period.end
            # Nova is still at its order, so the span that the ledger has is still the right one.
            if not (each.is_changing(now) and each.notes.mark)
        ),
        "The ledger has not yet read what became of",
    )


def _unknown_owners(
    connection: sa.Connection, period: Period, ownership: Ownership
) -> Iterator[str]:
    """Name each time whose owners are not known, if any server ran there then."""
    spans = tables.spans
    for time, hosts in ownership.unknown.items():
        touched = Period(max(time.start, period.start), min(time.end, period.end))
        there = [spans.c.host.in_(hosts)] if hosts else []
        if not connection.scalar(_lasting(touched).where(~spans.c.is_shelved, *there).limit(1)):
            continue
        if hosts:
            yield (
                f"The owners of {_listed(hosts, 'host')} changed unseen between "
                f"{to_text(time.start)} and {to_text(time.end)}, so those hours are missing."
            )
        else:
            yield (
                f"The ledger does not know who owned hosts before {to_text(time.end)}, "
                "so earlier hours are missing."
            )


def _archived(
    connection: sa.Connection, period: Period, counts: sa.ColumnElement[bool]
) -> Iterator[str]:
    """Of single servers, name only those whose last span ``counts``."""
    gaps, spans = tables.gaps, tables.spans
    is_last = spans.c.server_id == gaps.c.server_id, spans.c.ended >= gaps.c.started
    matters = gaps.c.server_id.is_(None) | sa.exists().where(*is_last, counts)
    rows = connection.execute(_touching(gaps, period).where(matters).order_by(gaps.c.started)).all()
    for row in (each for each in rows if not each.server_id):
        when = f"from {to_text(row.started)} to" if row.started else "before"
        yield (
            f"The ledger did not follow the cloud {when} {to_text(row.ended)}. Servers that were "
            "deleted then are missing, if Nova has archived them."
        )
    vanished = [each for each in rows if each.server_id]
    longest = max((each.ended - each.started for each in vanished), default=0)
    yield from _about(
        (each.server_id for each in vanished),
        f"Archived before the ledger saw the delete, so up to {longest} s each are missing for",
    )


def _unknown_spans(connection: sa.Connection, period: Period, with_hosts: bool) -> Iterator[str]:
    spans, ids = tables.spans, _lasting(period)
    yield from _about(
        connection.scalars(ids.where(spans.c.flavor.is_(None))),
        "Resized unseen, and Nova shows no old flavor, so hours before a resize are missing for",
    )
    hostless = ids.where(spans.c.host.is_(None), _IS_SPOT)
    yield from _about(
        connection.scalars(hostless) if with_hosts else (),
        "Moved unseen, so some hours have no pool or zone for",
    )


def _purged(connection: sa.Connection, period: Period) -> Iterator[str]:
    """Find the orders that Nova has from Watcher, and of which Watcher has no record."""
    orders, actions = tables.orders, tables.actions
    # An admin who has declined a plan may well have deleted its victim by hand.
    is_declined = sa.and_(
        actions.c.body["state"].as_string().in_(("CANCELLED", "SKIPPED")),
        actions.c.body[("input_parameters", "started_at")].as_string().is_(None),
    )
    is_recorded = sa.exists().where(
        ~is_declined,
        actions.c.server_id == orders.c.server_id,
        actions.c.created <= orders.c.at + SAME_ORDER_SECONDS,
        actions.c.updated >= orders.c.at - SAME_ORDER_SECONDS,
    )
    # Watcher's user is the one whose orders have records. Others' orders are an admin's own.
    watchers = set(connection.scalars(sa.select(orders.c.user_id).where(is_recorded).distinct()))
    in_period = sa.select(orders).where(orders.c.at.between(period.start, period.end - 1))
    yield from _about(
        (
            row.server_id
            for row in connection.execute(in_period.where(~is_recorded))
            if (row.user_id in watchers if watchers else not row.was_watched)
        ),
        "Watcher has no record of another project's order, as after a purge, so a preemption, a "
        "move or a resumption may be missing for",
    )


def _touching(table: sa.Table, period: Period) -> sa.Select[Any]:
    return sa.select(table).where(table.c.ended > period.start, table.c.started < period.end)


def _lasting(period: Period) -> sa.Select[Any]:
    """Select the server of each span that has any time in the period."""
    spans = tables.spans
    touching = _touching(spans, period).where(spans.c.started < spans.c.ended)
    return touching.with_only_columns(spans.c.server_id)


def _about(server_ids: Iterable[str], words: str) -> Iterator[str]:
    if ids := set(server_ids):
        yield f"{words} {_listed(ids, 'server')}."


def _listed(names: Iterable[str], noun: str) -> str:
    ordered = sorted(names)
    more = ", ..." if ordered[_IDS_SHOWN:] else ""
    return f"{counted(len(ordered), noun)} ({', '.join(ordered[:_IDS_SHOWN])}{more})"
