"""The scheduler's mirrors, and their way into the cells' databases."""

from collections.abc import Callable, Collection
from datetime import timezone
from typing import Any

from nova import servicegroup

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.model.rank import RANK_KEY
from watcher_preemptible.readers.mirror.servers import Mirror, Node
from watcher_preemptible.scheduler.admission.owners import owners_among
from watcher_preemptible.scheduler.connection import CONF
from watcher_preemptible.scheduler.nova_compat import database, host_states, server_groups


class Mirrors:
    """There is one for each set of cells, since a cell that is down stops only its own requests."""

    def __init__(self, host_manager: Any, clients: Callable[[], Clients]) -> None:
        self._host_manager, self._clients = host_manager, clients
        self._by_cells: dict[tuple[str, ...], Mirror] = {}

    def of(self, spec: Any = None) -> Mirror:
        """Return that of the cells in which Nova would look for a request's host."""
        cells = host_states.cells_for(self._host_manager, spec)
        new = Mirror(self._clients(), _Cells(self._host_manager, cells), REAL_CLOCK)
        return self._by_cells.setdefault(tuple(cell.uuid for cell in cells), new)


class _Cells:
    def __init__(self, host_manager: Any, cells: list[Any]) -> None:
        self._host_manager, self._cells = host_manager, cells

    flavors = staticmethod(database.current_flavors)
    count_groups = staticmethod(server_groups.count_groups)
    group_ids_of = staticmethod(server_groups.group_ids_of)

    def nodes(self) -> list[Node]:
        zones, is_up = host_states.zones_of(self._host_manager), servicegroup.API().service_is_up
        owners = owners_among(host_states.aggregates_of(self._host_manager))

        def node(row: Any) -> Node:
            up = is_up(row._mapping)
            heard = None if up or row.forced_down else row.last_seen_up
            return Node(
                host=row.host,
                provider_id=row.uuid,
                name=row.hypervisor_hostname,
                cores=row.vcpus,
                enabled=not row.disabled,
                up=up,
                last_heartbeat=heard and heard.replace(tzinfo=timezone.utc).timestamp(),
                zone=zones.get(row.host, CONF.default_availability_zone),
                cell=row.cell,
                owners=owners.get(row.host),
            )

        rows = database.nodes_in(self._cells)
        return [node(row) for row in rows if row.hypervisor_type != "ironic"]

    def servers(self) -> list[Server]:
        return database.servers_in(self._cells)

    def servers_on(self, hosts: Collection[str]) -> list[Server]:
        return database.servers_on(self._cells, hosts)

    def changed_servers(self, since: float) -> tuple[list[Server], int]:
        return database.server_changes_in(self._cells, since)

    def ranks_in(self, project_ids: Collection[str]) -> dict[str, str]:
        return database.metadata_in(self._cells, project_ids, RANK_KEY)
