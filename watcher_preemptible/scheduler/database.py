"""Reads a few columns of many servers, which Nova's objects would take seconds to load."""

import json
from collections.abc import Callable, Collection
from typing import Any

from nova import context as nova_context
from nova.db.api import api as top_api
from nova.db.api import models as top_models
from nova.db.main import api as cell_api
from nova.db.main import models

from watcher_preemptible.engine.flavor import Flavor

_SERVER = models.Instance
_EXTRA = models.InstanceExtra
_MIGRATION = models.Migration
_SPEC = top_models.RequestSpec
_DATA = "nova_object.data"


def flavors_on(hosts: Collection[str]) -> list[tuple[str, Flavor]]:
    """Return the host and the flavor of each server on those hosts."""
    rows = _in_cells(
        lambda query: (
            query(_SERVER.host, _EXTRA.flavor)
            .join(_EXTRA, _EXTRA.instance_uuid == _SERVER.uuid)
            .filter(_SERVER.deleted == 0, _SERVER.host.in_(hosts))
        )
    )
    return [(host, _flavor(text, "cur")) for host, text in rows]


def placed_servers() -> dict[str, tuple[str, int]]:
    """Return the host of each server that has one, and the id of its flavor's row."""
    rows = _in_cells(
        lambda query: query(_SERVER.uuid, _SERVER.host, _SERVER.instance_type_id).filter(
            _SERVER.deleted == 0, _SERVER.host.is_not(None)
        )
    )
    return {server_id: (host, flavor_id) for server_id, host, flavor_id in rows}


def flavors_of(server_ids: Collection[str], which: str) -> dict[str, Flavor]:
    """Return the flavors of those servers that are in a cell."""
    rows = _in_cells(
        lambda query: query(_EXTRA.instance_uuid, _EXTRA.flavor).filter(
            _EXTRA.instance_uuid.in_(server_ids)
        )
    )
    return {server_id: _flavor(text, which) for server_id, text in rows}


def flavors_left_behind(migration_ids: Collection[str]) -> dict[str, Flavor]:
    """Return the flavor for which each of those migrations holds room on its source."""
    rows = _in_cells(
        lambda query: (
            query(_MIGRATION.uuid, _EXTRA.flavor)
            .join(_EXTRA, _EXTRA.instance_uuid == _MIGRATION.instance_uuid)
            .filter(_MIGRATION.uuid.in_(migration_ids))
        )
    )
    return {migration_id: _flavor(text, "old") for migration_id, text in rows}


def flavors_requested(server_ids: Collection[str]) -> dict[str, Flavor]:
    """Return the flavors of servers that may be in no cell yet."""

    @top_api.context_manager.reader
    def rows(context: Any) -> list[Any]:
        query = context.session.query(_SPEC.instance_uuid, _SPEC.spec)
        return query.filter(_SPEC.instance_uuid.in_(server_ids)).all()

    return {
        server_id: _from_primitive(json.loads(text)[_DATA]["flavor"])
        for server_id, text in rows(nova_context.get_admin_context())
    }


def _flavor(text: str, which: str) -> Flavor:
    """Return a server's ``old`` or ``new`` flavor during a resize, or else its current one."""
    stored = json.loads(text)
    return _from_primitive(stored[which] or stored["cur"])


def _from_primitive(primitive: Any) -> Flavor:
    fields = primitive[_DATA]
    sizes = fields["vcpus"], fields["memory_mb"], fields["root_gb"], fields["ephemeral_gb"] or 0
    return Flavor(fields["name"], *sizes, extra_specs=fields.get("extra_specs", {}))


def _in_cells(build: Callable[[Any], Any]) -> list[Any]:
    """Return the rows of every cell that answers. Nova offers no host of the others."""

    @cell_api.pick_context_manager_reader
    def rows(context: Any) -> list[Any]:
        return build(context.session.query).all()

    results = nova_context.scatter_gather_skip_cell0(nova_context.get_admin_context(), rows)
    return [row for found in results.values() if isinstance(found, list) for row in found]
