"""Finds the spot servers whose age has begun anew: by a resize, or on return from a preemption."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import InstanceAction, Server
from watcher_preemptible.model.cloud import UNCONFIRMED, Instance
from watcher_preemptible.readers.cache import Renewal


def with_renewed_ages(
    clients: Clients,
    instances: Sequence[Instance],
    servers: Mapping[str, Server],
    born_by: Callable[[Instance], Iterable[float]],
    known: dict[str, Renewal],
    owners_shelves: Mapping[str, Collection[float]],
) -> list[Instance]:
    """Return the instances with the times of their last resize and resumption, where those matter.

    ``born_by`` gives the times that decide whether a server has reached its minimum and maximum
    age. ``known`` keeps the answers, each until its server is launched again. ``owners_shelves``
    has the times at which each one's owner shelved it under a notice.
    """

    def is_doubtful(instance: Instance) -> bool:
        # Either moves the time of its launch. So does a rebuild, which must not renew anything.
        launched = servers[instance.id].launched
        crosses = any(instance.born <= moment < launched for moment in born_by(instance))
        return crosses or instance.status == UNCONFIRMED

    def renewed(instance: Instance) -> Instance:
        server, renewal = servers[instance.id], known.get(instance.id)
        if not renewal or renewal.launched != server.launched:
            orders, under_notice = (
                clients.nova.done_to(server.id),
                owners_shelves.get(server.id, ()),
            )
            renewal = known[server.id] = renewal_of(server, orders, under_notice)
        resumed = max(filter(None, (instance.resumed, renewal.resumed)), default=None)
        return replace(instance, resumed=resumed, resized=renewal.resized)

    doubtful = [each for each in instances if each.flavor.preemptible and is_doubtful(each)]
    found = {each.id: each for each in clients.concurrently(renewed, doubtful)} if doubtful else {}
    return [found.get(each.id, each) for each in instances]


def renewal_of(
    server: Server, newest_first: Sequence[InstanceAction], under_notice: Collection[float]
) -> Renewal:
    """Return when its age last began anew, by the orders that have not failed.

    An owner's shelve was a preemption only if its time is among those ``under_notice``.
    """
    resumed = resized = before_last_move = None
    was_preempted = False
    for action in reversed(newest_first):
        at = min(action.ended, server.launched)
        if action.kind == "shelve":
            was_preempted = action.project_id != server.project_id or action.began in under_notice
        elif action.kind == "unshelve" and was_preempted:
            resumed = at
        elif action.kind == "resize":
            # Nova does not show the old flavor, so any resize may be the one that made it spot.
            before_last_move, resized = resized, at
        elif action.kind == "migrate":
            before_last_move = resized
        elif action.kind == "revertResize":
            resized = before_last_move
    is_only_migrated = server.status == UNCONFIRMED and resized == before_last_move
    return Renewal(server.launched, resumed, None if is_only_migrated else resized)
