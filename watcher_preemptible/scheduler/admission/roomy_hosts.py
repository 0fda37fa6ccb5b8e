"""Where the reservations' room was last seen, so that a boot need not look at every host."""

from collections.abc import Sequence
from itertools import islice

from watcher_preemptible.engine.targets.kept_room import hosts_with_room
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.occurrence import Occurrence

# For each reservation, so many hosts are kept beyond one for each of its servers.
_SPARE_HOSTS = 50


class RoomyHosts:
    """It only proposes. Whether those hosts still have the room is read afresh each time."""

    def __init__(self) -> None:
        self.names = frozenset[str]()

    def note(self, occurrences: Sequence[Occurrence], everywhere: Usage) -> None:
        """Remember some hosts that have room for each one's servers."""
        requests = [each.request for each in occurrences]
        usage = everywhere.within(hosts_with_room(requests, everywhere))
        some = (islice(RequestFit(usage, r).by_host(), r.count + _SPARE_HOSTS) for r in requests)
        self.names = frozenset[str]().union(*some)
