"""When a server ran and when it was shelved, from Nova's record of it. No I/O."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_seconds

QUICK_BOOT_SECONDS = 300
"""A server that was last launched this soon after its creation is taken as launched once."""


@dataclass(frozen=True)
class NovaOrder:
    """One of Nova's instance actions."""

    kind: str
    start: float
    end: float
    request_id: str
    project_id: str | None

    @classmethod
    def parse(cls, body: Json) -> "NovaOrder":
        start, end = (
            to_seconds(body[k] or body["start_time"]) for k in ("start_time", "updated_at")
        )
        return cls(body["action"], start, end, body["request_id"], body["project_id"])


@dataclass(frozen=True)
class Stretch:
    start: float
    end: float
    shelved: bool
    shelve: NovaOrder | None
    """The order that ended this run, or began this time shelved."""


@dataclass(frozen=True)
class Life:
    server: Server
    launched: float
    """The last time: an unshelve, a resize and a rebuild each move it."""
    deleted: float

    @classmethod
    def parse(cls, body: Json) -> "Life | None":
        """Return ``None`` for a server that never started."""
        server = Server.parse(body)
        if not (launched := body["OS-SRV-USG:launched_at"]):
            return None
        deleted = math.inf
        if server.status == "DELETED":
            deleted = to_seconds(body["OS-SRV-USG:terminated_at"] or body["updated"])
        return cls(server, to_seconds(launched), deleted)

    @property
    def ends_shelved(self) -> bool:
        """A deleted server keeps its host, unless it was offloaded."""
        return self.server.is_shelved or not self.server.host

    def needs_orders(self, since: float) -> bool:
        """Whether it may have been shelved or resized since then. Orders cost a call a server."""
        relaunched = self.launched - self.server.created > QUICK_BOOT_SECONDS
        return self.ends_shelved or (relaunched and self.launched >= since)

    def stretches(self, orders: Sequence[NovaOrder]) -> list[Stretch]:
        """Cut it up, from its first launch to its end. ``orders`` are the oldest first."""
        found, at = [], self._first_launch(orders)
        for shelve, start, end in self._shelves(orders):
            # The times come from several clocks.
            start = min(max(start, at), self.deleted)
            end = min(max(end, start), self.deleted)
            found += [Stretch(at, start, False, shelve), Stretch(start, end, True, shelve)]
            at = end
        found.append(Stretch(at, self.deleted, False, None))
        return [each for each in found if each.start < each.end]

    def _first_launch(self, orders: Sequence[NovaOrder]) -> float:
        build = next((each.end - each.start for each in orders if each.kind == "create"), 0)
        return min(self.launched, self.server.created + build) if orders else self.launched

    def _shelves(
        self, orders: Sequence[NovaOrder]
    ) -> Iterator[tuple[NovaOrder | None, float, float]]:
        """An order can fail without a trace, so go by what followed it.

        Nova takes an unshelve only for a shelved server, and a shelve only for another. So of
        several like orders in a row, all but the last have failed.
        """
        shelve, unshelve = None, None
        for order in orders:
            if order.kind == "shelve":
                if shelve and unshelve:
                    yield shelve, shelve.start, unshelve.start
                shelve, unshelve = order, None
            elif order.kind == "unshelve":
                unshelve = order
        if self.ends_shelved:
            yield shelve, shelve.start if shelve else self.server.updated, self.deleted
        elif shelve and unshelve:
            yield shelve, shelve.start, unshelve.start
