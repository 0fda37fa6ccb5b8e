"""What each of the admins' routes tells: all projects, and hosts too."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger import queries, store, tables
from watcher_preemptible.ledger.boot_outcomes import WAITING
from watcher_preemptible.ledger.follower.actions import FILLING
from watcher_preemptible.ledger.follower.hosts import rounds_apart
from watcher_preemptible.ledger.follower.rounds import Follower
from watcher_preemptible.ledger.present import (
    ACTIONS,
    BOOTS,
    FLAVORS,
    HOSTS,
    OWNERS,
    POOLS,
    SERVERS,
)
from watcher_preemptible.ledger.report.gaps import gaps_in
from watcher_preemptible.ledger.report.month import report_of
from watcher_preemptible.ledger.report.ownership import is_by_owner
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.report.sample import take_sample
from watcher_preemptible.ledger.store import Progress
from watcher_preemptible.ledger.stored_server import StoredServer
from watcher_preemptible.records.history import cause_of
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.tenants.pricing.price import Tariff
from watcher_preemptible.tenants.pricing.table import tidy
from watcher_preemptible.tenants.service.pages import Asked, Rows, key_of
from watcher_preemptible.tenants.service.reading import Reads, catalog_in, rates_in

_CATCH_UP_SECONDS = 15


class AdminAnswers:
    """A method's name is that of its route. Most let the ledger catch up first."""

    def __init__(self, reads: Reads, follower: Follower) -> None:
        self._reads, self._ledger, self._follower = reads, reads.ledger, follower

    def sources(self, _asked: Asked, catch_up: bool = False) -> Rows:
        follower = self._follower
        if catch_up:
            follower.catch_up(list(follower.sources), 4 * _CATCH_UP_SECONDS)
        progress, listed = self._ledger.progress(), []
        for name, source in follower.sources.items():
            own = progress.get(name, Progress())
            times = {"as_of": own.as_of and to_text(own.as_of), "interval": source.interval()}
            listed.append({"name": name, **times, "error": own.error})
        return Rows(self._ledger.clock.now(), more={"sources": listed})

    def cloud(self, asked: Asked) -> Rows:
        as_of, error = self._catch_up(asked, SERVERS)
        hosts_as_of = to_text(int(self._ledger.as_of(HOSTS)))
        present = self._ledger.present().to_send()
        return Rows(as_of, more={**error, "hosts_as_of": hosts_as_of, **present})

    def actions(self, asked: Asked, since: float = 0, server_id: str | None = None) -> Rows:
        # The spans only add the time shelved, so an outage of Nova is no error here.
        self._catch_up(asked, SERVERS, ACTIONS)
        as_of, error = self._state_of(ACTIONS)
        table = tables.actions
        query = sa.select(table).where(table.c.updated >= int(since))
        if server_id:
            query = query.where(table.c.server_id == server_id)
        if last := asked.after(int, str):
            query = query.where(
                table.c.updated >= last[0], sa.tuple_(table.c.updated, table.c.id) > last
            )
        with self._ledger.reading() as connection:
            rows = connection.execute(
                query.order_by(table.c.updated, table.c.id).limit(asked.limit + 1)
            ).all()
            spans = queries.spans_of(connection, {row.server_id for row in rows})

        def shown(row: Any) -> Json:
            done_at = ActionRecord.parse(row.body).done_at or 0
            return {
                **row.body,
                "shelved_seconds": queries.time_shelved(spans[row.server_id], done_at),
            }

        is_whole = FILLING not in (self._ledger.progress()[ACTIONS].bookmark or {})
        by_key = {key_of(row.updated, row.id): shown(row) for row in rows}
        return Rows(as_of, by_key, {**error, "is_whole": is_whole})

    def boots(self, asked: Asked, since: float = 0) -> Rows:
        as_of, error = self._catch_up(asked, SERVERS, BOOTS)
        table, (last,) = tables.boots, asked.after(int) or (0,)
        is_wanted = (table.c.updated >= since) | (table.c.outcome == WAITING)
        query = sa.select(table).where(is_wanted, table.c.id > last).order_by(table.c.id)
        with self._ledger.reading() as connection:
            rows = connection.execute(query.limit(asked.limit + 1)).all()
            servers = store.servers_by_id(connection, {row.server_id for row in rows})
        found = {key_of(row.id): _boot(row, servers.get(row.server_id), as_of) for row in rows}
        return Rows(as_of, found, error)

    def shelved(self, asked: Asked) -> Rows:
        as_of, error = self._catch_up(asked, ACTIONS, SERVERS)
        found = {
            server_id: {
                "id": server_id,
                "project_id": record.inputs.project_id,
                "cause": cause_of(record.inputs.cause),
                "preempted_at": to_text(int(record.done_at or 0)),
            }
            for server_id, record in queries.our_shelves(
                self._ledger, self._ledger.present()
            ).items()
        }
        return Rows(as_of, found, error)

    def report(self, asked: Asked, by: Sequence[str], month: str | None = None) -> Rows:
        now = self._ledger.clock.now()
        period = Period.of_month(to_text(now)[:7] if month is None else month, now)
        owners = [OWNERS] if is_by_owner(by) else []
        as_of, error = self._catch_up(asked, *owners, ACTIONS, SERVERS, POOLS, FLAVORS)
        present, file = self._ledger.present(), self._reads.prices
        catalog = catalog_in(present)
        tariff = Tariff(file, rates_in(present), catalog) if file else None
        report = report_of(
            self._ledger,
            period,
            by,
            {flavor.name: flavor for flavor in catalog.flavors},
            lambda flavor, zone: tidy(tariff.price(flavor, zone).amount) if tariff else None,
        )
        return Rows(
            as_of,
            more={**error, **report, "has_prices": bool(file), "currency": file and file.currency},
        )

    def runs(self, asked: Asked, since: float = 0) -> Rows:
        as_of, error = self._catch_up(asked, ACTIONS, SERVERS)
        table, (last,) = tables.spans, asked.after(int) or (0,)
        ran = table.c.ended >= int(since), ~table.c.is_shelved, table.c.id > last
        query = sa.select(table, tables.flavors.c.body).where(*ran).order_by(table.c.id)
        query = query.join(tables.flavors, tables.flavors.c.hash == table.c.flavor)
        period, progress = Period(int(since), int(as_of)), self._ledger.progress()
        with self._ledger.reading() as connection:
            found = {
                key_of(r.id): _run(r) for r in connection.execute(query.limit(asked.limit + 1))
            }
            gaps = [] if last else gaps_in(connection, progress, period, with_hosts=False)
        return Rows(as_of, found, {**error, "gaps": gaps})

    def risk(self, asked: Asked, seconds_back: int) -> Rows:
        as_of, error = self._catch_up(asked, ACTIONS, SERVERS)
        return Rows(as_of, more={**error, **take_sample(self._ledger, seconds_back).to_send()})

    def _catch_up(self, asked: Asked, *names: str) -> tuple[float, Json]:
        """Read those sources before a first page, and return their state."""
        if not asked.marker:
            # A large cloud's hosts take too long to read for each request.
            hosts = [HOSTS] if rounds_apart(self._ledger.present()) == 1 else []
            self._follower.catch_up([*hosts, *names], _CATCH_UP_SECONDS)
        return self._state_of(*names)

    def _state_of(self, *names: str) -> tuple[float, Json]:
        """Return the time up to which those sources are known, and why any is stuck there."""
        as_of, progress = self._ledger.as_of(*names), self._ledger.progress()
        errors = (progress[name].error for name in ((HOSTS, *names) if SERVERS in names else names))
        return as_of, {"error": next(filter(None, errors), None)}


def _boot(row: Any, stored: StoredServer | None, as_of: float) -> Json:
    ended = max(as_of, row.ended) if row.outcome == WAITING else row.ended
    return {
        **{key: getattr(row, key) for key in ("server_id", "project_id", "flavor", "outcome")},
        "id": row.id,
        "server_name": stored and stored.server.name,
        "spot": row.is_spot,
        "since": to_text(int(row.started)),
        "waited_seconds": round(max(0, ended - row.started), 1),
        "reason": row.reason,
    }


def _run(row: Any) -> Json:
    return {
        **{key: getattr(row, key) for key in ("server_id", "project_id", "on_volume")},
        "flavor": row.body,
        "started": to_text(row.started),
        "ended": None if row.ended == tables.FOREVER else to_text(row.ended),
    }
