"""Holds each project to our limits in Keystone."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from nova import exception
from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.model.request import Operation
from watcher_preemptible.policy.quota import Limits
from watcher_preemptible.readers.limits import read_limits
from watcher_preemptible.scheduler import connection, refusals
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible.scheduler.admission.excess import excess
from watcher_preemptible.scheduler.nova_compat import hooks, project_usage
from watcher_preemptible.scheduler.operation import operation_of

LOG = log.getLogger(__name__)

# A shelved server has counted all along.
_ADDING_NOTHING = (Operation.UNSHELVE, Operation.EVACUATION, Operation.MIGRATION)


class QuotaAdmission:
    """Refuses a boot or a resize that would take its project over one of our limits."""

    def __init__(self) -> None:
        hooks.check_hooks(hooks.DATABASE_HOOKS)
        hooks.check_hooks(project_usage.HOOKS)
        self._limits = Fresh("limits", lambda: read_limits(self._clients), Limits(), FRESH_SECONDS)

    def enforce(self, spec: Any, servers: Collection[str]) -> None:
        """Raise ``NoValidHost``, which alone can carry a reason to the server's owner."""
        if not (limits := self._limits.get().of(spec.project_id)):
            return
        each = project_usage.of_one_server(spec)
        if limits.keys().isdisjoint(each):
            return
        if operation_of(spec.instance_uuid, spec) in _ADDING_NOTHING:
            return
        if over := excess(limits, project_usage.of_project(spec.project_id), servers, each):
            LOG.info("Server %s is refused: %s", spec.instance_uuid, over)
            raise exception.NoValidHost(reason=refusals.over_quota(over))

    @cached_property
    def _clients(self) -> Clients:
        clients = connection.new_clients()
        clients.limit_calls(FRESH_SECONDS)  # A Keystone that hangs must not hold up boots.
        return clients
