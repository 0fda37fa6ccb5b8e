"""Whether the continuous audits run, and can do what they are asked to."""

import time
from collections.abc import Iterator
from dataclasses import replace

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.selection.cap import without_caps
from watcher_preemptible.ops.doctor.installation import Fault, Installation
from watcher_preemptible.ops.doctor.reservations import why_faulty
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    RESERVATION_STRATEGY,
    RETIRED_PREFIX,
    AuditRecord,
)
from watcher_preemptible.records.status import is_fault

_OVERDUE_SECONDS = 900


def not_working(installation: Installation) -> Iterator[Fault]:
    for audit in installation.audits:
        name, state = audit["name"], audit["state"]
        if state in ("FAILED", "CANCELLED") and not name.startswith(RETIRED_PREFIX):
            is_pool = audit["strategy_name"] == PREEMPTION_STRATEGY
            binds = ", but its terms and exclusions still apply" if is_pool else ""
            yield Fault(
                f"audit {name} is {state}, and will never run again{binds}",
                "Run 'openstack preemptible audit apply'. If it was meant to end, "
                f"rename it to start with '{RETIRED_PREFIX}'.",
                is_warning=state == "CANCELLED",
            )
        elif state not in ("PENDING", "ONGOING"):
            continue
        elif (due := _due(audit)) < time.time() - _OVERDUE_SECONDS:
            yield Fault(
                f"audit {name} was due at {to_text(due)}, and has not run",
                f"Restart watcher-decision-engine on {audit['hostname'] or 'any host'}.",
            )
        elif is_fault(audit["status_message"]):
            is_reservation = audit["strategy_name"] == RESERVATION_STRATEGY
            if is_reservation and why_faulty(installation, audit["uuid"]):
                continue  # The check of the reservations names it.
            yield Fault(
                f"audit {name} says: {audit['status_message']}",
                "Remove that cause. The audit then carries on by itself.",
            )


def unreachable_targets(installation: Installation) -> Iterator[Fault]:
    installation.cloud()  # If nothing can be read, say so once, and not for each audit.
    unresolved = {each.pool.id for each in installation.policy.pools if each.fault}
    for audit in installation.preempting_audits:
        if audit["uuid"] in unresolved:
            continue  # The check of the pools names it.
        try:
            if shortfalls := _shortfalls(installation, audit):
                yield Fault(
                    f"audit {audit['name']} falls short even if all spot servers go: {shortfalls}",
                    "Lower the target, widen the scope or add hosts. Until then a percentage "
                    "target preempts every spot server that brings it closer.",
                )
        except PreemptibleError as error:
            yield Fault(f"audit {audit['name']}: {error}", "Correct its parameters or its scope.")


def _due(audit: Json) -> float:
    times = (audit[key] for key in ("created_at", "start_time", "next_run_time"))
    return max(to_seconds(each) for each in times if each)


def _shortfalls(installation: Installation, audit: Json) -> str:
    """Decide as if time had lifted every minimum age and every limit on preemptions."""
    parameters = replace(AuditRecord.parse(audit).preemption(), victim_selection="preference")
    cloud = installation.cloud(audit["scope"], parameters.preemption_mode)
    aged = [replace(instance, created=-1e9, resumed=None) for instance in cloud.instances]
    decision = decide(*without_caps(replace(cloud, instances=aged), parameters, hourly_too=True))
    absent = [f"No host has {s.resource_class}." for s in decision.headroom if not s.capacity]
    return " ".join([*decision.shortfalls, *absent])
