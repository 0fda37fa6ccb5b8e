"""Builds the cloud's policy. Every path gets it from here, so what we show is what we do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.text import bare_id
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.host_owners import HostOwners, owners_by_host
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import Pool
from watcher_preemptible.policy.reservations import Reservation
from watcher_preemptible.policy.scope import Places, Scope
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.readers.topology import TopologyReader

# A project that is deleted protects nobody, so there is no hurry to notice it.
_PROJECT_SECONDS = 60


class PolicyReader:
    """Make one for each read. Its methods raise ``CloudUnreadable``."""

    def __init__(self, clients: Clients, cache: CloudCache, now: float) -> None:
        self._clients, self._memory, self._now = clients, cache.at(now), now

    def on(
        self,
        places: Places,
        pools: Sequence[Pool],
        flavors: Mapping[str, Flavor],
        reservations: Sequence[Reservation] = (),
    ) -> Policy:
        """Return the policy, given the places of the whole cloud."""
        return Policy(
            pools,
            places,
            flavors,
            unknown_projects=self.unknown_projects(Scope.salvage(pool.scope) for pool in pools),
            owners=owners_by_host(places.aggregates),
            reservations=reservations,
            unknown_to_reservations=self.unknown_to(reservations),
        )

    def around(
        self,
        own: Places,
        pools: Sequence[Pool],
        flavors: Mapping[str, Flavor],
        owners: HostOwners,
        reservations: Sequence[Reservation] = (),
    ) -> Policy:
        """Return the policy of a few hosts. The aggregates are read only if a scope names any."""
        scopes = [Scope.salvage(each.scope) for each in pools]
        scopes += [Scope.salvage(each.scope) for each in reservations]
        places = TopologyReader(self._clients, self._memory).places_around(own, scopes)
        return replace(self.on(places, pools, flavors, reservations), owners=owners)

    def check(self, scope: Scope) -> None:
        """Raise if an audit's own scope excludes a project that does not exist."""
        scope.check_projects(self.unknown_projects([scope]))

    def unknown_projects(self, scopes: Iterable[Scope]) -> set[str]:
        """Return the projects that those scopes exclude, and that do not exist."""
        excluded = {project for scope in scopes for project in scope.excluded_projects}
        return {project for project in excluded if not self.exists(project)}

    def unknown_to(self, reservations: Sequence[Reservation]) -> set[str]:
        """Return the projects that those are for or exclude, and that do not exist."""
        named = {str(each.parameters.get("project", "")).strip() for each in reservations} - {""}
        unknown = {project for project in named if not self.exists(project)}
        return unknown | self.unknown_projects(Scope.salvage(each.scope) for each in reservations)

    def exists(self, project: str) -> bool:
        known = self._memory.projects.get(project)
        if not known or known[0] + _PROJECT_SECONDS < self._now:
            # People write an id in capitals or with hyphens, and Keystone takes only its own form.
            spellings = dict.fromkeys([bare_id(project), project])
            known = self._now, any(map(self._clients.keystone.has_project, spellings))
            self._memory.projects[project] = known
        return known[1]
