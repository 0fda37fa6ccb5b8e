"""What a server is being scheduled for. The request does not say, but Nova's database does."""

from typing import Any

from nova import context as nova_context
from nova import exception, objects

from watcher_preemptible.model.request import Operation
from watcher_preemptible.scheduler.nova_compat import database

MOVES = (Operation.MIGRATION, Operation.EVACUATION)


def operation_of(server_id: str, spec: Any) -> Operation | None:
    """Return ``None`` for a server that no longer waits. A rebuild looks like an evacuation."""
    admin = nova_context.get_admin_context()
    try:
        cell = objects.InstanceMapping.get_by_instance_uuid(admin, server_id).cell_mapping
        if cell is None:  # A boot is in no cell until it has a host.
            return Operation.BOOT if database.has_build_request(server_id) else None
        with nova_context.target_cell(admin, cell) as targeted:
            server = objects.Instance.get_by_uuid(targeted, server_id, expected_attrs=[])
    except exception.NotFound:
        return None
    operation = Operation.of(server.task_state)
    if operation is Operation.RESIZE and server.instance_type_id == spec.flavor.id:
        return Operation.MIGRATION
    return operation
