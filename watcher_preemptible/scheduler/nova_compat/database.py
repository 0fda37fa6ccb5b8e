"""Queries for a few columns of many servers, which Nova's objects would take seconds to load."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from nova import context as nova_context
from nova.db.api import api as top_api
from nova.db.api import models as top_models
from nova.db.main import api as cell_api
from nova.db.main import models
from sqlalchemy import case, exists, literal

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.scheduler.preemption.watch import ServerState

DATA = "nova_object.data"
_STATUSES = {
    "building": "BUILD",
    "stopped": "SHUTOFF",
    "resized": "VERIFY_RESIZE",
    "soft-delete": "SOFT_DELETED",
}


def nodes_in(cells: list[Any]) -> list[Any]:
    """Return a row for each compute node, with the columns of its service, and its ``cell``."""

    def read(context: Any) -> list[Any]:
        return list(node_rows(context.session.query, literal(context.cell_uuid).label("cell")))

    found = in_each(cells, cell_api.pick_context_manager_reader(read))
    return [row for rows in found.values() for row in rows]


def node_rows(query: Any, *more_columns: Any) -> Any:
    """Return the query for the compute nodes and their services."""
    node, daemon = models.ComputeNode, models.Service
    return (
        query(
            *(node.uuid, node.hypervisor_hostname, node.hypervisor_type, node.vcpus),
            *(daemon.host, daemon.binary, daemon.topic, daemon.disabled, daemon.forced_down),
            *(daemon.last_seen_up, daemon.created_at, *more_columns),
        )
        .join(daemon, daemon.host == node.host)
        .filter(node.deleted == 0)
        .filter(daemon.deleted == 0, daemon.binary == "nova-compute")
    )


def current_flavors() -> dict[str, Flavor]:
    """Return every flavor as it is now, by name."""
    flavor, spec = top_models.Flavors, top_models.FlavorExtraSpecs
    specs: dict[int, dict[str, str]] = defaultdict(dict)
    for number, key, value in at_top(lambda query: query(spec.flavor_id, spec.key, spec.value)):
        specs[number][key] = value
    sizes = flavor.vcpus, flavor.memory_mb, flavor.root_gb, flavor.ephemeral_gb, flavor.swap
    rows = at_top(lambda query: query(flavor.id, flavor.flavorid, flavor.name, *sizes))
    return {
        name: Flavor(name, vcpus, ram, disk or 0, ephemeral or 0, swap, specs[number], public_id)
        for number, public_id, name, vcpus, ram, disk, ephemeral, swap in rows
    }


def servers_in(cells: list[Any]) -> list[Server]:
    """Return the servers that are on a host, with what can be known of them cheaply."""
    return list(map(_server, _rows_of(cells, lambda query: _listed(query).filter(_on_a_host()))))


def servers_on(cells: list[Any], hosts: Collection[str]) -> list[Server]:
    """Return the servers on those hosts with their details, in a tenth of the API's time."""
    server, item, disk = models.Instance, models.InstanceMetadata, models.BlockDeviceMapping

    def read(context: Any) -> list[Server]:
        query = context.session.query
        listed = _listed(query).add_columns(server.display_name, server.updated_at)
        found = {}
        for *row, name, updated in listed.filter(_on_a_host(), server.host.in_(hosts)):
            each = _server(row)
            changed_at = to_seconds(updated) if updated else each.created
            found[each.id] = replace(each, name=name or "", updated=changed_at)
        items = query(item.instance_uuid, item.key, item.value).filter(item.deleted == 0)
        for key, name, value in items.filter(item.instance_uuid.in_(found)) if found else ():
            found[key].metadata = {**found[key].metadata, name: value}
        disks = query(disk.instance_uuid, disk.volume_id).filter(disk.deleted == 0)
        for key, volume in disks.filter(disk.instance_uuid.in_(found)) if found else ():
            found[key].volumes += (volume,) if volume else ()
        return list(found.values())

    by_cell = in_each(cells, cell_api.pick_context_manager_reader(read))
    return [each for servers in by_cell.values() for each in servers]


def servers_created_since(moment: float) -> list[Server]:
    """Return those of them that are on a host, in the cells that answer."""
    since = datetime.fromtimestamp(moment, timezone.utc).replace(tzinfo=None)
    is_new = models.Instance.created_at >= since
    return list(map(_server, in_cells(lambda query: _listed(query).filter(_on_a_host(), is_new))))


