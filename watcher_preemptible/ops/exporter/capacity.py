"""The cloud's headroom, what preemption could reclaim, and each audit's shortfall."""

import logging
import time
from collections.abc import Iterator

from cachetools import cached
from prometheus_client.core import Metric

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.engine.capacity import Capacity
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import DELETE
from watcher_preemptible.ops.exporter.audits import continuous_audits, is_running
from watcher_preemptible.ops.exporter.families import gauge
from watcher_preemptible.ops.exporter.reservations import reservation_metrics
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import EVERYTHING, LiveReader
from watcher_preemptible.readers.reclaimable import read_reclaimable
from watcher_preemptible.records.audits import PREEMPTION_STRATEGY, AuditRecord

LOG = logging.getLogger(__name__)

_AMOUNTS = {
    "capacity": "What the enabled, up hosts offer.",
    "free": "What is not allocated.",
    "on_demand": "What is allocated, but not to spot servers.",
    "reclaimable_now": "What the candidates for preemption hold.",
    "reclaimable_later": "What spot servers hold that are too young, moving or busy.",
}


def capacity_metrics(reader: LiveReader, min_instance_age: int | None) -> list[Metric]:
    given = {} if min_instance_age is None else {"min_instance_age": max(0, min_instance_age)}
    cloud, terms = read_reclaimable(reader, given)
    metrics = [*_by_zone(cloud, terms)]
    # Audits with one scope share one read.
    known = {repr((EVERYTHING, DELETE)): cloud}
    read = cached(known, key=lambda *asked: repr(asked))(reader.report)
    decisions, audits = {}, continuous_audits(reader.clients)
    for audit in audits:
        if is_running(audit) and audit["strategy_name"] == PREEMPTION_STRATEGY:
            try:
                parameters = AuditRecord.parse(audit).preemption()
                seen = read(Scope.parse(audit["scope"]), parameters.preemption_mode)
                decisions[audit["name"]] = decide(seen, parameters)
            except PreemptibleError as error:  # The audit meets it too, and shows as a fault.
                LOG.warning("No figures for the audit %r: %s", audit["name"], error)
    return [*metrics, *_by_audit(decisions), *reservation_metrics(reader, audits, time.time())]


def _by_zone(cloud: Cloud, parameters: Parameters) -> Iterator[Metric]:
    usage = Capacity(cloud, parameters).usage("zone")
    for name, description in _AMOUNTS.items():
        rows = [(each.group, each.resource_class, getattr(each, name)) for each in usage]
        yield gauge(name, description, ("zone", "resource_class"), rows)


def _by_audit(decisions: dict[str, Decision]) -> Iterator[Metric]:
    shares = [(name, share) for name, each in decisions.items() for share in each.headroom]
    labels = ("audit", "resource_class")
    yield gauge(
        "audit_target_ratio",
        "The share that the audit keeps free.",
        labels,
        [(name, s.resource_class, s.target / 100) for name, s in shares],
    )
    yield gauge(
        "audit_free_ratio",
        "The share that is free, or being freed, in the audit's scope.",
        labels,
        [
            (name, s.resource_class, s.percentage(s.free_before) / 100)
            for name, s in shares
            if s.capacity
        ],
    )
    yield gauge(
        "audit_shortfall",
        "What would still be missing after all that the audit may preempt now.",
        labels,
        [(name, s.resource_class, s.shortfall) for name, s in shares],
    )
    yield gauge(
        "audit_satisfiable",
        "1 if the audit could meet all its targets now.",
        ("audit",),
        [(name, each.satisfied) for name, each in decisions.items()],
    )
