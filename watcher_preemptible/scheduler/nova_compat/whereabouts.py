"""Where the servers that have lately changed are, at a cost that follows only those."""

from datetime import datetime, timezone
from typing import Any

from nova.db.main import api as cell_api
from nova.db.main import models

from watcher_preemptible.scheduler.nova_compat.database import in_each


def whereabouts_in(cells: list[Any], since: float) -> dict[str, str | None]:
    """Return the host of each. One that has gone, or is being deleted or shelved, has none."""
    server, moment = models.Instance, datetime.fromtimestamp(since, timezone.utc)
    gone = (server.deleted != 0) | (server.vm_state == "deleted")
    going = (server.task_state == "deleting") | server.task_state.like("shelving%")

    def read(context: Any) -> list[Any]:
        query = context.session.query(server.uuid, server.host, gone | going)
        return list(query.filter(server.updated_at >= moment.replace(tzinfo=None)))

    found = in_each(cells, cell_api.pick_context_manager_reader(read)).values()
    return {key: None if leaves else host for rows in found for key, host, leaves in rows}