def server_changes_in(cells: list[Any], since: float) -> tuple[list[Server], int]:
    """Return the servers that have changed, and how many are on a host. One that went has none."""
    server, moment = models.Instance, datetime.fromtimestamp(since, timezone.utc)

    # One transaction, so that the count agrees with the changes.
    def read(context: Any) -> list[Any]:
        query = context.session.query
        changed = _listed(query).filter(server.updated_at >= moment.replace(tzinfo=None))
        return [changed.all(), query(server.id).filter(_on_a_host()).count()]

    found = in_each(cells, cell_api.pick_context_manager_reader(read)).values()
    return [_server(row) for rows, _ in found for row in rows], sum(count for _, count in found)


def metadata_in(cells: list[Any], project_ids: Collection[str], key: str) -> dict[str, str]:
    """Return one key's value in the metadata, for each of the projects' servers that has it."""
    server, item = models.Instance, models.InstanceMetadata

    def build(query: Any) -> Any:
        items = query(item.instance_uuid, item.value).filter(item.deleted == 0, item.key == key)
        joined = items.join(server, server.uuid == item.instance_uuid)
        return joined.filter(server.project_id.in_(project_ids), _on_a_host())

    return {server_id: value or "" for server_id, value in _rows_of(cells, build)}


def _on_a_host() -> Any:
    server = models.Instance
    return (server.deleted == 0) & (server.vm_state != "deleted") & server.host.isnot(None)


def _listed(query: Any) -> Any:
    server, extra = models.Instance, models.InstanceExtra
    disk = models.BlockDeviceMapping
    # One that boots from a volume may have an image too, and yet holds no disk on its host.
    on_volume = exists().where(
        *(disk.instance_uuid == server.uuid, disk.deleted == 0),
        *(disk.boot_index == 0, disk.destination_type == "volume"),
    )
    image = case((on_volume, None), else_=server.image_ref)
    return query(
        *(server.uuid, server.project_id, server.host, extra.flavor, server.vm_state),
        *(server.task_state, server.created_at, server.locked, image, server.deleted),
        server.launched_at,
    ).join(extra, extra.instance_uuid == server.uuid)


def _server(row: Any) -> Server:
    key, project, host, flavor, state, task, created, locked, image, deleted, launched = row
    host = None if deleted or state == "deleted" else host
    return Server(
        *(key, "", project, host, flavor_in(flavor, "cur"), _STATUSES.get(state, state.upper())),
        *(task, at := created.replace(tzinfo=timezone.utc).timestamp(), at, {}),
        *(bool(locked), image),
        launched=launched.replace(tzinfo=timezone.utc).timestamp() if launched else at,
    )


def server_states(server_ids: Collection[str]) -> dict[str, ServerState]:
    server = models.Instance
    columns = server.uuid, server.host, server.deleted, server.task_state, server.vm_state
    rows = in_cells(lambda query: query(*columns).filter(server.uuid.in_(server_ids)))
    # Nova frees a server's allocation after it has marked it as deleted, and then drops the row.
    return {
        key: ServerState(
            None if dropped else host,
            state == "deleted" or (task or "").startswith(("deleting", "shelving")),
        )
        for key, host, dropped, task, state in rows
    }


def has_build_request(server_id: str) -> bool:
    build = top_models.BuildRequest
    return bool(at_top(lambda query: query(build.id).filter(build.instance_uuid == server_id)))


def device_holders() -> set[str]:
    """Return the servers that have a PCI device."""
    holder, there = models.PciDevice.instance_uuid, models.PciDevice.deleted == 0
    return {row[0] for row in in_cells(lambda query: query(holder).filter(there).distinct())}


def flavors_on(hosts: Collection[str]) -> dict[str, dict[str, Flavor]]:
    """Return the flavors of the servers on those hosts, by host and server id."""
    return _by_host(hosts, _servers(models.Instance.host.in_(hosts)))


def flavors_by_host() -> Counter[tuple[str, Flavor]]:
    """Return how many servers of each flavor each host has."""
    rows = _servers(models.Instance.host.isnot(None))
    return Counter((host, flavor_in(text, "cur")) for host, _id, text, _moving in rows)


def flavors_if_at_rest(hosts: Collection[str]) -> dict[str, dict[str, Flavor]] | None:
    """Do as :func:`flavors_on`, unless a server other than one new one is on its way anywhere."""

    # In this order, since Nova puts a server in its cell before it drops the build request.
    if len(at_top(lambda query: query(top_models.BuildRequest.id).limit(2))) > 1:
        return None
    rows = _servers(models.Instance.host.in_(hosts) | _on_its_way())
    return None if any(on_its_way for *_, on_its_way in rows) else _by_host(hosts, rows)


