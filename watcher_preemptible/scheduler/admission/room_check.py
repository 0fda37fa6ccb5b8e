"""Checks one request against the room that is kept, beside the others that are being scheduled."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nova.scheduler import utils

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.clock import wait_until
from watcher_preemptible.engine.targets.admission import Admission, KeptRoom, headroom_of
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Summary
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.occurrence import Occurrence, still_to_come
from watcher_preemptible.model.request import Operation, flavor_resources
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.readers.mirror.use import UseMirror
from watcher_preemptible.readers.reservations import created_among
from watcher_preemptible.scheduler.admission.roomy_hosts import RoomyHosts
from watcher_preemptible.scheduler.nova_compat import arrivals, database, host_states
from watcher_preemptible.scheduler.operation import MOVES, operation_of
from watcher_preemptible.scheduler.query import summary_of

# How long to wait for earlier servers to land. Scheduling one takes about a second.
_LANDING_SECONDS = 10


@dataclass
class RoomCheck:
    spec: Any
    flavor: Flavor
    states: Collection[Any]
    """Of the hosts that Nova offers."""
    waiting: Collection[str]
    """The servers that wait for room. They are not about to land."""
    mirror: UseMirror
    roomy_hosts: RoomyHosts

    def kept(self, policy: Policy, summaries: Mapping[str, Json]) -> list[KeptRoom]:
        """Return what is kept from it on the offered hosts. Raises ``CloudUnreadable``.

        Race: two that are scheduled together would both take the last of the room. So the earlier
        servers that have no host yet count as if each landed everywhere. Where that decides, wait
        for them: they may land elsewhere, or be refused.
        """
        now, flavor, project_id = time.time(), self.flavor, self.spec.project_id
        occurrences, pools = policy.occurrences(now), headroom_of(policy)
        is_reserved = any(each.keeps_out(flavor, project_id, now) for each in occurrences)
        is_pooled = flavor.preemptible and bool(pools)
        if not is_pooled and (not is_reserved or self._is_ample(occurrences, summaries, now)):
            return []
        is_move = self._operation in MOVES
        if not self._operation or (is_move and not is_reserved):
            return []
        kept: list[KeptRoom] = []

        def is_settled() -> bool:
            # In this order, so that a server which lands in between counts twice, and never not.
            earlier = self._earlier()
            left = _without_those_come(occurrences, now) if is_reserved else []
            if not (is_pooled or any(each.keeps_out(flavor, project_id, now) for each in left)):
                kept.clear()
                return True
            usage = Usage(self.mirror.read(summaries))
            if not is_pooled:
                self.roomy_hosts.note(left, usage)
            admission = Admission(pools, left, now, self._without_spot)
            kept_from = admission.kept_from_move if is_move else admission.kept_from

            def on_offer(newcomers: Newcomers) -> list[KeptRoom]:
                found = kept_from(usage, flavor, project_id, newcomers)
                return [each for each in found if self.offered & {*each.hosts, *each.limits}]

            kept[:] = on_offer(replace(self._newcomers, earlier=earlier))
            return not (kept and earlier) or kept == on_offer(self._newcomers)

        wait_until(is_settled, _LANDING_SECONDS)
        return kept

    @cached_property
    def offered(self) -> set[str]:
        return {state.host for state in self.states}

    def _is_ample(
        self, occurrences: list[Occurrence], summaries: Mapping[str, Json], now: float
    ) -> bool:
        """Return whether a few hosts have room for it and for every reservation.

        Mostly the offered hosts have, or else those that had it last. Then the rest of the cloud
        need not be looked at.
        """
        newcomers = Newcomers(self._each, self.spec.num_instances, self._earlier())
        admission = Admission((), occurrences, now)

        def suffice(hosts: Summary) -> bool:
            return admission.is_ample(Usage(hosts), self.flavor, self.spec.project_id, newcomers)

        up = {state.uuid: state.host for state in self.states if host_states.is_up(state)}
        if summaries and suffice(summary_of(summaries, up)):
            return True
        roomy = self.roomy_hosts.names
        return bool(roomy) and suffice(self.mirror.read_again(roomy))

    @cached_property
    def _each(self) -> dict[str, int]:
        return dict(utils.ResourceRequest.from_request_spec(self.spec).merged_resources())

    @cached_property
    def _operation(self) -> Operation | None:
        return operation_of(self.spec.instance_uuid, self.spec)

    @cached_property
    def _newcomers(self) -> Newcomers:
        count = self.spec.num_instances if self._operation is Operation.BOOT else 1
        return Newcomers(self._each, count, offered=self.offered)

    def _earlier(self) -> list[dict[str, int]]:
        """Return what each takes. Spot does not wait for on-demand, which may take any headroom."""
        return [
            flavor_resources(flavor)
            for server_id, flavor in arrivals.before(self.spec.instance_uuid).items()
            if server_id not in self.waiting and (flavor.preemptible or not self.flavor.preemptible)
        ]

    def _without_spot(self, usage: Usage) -> Usage:
        """Placement's summary knows no servers, so their flavors come from Nova's database."""
        emptied = usage.after(())
        for host in usage.hosts.keys() & self._held_by_spot.keys():
            emptied.occupy_host(host, {name: -n for name, n in self._held_by_spot[host].items()})
        return emptied

    @cached_property
    def _held_by_spot(self) -> dict[str, Counter[str]]:
        held: dict[str, Counter[str]] = {}
        for (host, flavor), count in database.flavors_by_host().items():
            if flavor.preemptible:
                amounts = {name: count * n for name, n in flavor_resources(flavor).items()}
                held.setdefault(host, Counter()).update(amounts)
        return held


def _without_those_come(occurrences: list[Occurrence], now: float) -> list[Occurrence]:
    if (first := min(each.start for each in occurrences)) > now:
        return occurrences
    return still_to_come(occurrences, created_among(database.servers_created_since(first)))
