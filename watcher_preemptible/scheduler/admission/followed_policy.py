"""The policy as admission needs it: a few seconds old at most, and read only if it keeps room."""

import threading
import time
from collections.abc import Sequence
from functools import cached_property

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.engine.targets.admission import keeps_room
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import owners_by_host
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.policy import PolicyReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.scheduler import connection
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible.scheduler.nova_compat import arrivals, database

# How long an on-demand boot waits for a slow Watcher, before it goes by what was last known.
_ON_DEMAND_PATIENCE = 2


class FollowedPolicy:
    """While there are reservations, a thread keeps it fresh. Otherwise the boots do."""

    def __init__(self) -> None:
        self._cache = CloudCache()
        self._policy = Fresh("pools", self._read_policy, None, FRESH_SECONDS)
        self._reservations = Fresh[list[Reservation]](
            "reservations", lambda: self._records.reservations(time.time()), [], FRESH_SECONDS
        )
        #: Held by that thread.
        self._following = threading.Lock()

    def reservations(self) -> Sequence[Reservation]:
        """Return them, or else what Watcher last gave."""
        patience = 0 if self._following.locked() else _ON_DEMAND_PATIENCE
        if (found := self._reservations.get(patience=patience)) and self._following.acquire(False):
            self._clients.in_background(self._follow)
        return found

    def binding(self, flavor: Flavor) -> Policy | None:
        """Return the policy, if it may keep any room from that flavor."""
        reservations = self.reservations()
        if not _is_any_near(reservations):
            return self._policy.get() if flavor.preemptible else None
        policy = self._policy.value
        if policy and policy.reservations == reservations:
            return policy
        return self._policy.get(0, None if flavor.preemptible else _ON_DEMAND_PATIENCE)

    def latest(self) -> Policy | None:
        """Return it as it was a second ago."""
        return self._policy.get(max_age=1)

    def _follow(self) -> None:
        try:
            while reservations := self._reservations.get():
                if _is_any_near(reservations):
                    self._policy.get()
                time.sleep(FRESH_SECONDS / 10)
        finally:
            self._following.release()

    def _read_policy(self) -> Policy | None:
        """Return the policy, if any pool or reservation keeps room."""
        now, clients = time.time(), self._clients
        pools, reservations = clients.together(
            lambda: self._records.pools(now), lambda: self._reservations.get(max_age=1)
        )
        targets = list(filter(None, (each.valid_parameters() for each in pools if each.acts)))
        if not (any(map(keeps_room, targets)) or any(each.acts for each in reservations)):
            return None
        nodes = {node.host: node.hypervisor_hostname for node in arrivals.all_nodes()}
        # Owners matter only to the room for certain servers, and not to a percentage.
        needs_owners = reservations or any(each.has_request for each in targets)
        return PolicyReader(clients, self._cache, now).around(
            Places(dict.fromkeys(nodes, ""), [], nodes),
            pools,
            database.current_flavors(),
            owners_by_host(clients.nova.aggregates() if needs_owners else ()),
            reservations,
        )

    @cached_property
    def _clients(self) -> Clients:
        clients = connection.new_clients()
        clients.limit_calls(FRESH_SECONDS)  # A Watcher that hangs must not hold up boots.
        return clients

    @cached_property
    def _records(self) -> ApiRecords:
        return ApiRecords(self._clients)


def _is_any_near(reservations: Sequence[Reservation]) -> bool:
    return any(each.may_keep_out_on_demand(time.time()) for each in reservations)
