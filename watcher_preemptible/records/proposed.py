"""Watcher's records as they would be, for a preview."""

from collections.abc import Sequence

from watcher_preemptible.clients import Clients
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.records.api import ApiRecords


class ProposedRecords(ApiRecords):
    """They have those pools and reservations in place of Watcher's."""

    def __init__(
        self, clients: Clients, pools: Sequence[Pool], reservations: Sequence[Reservation]
    ) -> None:
        super().__init__(clients)
        self._pools, self._reservations = list(pools), list(reservations)

    def pools(self, now: float) -> list[Pool]:
        return self._pools

    def reservations(self, now: float) -> list[Reservation]:
        return self._reservations
