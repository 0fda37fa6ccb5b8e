"""Reads a few columns of many servers, which Nova's objects would take seconds to load."""

import json
from collections.abc import Callable, Collection
from typing import Any

from nova import context as nova_context
from nova.db.main import api as cell_api
from nova.db.main import models

from watcher_preemptible.engine.flavor import Flavor

_SERVER = models.Instance
_EXTRA = models.InstanceExtra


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


def _flavor(text: str, which: str) -> Flavor:
    """Return a server's ``old`` or ``new`` flavor during a resize, or else its current one."""
    stored = json.loads(text)
    fields = (stored[which] or stored["cur"])["nova_object.data"]
    sizes = fields["vcpus"], fields["memory_mb"], fields["root_gb"], fields["ephemeral_gb"] or 0
    return Flavor(fields["name"], *sizes, extra_specs=fields.get("extra_specs", {}))


def _in_cells(build: Callable[[Any], Any]) -> list[Any]:
    """Return the rows of every cell that answers. Nova offers no host of the others."""

    @cell_api.pick_context_manager_reader
    def rows(context: Any) -> list[Any]:
        return build(context.session.query).all()

    results = nova_context.scatter_gather_skip_cell0(nova_context.get_admin_context(), rows)
    return [row for found in results.values() if isinstance(found, list) for row in found]
