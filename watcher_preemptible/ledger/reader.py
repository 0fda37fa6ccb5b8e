"""A reader whose hosts and servers come from the ledger. It serves reports, never a preemption."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.ledger.present import Present
from watcher_preemptible.model.request import Request
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers.cache import Renewal
from watcher_preemptible.readers.group_members import with_group_rule
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.observation import Observation
from watcher_preemptible.readers.topology import Topology, check_mostly_up
from watcher_preemptible.records.api import ApiRecords


class LedgerReader(LiveReader):
    """It reads the pools, the flavors and the latest actions afresh, since those are few."""

    def __init__(self, clients: Clients, present: Present, as_of: float) -> None:
        super().__init__(clients, ApiRecords(clients))
        self._present, self.as_of = present, as_of
        self._memory.renewals.update(
            (key, Renewal(each.server.launched, each.notes.resumed, each.notes.resized))
            for key, each in present.servers.items()
        )

    def places(self) -> Places:
        return self._present.hosts.topology.places

    def _read_topology(self, scope: Scope) -> Topology:
        self._policies.check(scope)
        whole = self._present.hosts.topology
        topology = whole.of(scope.hosts(*whole.places))
        check_mostly_up(list(topology.hosts.values()))
        return topology

    def _observe(
        self,
        whole: Topology,
        policy: Policy,
        parameters: Parameters,
        requests: Sequence[Request],
        named: Collection[str],
        needs_all: bool,
        just_read: Collection[Server],
    ) -> Observation:
        seen, names = self._present.observation, {each.name for each in whole.providers}
        held = {
            consumer: parts
            for consumer, everywhere in seen.held.items()
            if (parts := {name: each for name, each in everywhere.items() if name in names})
        }
        return replace(seen, topology=whole, held=held, listed_hosts=frozenset(whole.hosts))

    def _with_groups(self, seen: Observation, policy: Policy, scope: Scope) -> Observation:
        """Add the groups. Members out of scope free nothing, so a report does without them."""
        ruled = with_group_rule(seen.servers, policy)
        groups = {each.id: self._present.servers[each.id].notes.group for each in ruled}
        return replace(seen, group_ids={key: each["id"] for key, each in groups.items() if each})
