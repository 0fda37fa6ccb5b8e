"""All hosts and servers, from the cells' databases and from remembered capacities."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nova import servicegroup
from oslo_log import log
from oslo_utils import timeutils

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.sharing import SharedReads
from watcher_preemptible.model.cloud import Host, Inventory
from watcher_preemptible.readers.cache import FULL_REFRESH_SECONDS
from watcher_preemptible.readers.capacities import Capacities
from watcher_preemptible.scheduler import connection
from watcher_preemptible.scheduler.connection import SECTION
from watcher_preemptible.scheduler.nova_compat import database
from watcher_preemptible.scheduler.nova_compat.whereabouts import whereabouts_in
from watcher_preemptible.scheduler.server_list import ServerList
from watcher_preemptible.scheduler.waiting.departures import LiveCensus

LOG = log.getLogger(__name__)

REFRESH_SECONDS = 300
# Placement lists this many hosts in no time, so each request looks for changes.
_FEW_HOSTS = 50
# Longer than any sensible grace period. Watcher, which knows that, has the last word.
_SILENT_SECONDS = 3600
_ENDLESS = Inventory(2**40, 2**40)


@dataclass(frozen=True)
class _Known:
    at: float = 0
    provider_ids: Collection[str] = ()
    capacities: Capacities = field(default_factory=Capacities)


_reads = SharedReads()
_known = _Known()
_servers = ServerList(database.servers_in, database.server_changes_in)


def take_census(
    clients: Clients, cells: list[Any], zones: Mapping[str, str], traits: Collection[str]
) -> LiveCensus:
    """``traits`` are the request's. Hosts get what a provider might lend them."""
    key = tuple(cell.uuid for cell in cells)
    nodes = _reads.read(("nodes", key), lambda: database.nodes_in(cells))
    count = Counter(node.host for node in nodes)
    nodes = [node for node in nodes if count[node.host] == 1 and node.hypervisor_type != "ironic"]
    capacities, servers = clients.together(
        lambda: _capacities(clients, {node.uuid for node in nodes}),
        lambda: _servers.read(cells),
    )
    shared = capacities.shared
    pooled = dict.fromkeys(shared.capacity, _ENDLESS)
    is_up = servicegroup.API().service_is_up

    def host(node: Any) -> Host:
        own, tree = capacities.provisions[node.uuid], capacities.trees[node.uuid]
        up = is_up(node._mapping)
        sizes = {
            name: Inventory(size, min(size, node.vcpus) if name == "VCPU" else size)
            for name, size in tree.capacity.items()
        }
        heard = not (up or node.forced_down) and node.last_seen_up
        return Host(
            node.host,
            sizes | pooled,
            own.traits | (tree.traits | shared.traits).intersection(traits),
            zones.get(node.host),
            enabled=not node.disabled,
            up=up,
            lately_up=bool(heard and not timeutils.is_older_than(heard, _SILENT_SECONDS)),
            move_group=node.cell,
        )

    nodes = [node for node in nodes if node.uuid in capacities.trees]
    return LiveCensus(
        list(map(host, nodes)),
        {node.host: node.uuid for node in nodes},
        {node.host: node.hypervisor_hostname for node in nodes},
        servers,
        database.current_flavors(),
        whereabouts=partial(whereabouts_in, cells),
    )


def keep_census_fresh(host_manager: Any) -> None:
    def refresh_for_ever() -> None:
        while True:
            try:
                ids = {node.uuid for node in database.nodes_in(host_manager.enabled_cells)}
                if len(ids) > _FEW_HOSTS:
                    _refresh(connection.new_clients(), ids)
                    _servers.read(host_manager.enabled_cells)
            except CloudUnreadable as error:
                LOG.warning("Cannot read the hosts and their servers: %s", error)
            time.sleep(REFRESH_SECONDS)

    if SECTION.enabled:
        threading.Thread(target=refresh_for_ever, daemon=True).start()


def _capacities(clients: Clients, provider_ids: set[str]) -> Capacities:
    known = _known
    fresh = time.monotonic() < known.at + 2 * REFRESH_SECONDS
    if fresh and len(provider_ids) > _FEW_HOSTS and provider_ids.issubset(known.provider_ids):
        return known.capacities
    return _refresh(clients, provider_ids)


def _refresh(clients: Clients, provider_ids: set[str]) -> Capacities:
    global _known
    began, key = time.monotonic(), frozenset(provider_ids)
    same_period = began // FULL_REFRESH_SECONDS == _known.at // FULL_REFRESH_SECONDS
    known = _known.capacities if same_period else Capacities()
    capacities = _reads.read(key, lambda: known.refreshed(clients))
    _known = _Known(began, key, capacities)
    return capacities
