"""Reads what reservations still need: how many of their servers have come, and their room."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.moving.movers import any_movable
from watcher_preemptible.engine.moving.reserved import reserved_from_moves
from watcher_preemptible.engine.reserving.view import as_seen_by
from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Summary
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.occurrence import (
    CreatedServer,
    Occurrence,
    overlapping,
    still_to_come,
)
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy


@dataclass(frozen=True)
class OtherReservations:
    """Both ways to read the whole cloud are used only if a reservation bears on the decision."""

    clients: Clients
    read_whole: Callable[[], Cloud]
    read_summary: Callable[[], Summary]

    def left_out_of(
        self, cloud: Cloud, policy: Policy, parameters: Parameters, victims: Collection[str]
    ) -> Cloud:
        """Return a cloud that leaves them their room. ``victims`` are a running plan's."""
        now, own = cloud.taken_at, parameters.occurrence
        occurrences = policy.occurrences(now, beside=own)
        # A report may be saved, and then serves any target.
        may_move = parameters.seeks_moves or (parameters.may_move and not parameters.has_target)
        whole = self.read_whole() if own and overlapping(own, occurrences) else None
        if not (whole or (occurrences and may_move and any_movable(cloud.instances))):
            return cloud
        everywhere = Usage(whole or self.read_summary())
        left = read_still_to_come(self.clients, occurrences, now, on_their_way=True)

        # 1. A reservation's decision does without what the others need.
        counted = [own] if own else []
        if whole and (mine := next((each for each in left if each.id == own), None)):
            cloud, counted = as_seen_by(mine, cloud, left, whole, victims)

        # 2. No move takes the room of any that is left.
        reserved = reserved_from_moves(cloud, Admission((), left, now), everywhere, counted)
        return replace(cloud, reserved=reserved)


def read_still_to_come(
    clients: Clients, occurrences: Sequence[Occurrence], now: float, on_their_way: bool
) -> list[Occurrence]:
    """Return the occurrences without the servers that have a host.

    Race: a server holds its room before it has a host. One who preempts reads Placement first, and
    counts those ``on_their_way`` too, so that none is taken as use and as still to come.
    """
    began: dict[Flavor, float] = {}
    for each in (each for each in occurrences if each.start <= now):
        began[each.flavor] = min(each.start, began.get(each.flavor, each.start))

    def created_with(flavor: Flavor) -> list[Server]:
        return clients.nova.servers_created_since(flavor, began[flavor])

    servers = [each for some in clients.concurrently(created_with, began) for each in some]
    return still_to_come(occurrences, created_among(servers, on_their_way))


def created_among(servers: Iterable[Server], on_their_way: bool = False) -> list[CreatedServer]:
    """Return those that can count towards a reservation."""
    return [
        CreatedServer(each.flavor.name, each.project_id, each.created)
        for each in servers
        if (each.host and each.status != SOFT_DELETED) or (on_their_way and each.status == "BUILD")
    ]
