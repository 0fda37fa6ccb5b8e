"""Queries for the members of server groups, which Nova keeps in its API database."""

from collections.abc import Collection
from datetime import datetime, timezone
from typing import Any

from nova.db.api import models
from sqlalchemy import case, func

from watcher_preemptible.readers.mirror.memberships import GroupCount
from watcher_preemptible.scheduler.nova_compat.database import at_top

# A database takes only so many values in one statement.
_IDS_AT_ONCE = 5000


def count_groups(up_to: float) -> GroupCount:
    created = models.InstanceGroup.created_at
    moment = datetime.fromtimestamp(up_to, timezone.utc).replace(tzinfo=None)
    columns = func.count(case((created <= moment, 1))), func.count(created), func.max(created)
    ((earlier, count, latest),) = at_top(lambda query: query(*columns))
    return GroupCount(
        earlier, count, latest.replace(tzinfo=timezone.utc).timestamp() if latest else 0
    )


def group_ids_of(server_ids: Collection[str]) -> dict[str, str]:
    """Return the server group of each that is in one."""
    group, member, ids = models.InstanceGroup, models.InstanceGroupMember, list(server_ids)

    def rows_of(some: list[str]) -> list[Any]:
        return at_top(
            lambda query: (
                query(member.instance_uuid, group.uuid)
                .join(group, group.id == member.group_id)
                .filter(member.instance_uuid.in_(some))
            )
        )

    batches = (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE))
    return {server_id: group_id for some in batches for server_id, group_id in rows_of(some)}
