"""The id and the name of the project, flavor or pool that something counts for."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple
from urllib.parse import quote

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import NOT_FOUND, Json, reading
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.ops.report.period import Period
from watcher_preemptible.ops.report.sums import Subject
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    RETIRED_PREFIX,
    AuditRecord,
)


class Label(NamedTuple):
    """What is no longer known is ``None``."""

    id: str | None
    name: str | None


Labeller = Callable[[Subject], Label]


def by_project(clients: Clients) -> Labeller:
    keystone = clients.adapter("identity", version="3")
    with reading("Keystone"):
        listed = keystone.get("/projects", raise_exc=True).json()
    names = {each["id"]: each["name"] for each in listed["projects"]}

    @cache
    def name_of(project_id: str | None) -> str | None:
        if project_id in names or not (project_id and listed.get("truncated")):
            return names.get(project_id)
        with reading("Keystone"), contextlib.suppress(*NOT_FOUND):  # It has a list_limit.
            answer = keystone.get(f"/projects/{quote(project_id, safe='')}", raise_exc=True)
            return str(answer.json()["project"]["name"])
        return None

    return lambda subject: Label(subject.project_id, name_of(subject.project_id))


def by_flavor(flavors: dict[str, Flavor]) -> Labeller:
    """A server keeps its flavor's name, but not its id."""

    @cache
    def label(name: str | None, own: Flavor | None) -> Label:
        current = flavors.get(name or "")
        # A flavor that was made anew under the same name must not lend the server its id.
        if not current or (own and flavor_resources(own) != flavor_resources(current)):
            return Label(None, name)
        return Label(current.id, name)

    return lambda subject: label(subject.flavor_name, subject.flavor)


class PoolLabels:
    """Gives a host to the pool that governed it last in the period, by today's aggregates."""

    def __init__(self, audits: Sequence[Json], policy: Policy, period: Period) -> None:
        pools, self._ends = [], {}
        for row in audits:
            audit = AuditRecord.parse(row)
            start, end = max(audit.created, audit.start or 0), _end_of(audit, row)
            if audit.continuous and start < period.end and end >= period.start:
                # It counts as it was while it ran, even if it has been cancelled since.
                ran = replace(audit, state="ONGOING") if audit.state == "CANCELLED" else audit
                pools.append(replace(ran.as_pool(), name=_first_name(audit), created=start))
                self._ends[audit.id] = min(end, period.end)
        self._policy = policy.with_pools(pools)
        # A change to the audit file can replace an audit. It is still one pool, with the last id.
        last = {each.name: each.id for each in sorted(pools, key=lambda each: each.created)}
        self._labels = {each.id: Label(last[each.name], each.name) for each in pools}

    @classmethod
    def read(cls, clients: Clients, policy: Policy, period: Period) -> "PoolLabels":
        with reading("Watcher"):
            audits = clients.watcher.standing_audits(archived=True, strategy=PREEMPTION_STRATEGY)
        return cls(audits, policy, period)

    def __call__(self, subject: Subject) -> Label:
        if own := self._labels.get(subject.audit_id or ""):
            return own
        # The first governs among those that lasted equally long.
        ids = [each.pool.id for each in self._policy.covering(subject.host or "")]
        return self._labels[max(ids, key=self._ends.__getitem__)] if ids else Label(None, None)

    def doubts(self) -> list[str]:
        return [
            f"Pool {each.name} gets no hours, since its hosts cannot be told: {each.fault}"
            for each in self._policy.pools
            if each.hosts is None
        ]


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
