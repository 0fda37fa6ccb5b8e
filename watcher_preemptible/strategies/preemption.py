"""The ``workload_preemption`` strategy."""

import copy
from collections.abc import Mapping
from typing import Any

from watcher_preemptible.engine import schema
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import REQUEST, Victim
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.text import plain
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.readers.queue import RequestOver, check_expiry, still_wanted
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.records.model import ACTION_TYPES, NOTICE_TYPE, PREEMPTION_STRATEGY
from watcher_preemptible.runtime import connection
from watcher_preemptible.strategies.base import Outcome, Strategy


class WorkloadPreemption(Strategy):
    """Deletes or shelves just enough preemptible instances to meet the audit's targets.

    It needs no metrics and no notifications. When the cloud cannot be read whole, or the
    parameters are invalid, it preempts nothing and says why in the audit's status message.
    """

    NOTHING_DONE = "Nothing preempted"

    @classmethod
    def get_name(cls) -> str:
        return PREEMPTION_STRATEGY

    @classmethod
    def get_display_name(cls) -> str:
        return "Workload Preemption"

    @classmethod
    def get_schema(cls) -> schema.Schema:
        return copy.deepcopy(schema.PREEMPTION)

    def outcome(self, values: Mapping[str, Any]) -> Outcome:
        reader, parameters = connection.reader(), Parameters.parse(values)
        try:
            check_expiry(parameters)
            cloud = reader.read_if_idle(Scope.parse(self.audit_scope), parameters)
            cloud = cloud or self.allocation_collector.build(self.audit_scope, parameters).cloud
            parameters = still_wanted(reader.clients, parameters, cloud)
        except RequestOver as over:
            return Outcome(f"Nothing to preempt: {over}.")
        decision = decide(cloud, parameters)

        notice = max(
            (parameters.notice_for(v.instance.flavor) for v in decision.victims), default=0
        )
        zones = {host.name: host.zone for host in cloud.hosts}
        actions: list[tuple[str, dict[str, Any]]] = (
            [(NOTICE_TYPE, {"notice_seconds": notice})] if notice else []
        )
        for victim in decision.victims:
            inputs = {
                **_inputs(victim, parameters),
                "zone": zones[str(victim.instance.host)],
                "notice_seconds": notice,
            }
            actions.append(
                (ACTION_TYPES[victim.action], {k: v for k, v in inputs.items() if v is not None})
            )
        trouble = bool(decision.shortfalls or decision.warnings)
        return Outcome(decision.summary(), actions, decision.indicators, needs_attention=trouble)


def _inputs(victim: Victim, parameters: Parameters) -> dict[str, Any]:
    instance = victim.instance
    inputs: dict[str, Any] = {
        "resource_id": instance.id,
        "resource_name": plain(instance.name),
        "project_id": instance.project_id,
        "host": instance.host,
        "flavor": instance.flavor.name,
        "resources": instance.resources(),
        "instance_created_at": to_text(instance.created),
        "cause": victim.cause,
        "reason": victim.reason,
    }
    if victim.cause == REQUEST:
        inputs["request_flavor"] = parameters.request_flavor
        inputs["request_servers"] = list(parameters.request_servers) or None
    return inputs
