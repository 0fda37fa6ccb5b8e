"""What Nova's database shows of servers that come and go, sooner or cheaper than Placement does."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from nova import servicegroup
from nova.db.api import models as top_models
from nova.db.main import models
from oslo_utils import timeutils

from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.readers.mirror.use import NodeState
from watcher_preemptible.scheduler.nova_compat import database

_MARK = "vcpus memory_mb local_gb vcpus_used memory_mb_used local_gb_used running_vms"
HOOKS: Mapping[Any, str] = {
    models: " ".join(f"ComputeNode.{name}" for name in _MARK.split()) + " Instance.updated_at",
    top_models: "BuildRequest.instance_uuid BuildRequest.created_at",
}
# A server that has had no host for longer than this was left behind by a conductor that died.
_LONGEST_SCHEDULING = timedelta(seconds=60)
_SEEKING_TASKS = ("unshelving", "resize_prep")


def all_nodes(hosts: Collection[str] | None = None) -> list[Any]:
    """Return a row for each compute node of the cells that answer, or of only those hosts."""
    marks = [getattr(models.ComputeNode, name) for name in _MARK.split()[1:]]
    among = [] if hosts is None else [models.ComputeNode.host.in_(sorted(hosts))]
    return database.in_cells(lambda query: database.node_rows(query, *marks).filter(*among))


def node_states(hosts: Collection[str] | None) -> list[NodeState]:
    server, is_up = models.Instance, servicegroup.API().service_is_up
    # A compute gives an arriving server its host just before it saves the node's new use.
    arriving = (server.vm_state == "building") | (server.task_state == "spawning")
    rows = database.in_cells(lambda query: query(server.host).filter(arriving, _changed_lately()))
    changing = {host for (host,) in rows}
    return [
        NodeState(
            provider_id=node.uuid,
            host=node.host,
            counts=not node.disabled and is_up(node._mapping),
            mark=tuple(getattr(node, name) for name in _MARK.split()),
            is_changing=node.host in changing,
        )
        for node in all_nodes(hosts)
    ]


def before(server_id: str) -> dict[str, Flavor]:
    """Return the flavor of each server that is ahead of this one, and has no host yet.

    First come the boots that have been placed, then unshelves and resizes, and last the other
    boots, in the order in which Nova took them. So no two servers wait for each other.
    """
    build, server, extra = top_models.BuildRequest, models.Instance, models.InstanceExtra
    since = timeutils.utcnow() - _LONGEST_SCHEDULING
    # In this order, since Nova puts a server in its cell before it drops the build request.
    boots = database.at_top(
        lambda query: query(build.instance_uuid, build.id).filter(build.created_at >= since)
    )
    placed = (server.vm_state == "building") & server.host.is_(None)
    in_cells = database.in_cells(
        lambda query: (
            query(server.uuid, placed, server.updated_at, extra.flavor)
            .join(extra, extra.instance_uuid == server.uuid)
            .filter(placed | server.task_state.in_(_SEEKING_TASKS), _changed_lately())
        )
    )
    places: dict[str, tuple[Any, ...]] = {key: (2, number) for key, number in boots}
    places |= {key: (0,) if done else (1, at, key) for key, done, at, _flavor in in_cells}
    earlier = [key for key, place in places.items() if place < places.get(server_id, (3,))]
    flavors = {key: database.flavor_in(text, "new") for key, _done, _at, text in in_cells}
    flavors |= database.flavors_requested(unknown) if (unknown := {*earlier} - {*flavors}) else {}
    return {key: flavors[key] for key in earlier if key in flavors}


def _changed_lately() -> Any:
    server, since = models.Instance, timeutils.utcnow() - _LONGEST_SCHEDULING
    # A row that was only just created has no time of update.
    recent = (server.updated_at >= since) | server.updated_at.is_(None)
    return recent & (server.deleted == 0)