def _on_its_way() -> Any:
    server = models.Instance
    return (
        server.vm_state.in_(["building", "resized"])
        | server.task_state.in_(["unshelving", "spawning", "migrating"])
        | server.task_state.like("resize%")
        | server.task_state.like("rebuild%")
    )


def _servers(condition: Any) -> list[Any]:
    return in_cells(
        lambda query: (
            query(
                models.Instance.host,
                models.Instance.uuid,
                models.InstanceExtra.flavor,
                _on_its_way(),
            )
            .join(models.InstanceExtra, models.InstanceExtra.instance_uuid == models.Instance.uuid)
            # Nova frees a server's allocation before it drops the row.
            .filter(models.Instance.deleted == 0, models.Instance.vm_state != "deleted", condition)
        )
    )


def _by_host(hosts: Collection[str], rows: list[Any]) -> dict[str, dict[str, Flavor]]:
    flavors: dict[str, dict[str, Flavor]] = {host: {} for host in hosts}
    for host, server_id, text, _moving in rows:
        flavors.setdefault(host, {})[server_id] = flavor_in(text, "cur")
    return flavors


def new_flavors_of(server_ids: Collection[str]) -> dict[str, Flavor]:
    """Return the flavors that those servers have or are being resized to, if they are in a cell."""
    rows = in_cells(
        lambda query: query(models.InstanceExtra.instance_uuid, models.InstanceExtra.flavor).filter(
            models.InstanceExtra.instance_uuid.in_(server_ids)
        )
    )
    return {server_id: flavor_in(text, "new") for server_id, text in rows}


def flavors_left_behind(migration_ids: Collection[str]) -> dict[str, Flavor]:
    """Return the flavor for which each of those migrations holds room on its source."""
    rows = in_cells(
        lambda query: (
            query(models.Migration.uuid, models.InstanceExtra.flavor)
            .join(
                models.InstanceExtra,
                models.InstanceExtra.instance_uuid == models.Migration.instance_uuid,
            )
            .filter(models.Migration.uuid.in_(migration_ids))
        )
    )
    return {migration_id: flavor_in(text, "old") for migration_id, text in rows}


def flavors_requested(server_ids: Collection[str]) -> dict[str, Flavor]:
    """Return the flavors of servers that may be in no cell yet."""

    spec = top_models.RequestSpec
    rows = at_top(
        lambda query: query(spec.instance_uuid, spec.spec).filter(
            spec.instance_uuid.in_(server_ids)
        )
    )
    return {server_id: from_primitive(json.loads(text)[DATA]["flavor"]) for server_id, text in rows}


@lru_cache(maxsize=1024)
def flavor_in(text: str, which: str) -> Flavor:
    """Return a server's ``old`` or ``new`` flavor during a resize, or else its current one."""
    stored = json.loads(text)
    return from_primitive(stored[which] or stored["cur"])


def flavor_of(flavor: Any) -> Flavor:
    """Return one of Nova's objects as ours."""
    return from_primitive(flavor.obj_to_primitive())


def from_primitive(primitive: Any) -> Flavor:
    fields = primitive[DATA]
    sizes = fields["vcpus"], fields["memory_mb"], fields["root_gb"], fields["ephemeral_gb"] or 0
    return Flavor(
        fields["name"], *sizes, fields["swap"] or 0, extra_specs=fields.get("extra_specs", {})
    )


def at_top(build: Callable[[Any], Any]) -> list[Any]:
    rows = top_api.context_manager.reader(lambda context: build(context.session.query).all())
    return list(rows(nova_context.get_admin_context()))


def _rows_of(cells: list[Any], build: Callable[[Any], Any]) -> list[Any]:
    rows = cell_api.pick_context_manager_reader(lambda context: build(context.session.query).all())
    return [row for found in in_each(cells, rows).values() for row in found]


def in_each(cells: list[Any], read: Callable[[Any], list[Any]]) -> dict[str, list[Any]]:
    """Every cell has to answer: one that does not may have the room."""
    context, timeout = nova_context.get_admin_context(), nova_context.CELL_TIMEOUT
    results = dict(nova_context.scatter_gather_cells(context, cells, timeout, read))
    if down := [cell for cell, found in results.items() if not isinstance(found, list)]:
        raise CloudUnreadable(f"cell {down[0]} does not answer")
    return results


def in_cells(build: Callable[[Any], Any]) -> list[Any]:
    """Return the rows of every cell that answers. Nova offers no host of the others."""
    rows = cell_api.pick_context_manager_reader(lambda context: build(context.session.query).all())
    results = nova_context.scatter_gather_skip_cell0(nova_context.get_admin_context(), rows)
    return [row for found in results.values() if isinstance(found, list) for row in found]
