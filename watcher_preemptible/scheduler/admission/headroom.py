"""Keeps spot servers out of the pools' headroom, where a cycle would take an older one for them."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from nova import exception
from nova.scheduler import utils
from oslo_log import log

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.clock import wait_until
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.engine.targets.admission import KeptRoom, keeps_room, kept_room
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.flavor import is_preemptible
from watcher_preemptible.model.request import Operation
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.mirror.use import UseMirror
from watcher_preemptible.readers.policy import PolicyReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.scheduler import connection, refusals
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible.scheduler.nova_compat import arrivals, database, hooks
from watcher_preemptible.scheduler.operation import operation_of

LOG = log.getLogger(__name__)

# A migration or an evacuation adds nothing to the cloud's use. A resize holds both its sizes.
_ADDING = (Operation.BOOT, Operation.UNSHELVE, Operation.RESIZE)
# How long to wait for earlier spot servers to land. Scheduling one takes about a second.
_LANDING_SECONDS = 10


class HeadroomAdmission:
    """Keep one: it remembers the pools and the hosts' use."""

    def __init__(self) -> None:
        hooks.check_hooks(hooks.DATABASE_HOOKS)
        hooks.check_hooks(arrivals.HOOKS)
        self._cache = CloudCache()
        self._policy = Fresh("pools", self._read_policy, None, FRESH_SECONDS)

    def closed_hosts(
        self, spec: Any, offered: Collection[str], summaries: Mapping[str, Json] | None = None
    ) -> set[str]:
        """Return those of the offered hosts that a request must leave alone.

        ``summaries`` are those that came with Nova's allocation candidates. Raises
        ``NoValidHost`` if the hosts' use cannot be read.
        """
        if not (offered and is_preemptible(spec.flavor.extra_specs)):
            return set()
        if not (policy := self._policy.get()) or not (asked := _asked(spec)):
            return set()
        try:
            kept = self._kept(spec, asked, policy, set(offered), summaries or {})
            # Nobody is refused for a pool that has changed since it was last read.
            if kept and (latest := self._policy.get(max_age=1)) is not policy:
                kept = self._kept(spec, asked, latest, set(offered), {}) if latest else []
        except CloudUnreadable as error:
            LOG.warning("Spot server %s is refused: %s", spec.instance_uuid, error)
            raise exception.NoValidHost(reason=refusals.SERVICE_FAILED) from None
        for each in kept:
            server = spec.instance_uuid
            LOG.info("Spot server %s is kept from pool %s: %s", server, each.pool, each.why)
        return {host for each in kept for host in each.hosts if host in offered}

    def _kept(
        self,
        spec: Any,
        asked: Counter[str],
        policy: Policy,
        offered: set[str],
        summaries: Mapping[str, Json],
    ) -> list[KeptRoom]:
        """Count the earlier spot servers that have no host yet as if each landed in every pool.

        Two that are scheduled together would otherwise both take the last of the room. Where that
        count decides, wait for them: they may land elsewhere, or be refused.
        """
        kept: list[KeptRoom] = []

        def is_settled() -> bool:
            # In this order, so that a server which lands in between counts twice, and never not.
            earlier = arrivals.spot_before(spec.instance_uuid)
            usage = Usage(self._mirror.read(summaries))

            def kept_from(amounts: Mapping[str, int]) -> list[KeptRoom]:
                return [k for k in kept_room(usage, amounts, policy) if k.hosts & offered]

            kept[:] = kept_from({name: asked[name] + earlier[name] for name in asked})
            return not (kept and earlier) or kept == kept_from(asked)

        wait_until(is_settled, _LANDING_SECONDS)
        return kept

    def _read_policy(self) -> Policy | None:
        """Return the policy, if any pool keeps room."""
        now = time.time()
        pools = ApiRecords(self._quick_clients).pools(now)
        if not any(map(_keeps_room, pools)):
            return None
        nodes = {node.host: node.hypervisor_hostname for node in arrivals.all_nodes()}
        own = Places(dict.fromkeys(nodes, ""), [], nodes)
        reader = PolicyReader(self._quick_clients, self._cache, now)
        return reader.around(own, pools, database.current_flavors())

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


def _asked(spec: Any) -> Counter[str]:
    """Return what a request adds to the cloud's use."""
    if (operation := operation_of(spec.instance_uuid, spec)) not in _ADDING:
        return Counter()
    count = spec.num_instances if operation is Operation.BOOT else 1
    each = utils.ResourceRequest.from_request_spec(spec).merged_resources()
    return Counter({name: count * amount for name, amount in each.items()})
