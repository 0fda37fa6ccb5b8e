"""The tables of boots, audits, owners and groups. Each row is a dictionary of its cells."""

from collections.abc import Sequence
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.dashboard.shared import tables
from watcher_preemptible.dashboard.shared.tables import (
    PagedTable,
    PagedTableOptions,
    Table,
    TableOptions,
)


def _column(title: str) -> Any:
    """Return the column that shows the key of that name, in lower case and with underscores."""
    key = title.lower().replace(" ", "_")
    return tables.column(title, lambda row: row[key])


class _Searchable(PagedTable):
    def words_of(self, row: Json) -> Sequence[object]:
        words: Sequence[object] = row["words"]
        return words


class WaitingTable(Table):
    server, project, flavor = _column("Server"), _column("Project"), _column("Flavor")
    since, until, waits_for = _column("Since"), _column("Until"), _column("Waits for")
    empty = "No boot is waiting for room."

    class Meta(TableOptions):
        name = "waiting"


class RefusedTable(_Searchable):
    time, server, project = _column("Time"), _column("Server"), _column("Project")
    flavor, waited, why = _column("Flavor"), _column("Waited"), _column("Why")
    empty = "No boot was refused in this time."

    class Meta(PagedTableOptions):
        name = "refused"


class AuditTable(Table):
    audit, kind, state = _column("Audit"), _column("Kind"), _column("State")
    hosts, targets, says = _column("Hosts"), _column("Targets"), _column("Says")
    empty = "There is no pool, so no headroom is kept, and boots preempt nobody."

    class Meta(TableOptions):
        name = "audits"


class ReservationTable(Table):
    reservation, state, hosts = _column("Reservation"), _column("State"), _column("Hosts")
    room, when, says = _column("Room"), _column("When"), _column("Says")
    empty = "No room is reserved."

    class Meta(TableOptions):
        name = "reservations"


class OwnerTable(Table):
    owners, hosts = _column("Owners"), _column("Hosts")
    empty = "No host has an owner."

    class Meta(TableOptions):
        name = "owners"


class GroupTable(_Searchable):
    group, project = _column("Group"), _column("Project")
    rule, members = _column("Rule"), _column("Members")
    empty = "No spot server belongs to a group whose members go together or apart."

    class Meta(PagedTableOptions):
        name = "groups"
