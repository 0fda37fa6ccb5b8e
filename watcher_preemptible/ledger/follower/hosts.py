"""Follows the hosts, their aggregates and their providers' inventories."""

import math

from watcher_preemptible.clients import Clients
from watcher_preemptible.ledger.present import HOSTS, Present
from watcher_preemptible.ledger.store import Turn
from watcher_preemptible.ledger.stored_hosts import StoredHosts
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.readers.cache import Remembered
from watcher_preemptible.readers.placement import PlacementReader
from watcher_preemptible.readers.topology import TopologyReader

# No API tells which hosts have changed, so a round costs as much as the cloud is large.
_HOSTS_AN_INTERVAL = 50
_HYPERVISORS = "hypervisors"
# A new host has them listed at once. Otherwise they show only which hosts share a disk.
_HYPERVISORS_SECONDS = 3600


def rounds_apart(present: Present) -> int:
    """Return for how many rounds of the servers the hosts are read once."""
    count = len(present.hosts.topology.hosts) if HOSTS in present.documents else 0
    return max(1, math.ceil(count / _HOSTS_AN_INTERVAL))


def follow_hosts(clients: Clients, turn: Turn) -> None:
    present, settings, memory = turn.ledger.present(), ReadSettings(), Remembered(began=0)
    # What spares the slow reads is stored, since the next round may be another process's.
    if HOSTS in present.documents:
        providers, known = present.hosts.topology.providers, present.hosts.summaries
        memory.summaries = {provider.uuid: known[provider.name] for provider in providers}
    stored = present.documents.get(_HYPERVISORS)
    if stored and turn.began < stored["read_at"] + _HYPERVISORS_SECONDS * rounds_apart(present):
        memory.hypervisors = stored["key"], stored["by_id"]
    remembered = memory.hypervisors

    topology = TopologyReader(clients, memory).whole(
        settings.cpu_used_ratio, lately=turn.began - settings.host_grace_period
    )
    summaries = PlacementReader(clients, memory).summaries(topology.providers, exact=True)
    if memory.hypervisors and memory.hypervisors is not remembered:
        key, by_id = memory.hypervisors
        turn.save_document(_HYPERVISORS, {"key": key, "by_id": by_id, "read_at": turn.began})
    turn.save_document(HOSTS, StoredHosts(topology, summaries).stored())
