"""The servers that are on the cells' hosts. A long list is kept by its changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.sharing import SharedReads
from watcher_preemptible.common.times import OVERLAP_SECONDS
from watcher_preemptible.readers.cache import FULL_REFRESH_SECONDS

# A query returns this many in no time.
FEW_SERVERS = 500


@dataclass(frozen=True)
class _Listed:
    by_id: Mapping[str, Server]
    at: float
    whole_at: float


class ServerList:
    """``changes`` also counts the servers that are on a host. One that went comes without."""

    def __init__(
        self,
        whole: Callable[[list[Any]], list[Server]],
        changes: Callable[[list[Any], float], tuple[list[Server], int]],
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._whole, self._changes, self._clock = whole, changes, clock
        self._reads = SharedReads()
        self._listed: dict[tuple[str, ...], _Listed] = {}

    def read(self, cells: list[Any]) -> list[Server]:
        key = tuple(cell.uuid for cell in cells)

        def update() -> list[Server]:
            self._listed[key] = listed = self._updated(self._listed.get(key), cells)
            return list(listed.by_id.values())

        return self._reads.read(key, update)

    def _updated(self, known: _Listed | None, cells: list[Any]) -> _Listed:
        now = self._clock.now()
        if known and len(known.by_id) > FEW_SERVERS and now < known.whole_at + FULL_REFRESH_SECONDS:
            changed, count = self._changes(cells, known.at - OVERLAP_SECONDS)
            by_id = dict(known.by_id)
            for server in changed:
                by_id.pop(server.id, None)
            by_id.update((server.id, server) for server in changed if server.host)
            # A deleted server's row may have been archived before we saw it.
            if len(by_id) == count:
                return _Listed(by_id, now, known.whole_at)
        return _Listed({server.id: server for server in self._whole(cells)}, now, now)
