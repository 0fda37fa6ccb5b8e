"""Reads a few columns of many servers, which Nova's objects would take seconds to load."""

import json
from collections.abc import Callable, Collection
from functools import lru_cache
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
_ON_ITS_WAY = (
    _SERVER.vm_state.in_(["building", "resized"])
    | _SERVER.task_state.in_(["unshelving", "spawning", "migrating"])
    | _SERVER.task_state.like("resize%")
    | _SERVER.task_state.like("rebuild%")
)


def flavors_on(hosts: Collection[str]) -> dict[str, dict[str, Flavor]]:
    """Return the flavors of the servers on those hosts, by host and server id."""
    return _by_host(hosts, _servers(_SERVER.host.in_(hosts)))


def flavors_if_at_rest(hosts: Collection[str]) -> dict[str, dict[str, Flavor]] | None:
    """Do as :func:`flavors_on`, unless a server other than one new one is on its way anywhere."""

    @top_api.context_manager.reader
    def new_servers(context: Any) -> list[Any]:
        return context.session.query(top_models.BuildRequest.id).limit(2).all()

    # In this order, since Nova puts a server in its cell before it drops the build request.
    if len(new_servers(nova_context.get_admin_context())) > 1:
        return None
    rows = _servers(_SERVER.host.in_(hosts) | _ON_ITS_WAY)
    return None if any(on_its_way for *_, on_its_way in rows) else _by_host(hosts, rows)


def _servers(condition: Any) -> list[Any]:
    return _in_cells(
        lambda query: (
            query(_SERVER.host, _SERVER.uuid, _EXTRA.flavor, _ON_ITS_WAY)
            .join(_EXTRA, _EXTRA.instance_uuid == _SERVER.uuid)
            # Nova frees a server's allocation before it drops the row.
            .filter(_SERVER.deleted == 0, _SERVER.vm_state != "deleted", condition)
        )
    )


def _by_host(hosts: Collection[str], rows: list[Any]) -> dict[str, dict[str, Flavor]]:
    flavors: dict[str, dict[str, Flavor]] = {host: {} for host in hosts}
    for host, server_id, text, _on_its_way in rows:
        flavors.setdefault(host, {})[server_id] = _flavor(text, "cur")
    return flavors


def new_flavors_of(server_ids: Collection[str]) -> dict[str, Flavor]:
    """Return the flavors that those servers have or are being resized to, if they are in a cell."""
    rows = _in_cells(
        lambda query: query(_EXTRA.instance_uuid, _EXTRA.flavor).filter(
            _EXTRA.instance_uuid.in_(server_ids)
        )
    )
    return {server_id: _flavor(text, "new") for server_id, text in rows}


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


@lru_cache(maxsize=1024)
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
