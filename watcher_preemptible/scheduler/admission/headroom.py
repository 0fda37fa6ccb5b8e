"""Keeps servers out of room that a cycle would win back from others, or could not win back.

For spot servers that is the pools' headroom and every reservation's room. For on-demand servers it
is the room of other projects' reservations.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from nova import exception
from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.engine.targets.admission import (
    keeps_room,
)
from watcher_preemptible.model.host_owners import owners_by_host
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.mirror.use import UseMirror
from watcher_preemptible.readers.policy import PolicyReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.scheduler import connection, refusals
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible.scheduler.admission.room_check import RoomCheck
from watcher_preemptible.scheduler.nova_compat import arrivals, database, hooks

LOG = log.getLogger(__name__)


class HeadroomAdmission:
    """Keep one: it remembers the pools, the reservations and the hosts' use."""

    def __init__(self) -> None:
        hooks.check_hooks(hooks.DATABASE_HOOKS)
        hooks.check_hooks(arrivals.HOOKS)
        self._cache = CloudCache()
        self._for_spot = Fresh("pools", self._read_for_spot, None, FRESH_SECONDS)
        self._for_on_demand = Fresh("reservations", self._read_for_on_demand, None, FRESH_SECONDS)

    def follow_reservations(self) -> None:
        """Read them all the time from now on, so that no on-demand boot waits for Watcher."""
        self._for_on_demand.start()

    def limits(
        self,
        spec: Any,
        offered: Collection[str],
        summaries: Mapping[str, Json] | None = None,
        waiting: Collection[str] = (),
    ) -> dict[str, int]:
        """Return how many of a request's servers a host may take, for each that may not take all.

        ``summaries`` are those that came with Nova's allocation candidates. ``waiting`` are the
        servers that wait for room. Raises ``NoValidHost`` if a spot server cannot be checked.
        """
        flavor = database.flavor_of(spec.flavor)
        known = self._for_spot if flavor.preemptible else self._for_on_demand
        policy = known.value if known.is_started else known.get()
        self.follow_reservations()  # A stock scheduler has no other moment for that.
        if not (offered and policy):
            return {}
        check = RoomCheck(spec, flavor, set(offered), waiting, self._mirror)
        try:
            kept = check.kept(policy, summaries or {})
            # Nobody is refused for a pool or a reservation that has changed since it was read.
            if kept and (latest := known.get(max_age=1)) is not policy:
                kept = check.kept(latest, {}) if latest else []
        except CloudUnreadable as error:
            LOG.warning("Cannot tell what is kept from server %s: %s", spec.instance_uuid, error)
            if flavor.preemptible:
                raise exception.NoValidHost(reason=refusals.SERVICE_FAILED) from None
            return {}  # The reservation's next cycle makes up for it.
        limits: dict[str, int] = {}
        for each in kept:
            LOG.info("Server %s is kept from %s: %s", spec.instance_uuid, each.keeper, each.why)
            for host, most in (*each.limits.items(), *((host, 0) for host in each.hosts)):
                limits[host] = min(most, limits.get(host, most))
        return {host: most for host, most in limits.items() if host in offered}

    def _read_for_spot(self) -> Policy | None:
        """Return the policy, if any pool or reservation keeps room."""
        now, records = time.time(), ApiRecords(self._quick_clients)
        pools, reservations = self._quick_clients.together(
            lambda: records.pools(now), lambda: records.reservations(now)
        )
        keeps_any = any(map(_keeps_room, pools)) or any(each.acts for each in reservations)
        return self._policy_of(pools, reservations) if keeps_any else None

    def _read_for_on_demand(self) -> Policy | None:
        """Return the policy, if the time of some project's reservation is near."""
        now, records = time.time(), ApiRecords(self._quick_clients)
        reservations = records.reservations(now)
        is_near = any(each.may_keep_out_on_demand(now) for each in reservations)
        return self._policy_of(records.pools(now), reservations) if is_near else None

    def _policy_of(self, pools: Sequence[Pool], reservations: Sequence[Reservation]) -> Policy:
        nodes = {node.host: node.hypervisor_hostname for node in arrivals.all_nodes()}
        own, clients = Places(dict.fromkeys(nodes, ""), [], nodes), self._quick_clients
        reader = PolicyReader(clients, self._cache, time.time())
        # Owners matter only to room for certain servers, and a percentage needs no aggregates.
        needs_owners = reservations or any(map(_has_request, pools))
        owners = owners_by_host(clients.nova.aggregates()) if needs_owners else {}
        return reader.around(own, pools, database.current_flavors(), owners, reservations)

    @cached_property
    def _quick_clients(self) -> Clients:
        clients = connection.new_clients()
        clients.limit_calls(FRESH_SECONDS)  # A Watcher that hangs must not hold up boots.
        return clients

    @cached_property
    def _mirror(self) -> UseMirror:
        return UseMirror(connection.new_clients(), arrivals.node_states)


def _keeps_room(pool: Pool) -> bool:
    parameters = pool.acts and pool.valid_parameters()
    return bool(parameters and keeps_room(parameters))


def _has_request(pool: Pool) -> bool:
    parameters = pool.valid_parameters()
    return bool(parameters and parameters.has_request)
