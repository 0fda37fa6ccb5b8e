"""A month's report, as the service sends it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import sqlalchemy as sa

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.present import ACTIONS, OWNERS, SERVERS
from watcher_preemptible.ledger.report.gaps import gaps_by_owner, gaps_in
from watcher_preemptible.ledger.report.ownership import Ownership, is_by_owner
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.report.sums import Labels, Sums, add_up, id_today
from watcher_preemptible.ledger.store import Ledger
from watcher_preemptible.model.flavor import Flavor

_SENT_AS_THEY_ARE = ("shelved_seconds", "events", "failed_orders", "notices", "notice_seconds")


def report_of(
    ledger: Ledger,
    month: Period,
    keys: Sequence[str],
    flavors: Mapping[str, Flavor],
    price_of: Callable[[Flavor, str], float | None],
) -> Json:
    """Return a row for each combination of those keys. ``flavors`` are today's, by name."""
    if by_owner := is_by_owner(keys):
        ledger.as_of(OWNERS)  # Raises if they were never read.
    # An open span may have ended at any time since the ledger last looked.
    as_of, progress = ledger.as_of(SERVERS, ACTIONS), ledger.progress()
    known = Period(month.start, max(month.start, min(month.end, int(as_of) + 1)))
    with ledger.reading() as connection:
        own_month = sa.select(tables.pools.c.body).where(tables.pools.c.month == month.start)
        pools = connection.scalar(own_month) or {}
        ownership = Ownership.read(connection, known) if by_owner else None
        rows, total = add_up(connection, known, Labels(keys, flavors, pools), ownership)
        if ownership:
            gaps = gaps_by_owner(connection, progress, month, ownership)
        else:
            gaps = gaps_in(connection, progress, month, with_hosts=bool({"pool", "zone"} & {*keys}))
        used = tables.flavors.c.hash.in_({key for key, _zone in total.run_seconds})
        bodies = {
            row.hash: row.body for row in connection.execute(sa.select(tables.flavors).where(used))
        }
    # A server's copy of its flavor lacks the id, by which a rate may be given.
    bodies = {
        key: {**body, "id": id_today(flavor_of(body), flavors)} for key, body in bodies.items()
    }

    @cache
    def price(flavor_hash: str, zone: str | None) -> float | None:
        return price_of(flavor_of(bodies[flavor_hash]), zone or "")

    def sent(sums: Sums) -> Json:
        runs = [
            {"flavor": key, "zone": zone, "seconds": seconds, "price_per_hour": price(key, zone)}
            for (key, zone), seconds in sorted(sums.run_seconds.items(), key=_by_label)
        ]
        counts = {name: getattr(sums, name) for name in _SENT_AS_THEY_ARE}
        return {"servers": len(sums.servers), "runs": runs, **counts}

    faults = pools.get("faults", {}) if "pool" in keys else {}
    for audit_id, why in faults.items():
        gaps.append(f"The hosts of pool {pools['audits'][audit_id]['name']} cannot be told: {why}")
    return {
        "until": to_text(known.end),
        "rows": [
            {"labels": labels, **sent(sums)} for labels, sums in sorted(rows.items(), key=_by_label)
        ],
        "total": sent(total),
        "flavors": bodies,
        "gaps": gaps,
    }


def _by_label(item: tuple[object, object]) -> str:
    """Give one order on every database. A label may hold ``None``, which does not compare."""
    return str(item[0])
