"""One look at the cloud for one request: our records, the policy, and the mirror's estimate."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.engine.order import shares_by_pool
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.rank import RANK_KEY, rank_in
from watcher_preemptible.model.server_group import ServerGroup
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.group_members import GroupIdsOf, with_group_rule
from watcher_preemptible.readers.mirror.estimate import estimate, with_unread_members
from watcher_preemptible.readers.server_groups import group_of_one
from watcher_preemptible.readers.topology import check_mostly_up
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.scheduler.preemption.request import PendingRequest
from watcher_preemptible.scheduler.preemption.reserved import ReservedRoom
from watcher_preemptible.scheduler.preemption.scheduler import Scheduler


class Snapshot:
    """``asked`` has the request's servers. ``rivals`` are the plans of the others that wait.

    Nothing in it was read before ``asked_at``. Unless it ``regards_groups``, it shows none.
    """

    def __init__(
        self,
        request: PendingRequest,
        asked: Parameters,
        scheduler: Scheduler,
        asked_at: float,
        rivals: Collection[BootPlan],
        regards_groups: bool = True,
    ) -> None:
        reader, mirror = scheduler.reader(), request.mirror
        self._reader, self._rivals = reader, rivals
        self._database, together = mirror.database, reader.clients.together
        # The mirror may be read beside our records: only the fresh read must come after them.
        (self._activity, self.pause, pools, reservations), (mirrored, flavors) = together(
            lambda: scheduler.recorded(asked_at),
            lambda: (mirror.read(), mirror.database.flavors()),
        )
        self._nodes, self.filters = mirrored.nodes, request.filters(mirrored)
        self.connected_hosts = request.connected_hosts()
        self.provider_ids = {host: node.provider_id for host, node in mirrored.nodes.items()}
        self._policy = reader.policy_around(
            mirrored.places, pools, flavors, mirrored.owners, reservations
        )

        constraints = self.filters.constraints
        demand, partners = constraints.demand, constraints.partners
        self._scope = Scope(excluded={"instances": [{"uuid": each} for each in partners]})
        self.parameters = replace(
            asked,
            request_resources=demand.resources,
            request_traits=tuple(demand.traits.names()),
            request_groups=demand.numbered(),
            request_max_per_host=constraints.group.max_per_host,
            request_same_host=constraints.group.same_host,
            request_project=request.project_id,
            # The dry run turns to them last, or no estimate would bound what a host can cost.
            prefers_own_hosts=False,
        )
        # The estimate has one provider for a host's whole tree, with the traits of them all.
        traits = (*self.parameters.request_traits, *demand.required_anywhere)
        self.summed_parameters = replace(self.parameters, request_traits=traits, request_groups={})

        self._claims = claims = self._activity.claims_beside(rivals)
        self._mirrored = mirrored.servers
        builder = reader.builder(self._policy, self._scope, self.parameters, self._activity, claims)
        self._group_ids_of: GroupIdsOf = mirror.database.group_ids_of
        ruled = {each.id for each in with_group_rule(mirrored.servers, self._policy)}
        if not regards_groups:
            ruled, self._group_ids_of = set(), lambda _server_ids: {}
        group_ids = mirror.memberships.of(ruled)
        occurrences = self._policy.occurrences(self._activity.now)
        wanted = (each.request.demand.required_anywhere for each in occurrences)
        cloud = estimate(
            mirrored, demand.required_anywhere.union(*wanted), builder, rivals, group_ids
        )
        check_mostly_up(cloud.hosts)
        self.reserved = ReservedRoom(
            occurrences, cloud, mirrored.servers, self.parameters, self.filters.with_room
        )
        self.estimate = self.reserved.taken_from(cloud)

    def read(self, hosts: Iterable[str], for_moves: bool = False) -> Cloud:
        """Read those hosts afresh. Their gangs' members on other hosts are the estimate's."""
        cloud = self._reader.read_hosts(
            {host: self.provider_ids[host] for host in sorted(hosts)},
            replace(self.parameters, may_move=for_moves),
            self._rivals,
            self._activity,
            policy=self._policy,
            scope=self._scope,
            servers_on=self._servers_on,
            group_ids_of=self._group_ids_of,
        )
        # Only the mirror knows the cells, and the projects' shares of a whole pool.
        in_cells = [replace(host, move_group=self._nodes[host.name].cell) for host in cloud.hosts]
        cloud = replace(cloud, hosts=in_cells, project_shares=shares_by_pool(self.estimate))
        return with_unread_members(self.reserved.taken_from(cloud), self.estimate)

    def ranks_in(self, project_ids: Collection[str]) -> dict[str, float]:
        """Read the ranks other than 0 that those projects have given their servers, by id."""
        written = self._database.ranks_in(project_ids).items()
        return {key: rank for key, text in written if (rank := rank_in({RANK_KEY: text}))}

    def groups_of(self, server_id: str) -> list[ServerGroup]:
        """Read a server's group, if it is in one."""
        return group_of_one(self._reader.clients, server_id, self._host_by_server, self._claims)

    @cached_property
    def _host_by_server(self) -> dict[str, str]:
        return {server.id: str(server.host) for server in self._mirrored}

    def _servers_on(self, hosts: Collection[str]) -> list[Server]:
        """Return their servers, each with what the mirror has just read of its host."""
        servers = self._database.servers_on(hosts)
        for server in servers:
            node = self._nodes[str(server.host)]
            server.zone, server.host_status = node.zone, "UP" if node.up and node.enabled else None
        return servers

    def warned(self) -> dict[str, float]:
        """Return when each notice ends that stands, though no other waiting request needs it."""
        theirs = {each.resource_id for rival in self._rivals for each in rival.displaced}
        standing = self._activity.standing_notices().items()
        return {key: r.inputs.preempt_at or 0 for key, r in standing if key not in theirs}

    def notice_ends_at(self, plan: BootPlan) -> float:
        """Return when a plan's victims can go, if it starts now."""
        warned, now = self.warned(), self._activity.now
        ends = (warned.get(i.resource_id, now + (i.notice_seconds or 0)) for i in plan.displaced)
        return max([now, *ends])

    def all_stay(self, servers: Collection[str]) -> bool:
        """Return whether those spot servers are all still there, and none is leaving."""
        staying = (each for each in self.estimate.instances if not each.is_going)
        return sum(each.id in servers for each in staying) == len(servers)

    def hosts_still_holding(self, servers: Collection[str]) -> set[str]:
        return {
            str(i.host) for i in (self.estimate.instances if servers else ()) if i.id in servers
        }
