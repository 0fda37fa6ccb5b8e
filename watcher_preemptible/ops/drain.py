"""Clears hosts of their spot servers, on the terms of each host's pool."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.clients.calls import API_ERRORS, describe
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.candidates import Reason, age, notice_owed
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.moving.movers import MOVE_WAIT_SECONDS
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.terms import Terms
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.live import EVERYTHING, LiveReader
from watcher_preemptible.readers.obstacles import OUTAGES
from watcher_preemptible.readers.servers import read_servers_on
from watcher_preemptible.records.activity import HOUR, SHUNNED
from watcher_preemptible.records.audit_client import AuditClient
from watcher_preemptible.records.audits import DRAIN_PREFIX
from watcher_preemptible.records.history import MOVED, PreemptionRow, displaced
from watcher_preemptible.records.model import MIGRATE
from watcher_preemptible.records.pause import PAUSED
from watcher_preemptible.records.schedulers import published
from watcher_preemptible.records.verdict import Kind

_ANSWER_SECONDS = 600
_ONCE = {
    Reason.ON_DEMAND: "never; migrate it",
    Reason.STUCK: "once its host is repaired",
    Reason.HOST_NOT_COUNTED: "once its host is up",
    Reason.MOVING: "once that has ended",
    Reason.LOCKED: "once it is unlocked",
    Reason.CANNOT_SHELVE: "once it is at rest",
    Reason.SOFT_DELETED: "once Nova reclaims it",
    Reason.POOL_WATCHES: "once its pool acts",
    Reason.POOL_UNRESOLVED: "once that pool is corrected",
    Reason.LEAVING: "now",
}


@dataclass(frozen=True)
class Prospect:
    """A server that is still on one of the hosts."""

    instance: Instance
    action: str | None
    """What a drain would do to it now, if anything."""
    reason: str
    could_go: str


class HostDrain:
    def __init__(self, reader: LiveReader, hosts: Sequence[str]) -> None:
        self._reader, self._hosts = reader, sorted(set(hosts))
        for host in set(hosts) - reader.policy(Parameters()).places.nodes.keys():
            raise InvalidParameters(f"no compute host is named {plain(host, 80)}")
        # In no pool, a host has the terms of nova.conf, even while the schedulers are stopped.
        written = next((each.written for each in published(reader.clients.watcher)), {})
        self._values = {**written, "drain_hosts": self._hosts}
        self._parameters = replace(Parameters.parse(self._values), overrides=frozenset())
        self.enabled: list[str] = []
        """Those of the hosts on which new servers can still land, as of the last look."""

    def prospects(self) -> list[Prospect]:
        cloud = self._reader.read(EVERYTHING, self._parameters)
        paused = self._reader.records.pause()
        self.enabled = [h.name for h in cloud.hosts if h.name in self._hosts and h.enabled]
        decision = decide(cloud, self._parameters)
        going = {victim.instance.id: victim.action for victim in decision.victims}
        routes = {move.instance.id: move.destination for move in decision.moves}
        reasons = {i.id: why for why, some in decision.passed_over.items() for i in some}

        def prospect(instance: Instance) -> Prospect:
            terms = cloud.terms.get(instance.host, self._parameters)
            why = reasons.get(instance.id, Reason.ON_DEMAND)
            # A cap on one plan only spreads the victims over several.
            if why is Reason.OVER_THE_CAP and _fits_a_later_plan(cloud, terms, len(going)):
                going[instance.id] = terms.action_for(instance.flavor)
            if instance.id not in going and instance.id not in routes:
                return Prospect(
                    instance, None, why.about(instance), _when(why, instance, cloud, terms)
                )
            if paused:
                return Prospect(instance, None, PAUSED, "once it is unpaused")
            if instance.id in routes:
                reason = f"{routes[instance.id]} has room for it"
                return Prospect(instance, MIGRATE, reason, "now")
            notice = notice_owed(instance, terms)
            when = f"after a notice of {notice} s" if notice else "now"
            return Prospect(instance, going[instance.id], "its host is drained", when)

        return [prospect(each) for each in cloud.instances if each.host in self._hosts]

    def run(self, show: Callable[[PreemptionRow], None]) -> Iterator[PreemptionRow]:
        """Run plans for as long as they take somebody, and yield their victims and moves."""
        audits = AuditClient(self._reader.clients)
        # Not for ever, on a host where new spot servers keep landing.
        left = sum(s.flavor.preemptible for s in read_servers_on(self._reader.clients, self._hosts))
        try:
            while left > 0:
                yield from (rows := self._run_plan(audits, show))
                # A move that has failed is remembered, so the next plan tries something else.
                failed = sum(row.action == MIGRATE and row.outcome == "failed" for row in rows)
                taken = sum(
                    row.outcome == MOVED or bool(row.at and not row.destination) for row in rows
                )
                left = left - taken if taken or failed else 0
        except BaseException as error:
            with contextlib.suppress(*API_ERRORS):
                audits.cancel_plan(even_running=True)
            if isinstance(error, API_ERRORS):
                raise PreemptibleError(f"Watcher failed: {describe(error)}") from None
            raise

    def _run_plan(
        self, audits: AuditClient, show: Callable[[PreemptionRow], None]
    ) -> list[PreemptionRow]:
        audits.ask_pools(f"{DRAIN_PREFIX}{self._hosts[0][:40]}", self._values)
        if not (verdict := REAL_CLOCK.wait_until(audits.verdict, _ANSWER_SECONDS)):
            raise PreemptibleError(f"audit {audits.audit_id} did not end in time")
        if verdict.kind is Kind.FAULT:
            raise PreemptibleError(verdict.message)
        if verdict.kind is not Kind.PLANNED:
            return []
        audits.start(verdict.plan_id)
        rows: dict[str, PreemptionRow] = {}

        def ended() -> str | None:
            state = audits.state_at_end(verdict.plan_id)  # First, so that the rows are final.
            for row in displaced(audits.actions()):
                if row.action_id not in rows or rows[row.action_id].outcome != row.outcome:
                    show(row)
                rows[row.action_id] = row
            return state

        if REAL_CLOCK.wait_until(ended) == "CANCELLED":
            raise PreemptibleError(f"plan {verdict.plan_id} was cancelled")
        return list(rows.values())


def _fits_a_later_plan(cloud: Cloud, terms: Terms, going: int) -> bool:
    hourly = terms.max_preemptions_per_hour
    within = hourly is None or cloud.preemptions_last_hour + going < hourly
    return within and terms.max_preemptions != 0


def _when(why: Reason, instance: Instance, cloud: Cloud, terms: Terms) -> str:
    now = cloud.taken_at
    if why is Reason.TOO_YOUNG:
        return to_text(int(now - age(instance, now) + terms.min_age_for(instance.flavor)) + 1)
    if why is Reason.MOVED_LATELY:
        return to_text(int(cloud.mobility_of(instance).moved_at or now) + MOVE_WAIT_SECONDS + 1)
    hourly_cap = why is Reason.OVER_THE_CAP and terms.max_preemptions_per_hour
    if (hourly_cap and terms.max_preemptions != 0) or instance.protected in SHUNNED:
        return f"by {to_text(int(now) + HOUR)}"
    if instance.protected in OUTAGES:
        return "once that is repaired"
    return _ONCE.get(why, "not on these terms; migrate it")
