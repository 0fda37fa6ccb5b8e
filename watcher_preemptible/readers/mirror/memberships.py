"""Remembers the servers' groups, so that a boot asks only about servers that are new."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


class GroupCount(NamedTuple):
    earlier: int
    """How many server groups were created up to the time that was asked about."""
    all: int
    latest: float
    """When the latest was created."""


class GroupTables(Protocol):
    def count_groups(self, up_to: float) -> GroupCount: ...

    def group_ids_of(self, server_ids: Collection[str]) -> dict[str, str]:
        """Return the server group of each that is in one."""


@dataclass(frozen=True)
class _Known:
    count: int = 0
    latest: float = 0
    group_ids: Mapping[str, str | None] = field(default_factory=dict)


class Memberships:
    """A server joins a group only as it is created, and leaves it only if the group is deleted.

    Threads share it without a lock: the value is replaced whole, and is true by itself.
    """

    def __init__(self, tables: GroupTables) -> None:
        self._tables, self._known = tables, _Known()

    def of(self, server_ids: set[str]) -> dict[str, str]:
        """Return the group of each that is in one. Any other server is forgotten."""
        if not server_ids:
            return {}
        known = self._known
        # Race: a group that is deleted after this count is missed now, and noticed the next time.
        count = self._tables.count_groups(known.latest)
        remembered = known.group_ids if count.earlier == known.count else {}
        new = server_ids - remembered.keys()
        found = {**remembered, **(self._tables.group_ids_of(new) if new else {})}
        group_ids = {server_id: found.get(server_id) for server_id in server_ids}
        self._known = _Known(count.all, count.latest, group_ids)
        return {server_id: group for server_id, group in group_ids.items() if group}
