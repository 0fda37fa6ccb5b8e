"""One read of the cloud, and what each project may see of it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.offers import hosts_able_to_run, hosts_with_room
from watcher_preemptible.engine.targets.admission import Admission, headroom_of
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.ledger.stored_server import StoredServer
from watcher_preemptible.model.cloud import SOFT_DELETED, Cloud, Instance, Summary
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.flavor_demand import unresolvable
from watcher_preemptible.model.host_owners import hosts_of_others
from watcher_preemptible.model.occurrence import still_to_come
from watcher_preemptible.model.rank import rank_in
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.quota import usage_of
from watcher_preemptible.readers.reservations import created_among
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.tenants.service.events import why
from watcher_preemptible.tenants.service.terms import Guarantee, Guarantees


@dataclass(frozen=True)
class ZoneOffer:
    """A spot flavor in a zone."""

    flavor: Flavor
    zone: str
    terms: Json
    has_room: bool | None


class _Membership(NamedTuple):
    """What the servers have in common that a tenant is shown as one group."""

    group_id: str
    project_id: str | None
    rule: str


@dataclass(frozen=True)
class CloudOutlook:
    as_of: float
    """Before the records were read, so no notice that is missing here began earlier."""
    cloud: Cloud
    guarantees: Guarantees
    claims: Mapping[str, ActionRecord]
    """The unfinished preemption of each server that has one."""
    earliest_orders: Mapping[str, float]
    """For each server whose preemption has begun, the earliest time at which that can take it."""
    offloaded: Sequence[Server]
    our_shelves: Mapping[str, ActionRecord]
    """For each shelved server that preemption was the last to shelve, our record of that."""
    resuming: Collection[str]
    """Those of them that an acting resumption audit will bring back."""
    keeps_headroom: bool
    """Whether our scheduler runs. A stock one does not say whether it has the filter for that."""
    stored: Mapping[str, StoredServer] = field(default_factory=dict)
    """All servers, by id. They also have the group, and the rank as it was written."""

    def servers_of(self, project_id: str | None, after: str = "", most: int = 0) -> list[Json]:
        """Return a project's spot servers, or everybody's, by id: the first after that one."""
        own = [self._by_project.get(project_id, [])] if project_id else self._by_project.values()
        spot = (
            each for some in own for each in some if each.flavor.preemptible and each.id > after
        )
        return [
            self._on_a_host(each) if isinstance(each, Instance) else self._off_hosts(each)
            for each in sorted(spot, key=lambda each: each.id)[: most or None]
        ]

    def usage_of(self, project_id: str) -> dict[str, int]:
        """Only an allocation tells the class of the devices that a PCI alias stands for."""
        return usage_of(
            (each.flavor.preemptible, _allocated(each) | flavor_resources(each.flavor))
            for each in self._by_project.get(project_id, ())
        )

    def zones_for(self, project_id: str | None) -> dict[str, set[str | None]]:
        """Return the zones in which a project can run each flavor, by the flavor's name.

        ``None`` stands for any project, the hosts' owners too.
        """
        owners = self.guarantees.policy.owners
        others = hosts_of_others(project_id, owners) if project_id else frozenset()
        return {
            flavor.name: set(map(self._zones.get, able if flavor.preemptible else able - others))
            for flavor, able in self._able.items()
        }

    @cached_property
    def offers(self) -> list[ZoneOffer]:
        usage, offers = Usage(self.cloud), []
        for flavor in (each for each in self._able if each.preemptible):
            with_room = hosts_with_room(flavor, usage)
            for zone, hosts in self._by_zone(self._able[flavor]).items():
                has_room = self._has_room(flavor, with_room.intersection(hosts), usage)
                terms = _terms(self.guarantees.on(flavor, hosts))
                offers.append(ZoneOffer(flavor, zone, terms, has_room))
        return offers

    def _has_room(self, flavor: Flavor, offered: set[str], usage: Usage) -> bool | None:
        """Return whether the scheduler would admit a spot server to any of the hosts with room."""
        if not offered:
            return False
        newcomer = Newcomers(flavor_resources(flavor), offered=offered)
        kept = self._admission.kept_from(usage, flavor, None, newcomer)
        if offered.difference(*(each.hosts for each in kept)):
            return None if unresolvable(flavor) else True
        return False if self.keeps_headroom else None

    @cached_property
    def _admission(self) -> Admission:
        policy = self.guarantees.policy
        created = created_among(each.server for each in self.stored.values())
        awaited = still_to_come(policy.occurrences(self.as_of), created)
        return Admission(headroom_of(policy), awaited, self.as_of)

    @cached_property
    def _able(self) -> dict[Flavor, set[str]]:
        cloud = self.cloud
        summary = Summary(cloud.taken_at, cloud.hosts, cloud.providers)
        return hosts_able_to_run(cloud.flavors.values(), summary)

    def _on_a_host(self, instance: Instance) -> Json:
        guarantee = self.guarantees.on(instance.flavor, [str(instance.host)])
        safe_until = guarantee.safe_until(instance.born, self.as_of)
        # Even a notice promises no more than the terms. It can be as long as another victim's, and
        # once it is withdrawn, the next plan owes only this server's own.
        if safe_until is not None:
            safe_until = min(safe_until, self.earliest_orders.get(instance.id, math.inf))
        notice, max_age = None, guarantee.max_age
        if (claim := self.claims.get(instance.id)) and claim.inputs.preempt_at:
            notice = {"action": claim.action, "at": to_text(claim.inputs.preempt_at), **why(claim)}
        return {
            **self._common(instance, self._zones[str(instance.host)]),
            "terms": _terms(guarantee),
            "safe_until": None if safe_until is None else to_text(math.floor(safe_until)),
            "max_age_at": to_text(int(instance.born + max_age)) if max_age else None,
            "notice": notice,
        }

    def _off_hosts(self, server: Server) -> Json:
        # It can come back on any host of the zone to which it is pinned.
        hosts = [h for h, zone in self._zones.items() if server.pinned_zone in (None, zone)]
        flavor = self.guarantees.policy.flavor_of(server.flavor)
        return {
            **self._common(server, server.pinned_zone),
            "terms": _terms(self.guarantees.on(flavor, hosts)),
            "safe_until": None,
            "max_age_at": None,
            "notice": None,
        }

    def _common(self, server: Instance | Server, zone: str | None) -> Json:
        shelved: Json | None = None
        if server.status.startswith("SHELVED"):
            shelved = {"preempted_at": None, "resumes": False}
            if record := self.our_shelves.get(server.id):
                at = to_text(int(record.done_at or 0))
                shelved = {"preempted_at": at, "resumes": server.id in self.resuming}
        return {
            "id": server.id,
            "name": server.name,
            "project_id": server.project_id,
            "status": server.status,
            "flavor": server.flavor.name,
            "zone": zone,
            "shelved": shelved,
            "group": self._group_of(server),
            "rank": self._rank_of(server),
        }

    def _group_of(self, server: Instance | Server) -> Json | None:
        if not (membership := self._membership(server)):
            return None
        group = self.stored[server.id].notes.group or {}
        # An admin can boot a server into the group of another project.
        name = group["name"] if group["project_id"] == server.project_id else None
        return {"id": group["id"], "name": name, "members": self._group_sizes[membership]}

    def _membership(self, server: Instance | Server) -> _Membership | None:
        stored = self.stored.get(server.id)
        if not (stored and stored.notes.group):
            return None
        rule = self.guarantees.policy.flavor_of(stored.server.flavor).terms.group
        return _Membership(stored.notes.group["id"], server.project_id, rule) if rule else None

    @cached_property
    def _group_sizes(self) -> Counter[_Membership | None]:
        return Counter(self._membership(s) for own in self._by_project.values() for s in own)

    def _rank_of(self, server: Instance | Server) -> float | None:
        stored = self.stored.get(server.id)
        rank = rank_in(stored.server.metadata if stored else {})
        return int(rank) if rank is not None and rank == int(rank) else rank

    def _by_zone(self, hosts: Iterable[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for host in hosts:
            found[str(self._zones[host])].append(host)
        return found

    @cached_property
    def _zones(self) -> dict[str, str | None]:
        return {host.name: host.zone for host in self.cloud.hosts}

    @cached_property
    def _by_project(self) -> Mapping[str | None, list[Instance | Server]]:
        found = defaultdict(list)
        servers: list[Instance | Server] = [*self.offloaded, *self.cloud.instances]
        # One that was shelved or came back between the two reads is in both lists.
        for server in {each.id: each for each in servers}.values():
            if server.status != SOFT_DELETED:
                found[server.project_id].append(server)
        return found


def _allocated(server: Instance | Server) -> dict[str, int]:
    return server.resources() if isinstance(server, Instance) else {}


def _terms(guarantee: Guarantee) -> Json:
    return {
        "action": guarantee.action,
        "min_age_seconds": guarantee.min_age,
        "notice_seconds": guarantee.notice,
        "max_age_seconds": guarantee.max_age,
        "priority": guarantee.flavor.terms.priority,
        "moves": guarantee.flavor.terms.movable,
        "group": guarantee.flavor.terms.group,
    }
