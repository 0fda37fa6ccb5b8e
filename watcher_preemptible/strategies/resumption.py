"""The ``workload_resumption`` strategy."""

import copy
from collections.abc import Mapping
from typing import Any

from watcher_preemptible.engine import schema
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.engine.text import plain
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.readers.shelved import plan_resumption
from watcher_preemptible.records.model import RESUME_TYPE, RESUMPTION_STRATEGY
from watcher_preemptible.runtime import connection
from watcher_preemptible.strategies.base import Outcome, Strategy


class WorkloadResumption(Strategy):
    """Unshelves the instances that preemption shelved, longest waiting first.

    An instance comes back only if it fits on a host, and every percentage still holds with the
    margin added. One that its owner shelved, or that reached its maximum age, stays shelved.
    """

    NOTHING_DONE = "Nothing resumed"

    @classmethod
    def get_name(cls) -> str:
        return RESUMPTION_STRATEGY

    @classmethod
    def get_display_name(cls) -> str:
        return "Workload Resumption"

    @classmethod
    def get_schema(cls) -> schema.Schema:
        return copy.deepcopy(schema.RESUMPTION)

    def outcome(self, values: Mapping[str, Any]) -> Outcome:
        parameters = ResumptionParameters.parse(values)
        resumption = plan_resumption(connection.reader(), Scope.parse(self.audit_scope), parameters)
        actions = [
            (
                RESUME_TYPE,
                {
                    "resource_id": shelved.id,
                    "resource_name": plain(shelved.name),
                    "project_id": shelved.project_id,
                    "host": host,
                    "flavor": shelved.flavor.name,
                    "resources": {
                        need.resource_class: need.amount for need in shelved.demand.needs
                    },
                    "reason": f"has waited since {to_text(int(shelved.shelved_at))}, and fits",
                },
            )
            for shelved, host in resumption.resumed
        ]
        return Outcome(resumption.summary(), actions)
