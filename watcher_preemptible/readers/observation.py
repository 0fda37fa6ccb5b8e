"""What Nova and Placement show of some hosts.

Whatever leaves shows in our records, then in Nova, and last in Placement. Read in that order, it
cannot be missed as leaving and still be counted as use.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.readers.placement import Allocations, Summaries
from watcher_preemptible.readers.topology import Topology


@dataclass(frozen=True)
class Observation:
    topology: Topology
    servers: list[Server]
    held: Allocations
    summaries: Summaries
    listed_hosts: frozenset[str] = frozenset()
    """Those of which it has every server, in a read that is not confined to a boot's hosts."""
    group_ids: Mapping[str, str] = field(default_factory=dict)
    """The server group of each server that is in one, and whose flavor has a rule for groups."""
