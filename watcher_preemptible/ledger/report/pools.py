"""The pool that each host's hours count for in a month. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import replace

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.records.audits import RETIRED_PREFIX, AuditRecord


def pools_of_month(rows: Sequence[Json], places: Places, month: Period) -> Json:
    """Give each host to the pool that governed it last, among Watcher's audits of all time.

    Return the id of each host's audit, and by that id the name and the times of each pool, and why
    its hosts cannot be told.
    """
    pools, ends = [], {}
    for row in rows:
        audit = AuditRecord.parse(row)
        start, end = max(audit.created, audit.start or 0), _end_of(audit, row)
        if audit.continuous and start < month.end and end >= month.start:
            # It counts as it was while it ran, even if it has been cancelled since.
            ran = replace(audit, state="ONGOING") if audit.state == "CANCELLED" else audit
            pools.append(replace(ran.as_pool(), name=_first_name(audit), created=start))
            ends[audit.id] = min(end, month.end)
    policy = Policy(pools, places)
    hosts: dict[str, str] = {}
    for group in policy.groups() if pools else ():
        # The first governs among those that lasted equally long.
        if ids := [each.pool.id for each in policy.covering(group[0])]:
            hosts |= dict.fromkeys(group, max(ids, key=ends.__getitem__))
    return {
        "hosts": hosts,
        "audits": {
            pool.id: {"name": pool.name, "start": pool.created, "end": ends[pool.id]}
            for pool in pools
        },
        "faults": {each.pool.id: each.fault for each in policy.pools if each.hosts is None},
    }


def merged(known: Json, found: Json, month: Period, follows_on: bool) -> Json:
    """Add to a month's pools what an earlier read had, and Watcher or Nova no longer shows.

    ``follows_on`` says that the ledger has had no outage since that read.
    """
    audits, hosts = known["audits"] | found["audits"], dict(found["hosts"])
    for host, audit_id in known["hosts"].items():
        # It may have left its pool since, or that pool was purged, and an earlier one was not.
        is_purged = audit_id not in found["audits"]
        if host not in hosts or (
            is_purged and audits[hosts[host]]["end"] < audits[audit_id]["end"]
        ):
            hosts[host] = audit_id

    def hides_hosts(audit_id: str) -> bool:
        """Once a pool has ended in the ledger's sight, any hosts that it had are known."""
        end, before = audits[audit_id]["end"], known["audits"].get(audit_id)
        if end >= month.end:
            return True
        if not before:
            return not follows_on
        return audit_id in known["faults"] and before["end"] == end

    faults = {key: why for key, why in found["faults"].items() if hides_hosts(key)}
    return {"audits": audits, "hosts": hosts, "faults": faults}


def _end_of(audit: AuditRecord, row: Json) -> float:
    end = audit.end or math.inf
    if audit.called_off in (None, "suspended") and not audit.name.startswith(RETIRED_PREFIX):
        return end
    # Watcher does not note when an audit was called off, but it seldom changes after that.
    return min(end, to_seconds(row["deleted_at"] or row["updated_at"] or row["created_at"]))


def _first_name(audit: AuditRecord) -> str:
    """Return its name from before it was retired."""
    if not audit.name.startswith(RETIRED_PREFIX):
        return audit.short_name
    return audit.name.removeprefix(RETIRED_PREFIX).removesuffix(f":{audit.id[:8]}")
