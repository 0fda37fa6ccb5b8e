"""Keeps servers out of room that a cycle would win back from others, or could not win back.

For spot servers that is the pools' headroom and every reservation's room. For on-demand servers it
is the room of other projects' reservations.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from nova import exception
from oslo_log import log

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.readers.mirror.use import UseMirror
from watcher_preemptible.scheduler import connection, refusals
from watcher_preemptible.scheduler.admission.followed_policy import FollowedPolicy
from watcher_preemptible.scheduler.admission.room_check import RoomCheck
from watcher_preemptible.scheduler.admission.roomy_hosts import RoomyHosts
from watcher_preemptible.scheduler.nova_compat import arrivals, database, hooks

LOG = log.getLogger(__name__)


class HeadroomAdmission:
    """Keep one: it remembers the pools, the reservations and the hosts' use."""

    def __init__(self) -> None:
        hooks.check_hooks(hooks.DATABASE_HOOKS)
        hooks.check_hooks(arrivals.HOOKS)
        self.policy = FollowedPolicy()
        self._roomy_hosts = RoomyHosts()

    def limits(
        self,
        spec: Any,
        offered: Collection[Any],
        summaries: Mapping[str, Json] | None = None,
        waiting: Collection[str] = (),
    ) -> dict[str, int]:
        """Return how many of a request's servers a host may take, for each that may not take all.

        ``offered`` are the states of Nova's hosts, and ``summaries`` those that came with its
        allocation candidates. ``waiting`` are the servers that wait for room. Raises
        ``NoValidHost`` if a spot server cannot be checked.
        """
        flavor = database.flavor_of(spec.flavor)
        if not (offered and (policy := self.policy.binding(flavor))):
            return {}
        check = RoomCheck(spec, flavor, offered, waiting, self._mirror, self._roomy_hosts)
        try:
            kept = check.kept(policy, summaries or {})
            # Nobody is refused for a pool or a reservation that has changed since it was read.
            if kept and (latest := self.policy.latest()) is not policy:
                kept = check.kept(latest, {}) if latest else []
        except CloudUnreadable as error:
            LOG.warning(
                "Cannot tell which headroom or reserved room server %s must leave free: %s",
                spec.instance_uuid,
                error,
            )
            if flavor.preemptible:
                raise exception.NoValidHost(reason=refusals.SERVICE_FAILED) from None
            return {}  # The reservation's next cycle makes up for it.
        limits: dict[str, int] = {}
        for each in kept:
            LOG.info(
                "Server %s may not use the room that %s keeps: %s",
                spec.instance_uuid,
                each.keeper,
                each.why,
            )
            for host, most in (*each.limits.items(), *((host, 0) for host in each.hosts)):
                limits[host] = min(most, limits.get(host, most))
        return {host: most for host, most in limits.items() if host in check.offered}

    @cached_property
    def _mirror(self) -> UseMirror:
        return UseMirror(connection.new_clients(), arrivals.node_states)
