"""The invariants of boots, by brute force. It shares no logic with the product."""

import itertools
import math

from tests.protocol.excuses import LOOK_SECONDS
from tests.protocol.owner_checker import may_go
from tests.protocol.reservation_checker import Need, fit
from tests.protocol.scenario import LOSSES
from tests.protocol.world import NODE_VCPUS, Timing


class BootChecker:
    """Each of the ``states`` has a time, the claims that stay, and the boots that wait."""

    def __init__(self, watcher, scheduler, scenario, states, violations, reservations):
        self._reservations = reservations
        self._watcher, self._world, self._scheduler = watcher, watcher.world, scheduler
        self._scenario, self._states, self._violations = scenario, states, violations
        #: Each boot's time and hosts, for every plan that was recorded for it.
        self._nominated = {}
        watcher.on_audit, scheduler.on_failure = self._judge_plan, self._judge_failure
        self._world.on_claim = self._judge_claim
        #: Whether nothing happens but boots, deletes, and the loss of services.
        self._has_no_excuse = (
            all(move in LOSSES or move[0] == "delete" for _at, move in scenario.moves)
            and not (scenario.disturbances or scenario.blind_applier or any(scenario.move_fates))
            and not (scenario.rack or scenario.percentage or scenario.reservations)
            and scenario.timing == Timing()
        )

    def lacks_room(self, inputs, states, looked_at, going, closed):
        """Whether a boot, in any of those states, had no room without one more victim or move."""
        (server_id,) = inputs["request_servers"]
        own = self._watcher.audits[inputs["audit_id"]].record.boot_plan.hosts.keys() - closed
        others = self._world.generations.keys() - own - closed
        died_at = self._scheduler.lost_at.get(server_id, math.inf)
        since = min(looked_at, died_at) - LOOK_SECONDS * len(states[0][2])
        first = max((n for n, state in enumerate(self._states) if state[0] < since), default=0)
        elsewhere = min(
            (
                self._places(state, going, others, server_id)
                - self._rivals(state, others, server_id)
                for state in self._states[first:]
                if server_id in state[2]
            ),
            default=0,
        )
        return elsewhere <= 0 and any(
            self._places(state, going, own, server_id) <= self._rivals(state, own, server_id)
            for state in states
            if server_id in state[2]
        )

    def _places(self, state, going, hosts, server_id):
        boot = state[2][server_id]
        usable = hosts & self._open_to(boot)
        free = {host: [NODE_VCPUS, NODE_VCPUS] for host in hosts}
        for key, host, cpus in state[1]:
            if host in free and key not in going:
                free[host] = [left - used for left, used in zip(free[host], cpus, strict=True)]
        places = sum(_fits(boot, free[host]) for host in usable)
        if kept := self._reservations.needs_kept_from(boot, state):
            # A boot preempts for room of its own, and never shifts a reservation's to other hosts.
            sums = {host: sum(free[host]) for host in free.keys() - self._world.silent.keys()}
            usable = self._beside_ready_room(boot, usable, kept, sums)
            while places and not fit(kept + places * [Need(boot.flavor.vcpus, usable)], sums):
                places -= 1
        return places

    def _beside_ready_room(self, boot, hosts, kept, free_soon):
        """Return those hosts on which a boot would not trade ready room for room to come."""
        free_now = dict(free_soon)
        for guest in self._world.guests.values():
            if guest.leaving and guest.claim in free_now:
                free_now[guest.claim] -= guest.flavor.vcpus

        def leaves_it_ready(host):
            left = min(free_now[host], free_soon[host] - boot.flavor.vcpus)
            return fit(kept, free_now | {host: left})

        return set(filter(leaves_it_ready, hosts & {*free_now})) if fit(kept, free_now) else hosts

    def _open_to(self, boot):
        world = self._world
        hosts = world.generations.keys() - world.filtered
        return {host for host in hosts if not world.is_guest_on(host, boot.project)}

    def _rivals(self, state, hosts, server_id):
        """Return how many places other boots may take: earlier ones, and those nominated there."""
        moment, _staying, waiting = state
        rivals = [
            other
            for key, other in waiting.items()
            if other.created <= waiting[server_id].created
            or any(at <= moment and hosts & there for at, there in self._nominated.get(key, ()))
            if key != server_id
        ]
        return sum(-(-each.flavor.vcpus // waiting[server_id].flavor.vcpus) for each in rivals)

    def _judge_plan(self, audit):
        """A boot that is alone on a cloud at rest takes the fewest, and among those the oldest."""
        if not (plan := audit.record.boot_plan):
            return
        (server_id,), now = plan.servers, self._world.loop.time
        self._nominated.setdefault(server_id, []).append((now, set(plan.provider_ids)))
        self._states.append((now, *self._states[-1][1:]))  # From now on, it is a rival there.
        guests = self._world.guests
        first_plan = len(self._watcher.audits) == 2
        at_rest = not any(g.orders for g in guests.values()) and not self._world.deleted
        if not (self._has_no_excuse and first_plan and at_rest and len(self._states[-1][2]) == 1):
            return
        victims = [guests[each.resource_id] for each in plan.displaced if not each.destination]
        sets = self._sets_for(guests[server_id])
        if sets and victims and self._is_on_own_host(sets[0]) > self._is_on_own_host(victims):
            self._violations.append("not on its own hosts, where it would take no more victims")
        if sets and len(victims) > len(sets[0]):
            self._violations.append(f"not the fewest victims: {len(sets[0])} would do")
        elif len(victims) == len(plan.displaced):
            for other in sets:
                is_alike = _sizes(other) == _sizes(victims) and not any(
                    map(self._is_an_owners, victims)
                )
                if is_alike and _is_older(other, victims):
                    self._violations.append(
                        f"out of order: {[each.id for each in other]} are older"
                    )

    def _judge_failure(self, guest, why):
        others_wait = len(self._states[-1][2]) > 1
        has_time = self._scenario.time_limit >= 120
        is_owed = self._has_no_excuse and has_time and not (guest.flavor.preemptible or others_wait)
        if is_owed and self._sets_for(guest):
            self._violations.append(f"a boot failed for which room could be made: {why}")

    def _judge_claim(self, guest, host):
        world = self._world
        if world.free(host) < guest.flavor.vcpus:
            self._violations.append(f"{host} is overcommitted by {guest.id}")
        if self._reservations.is_robbed_by(guest, host):
            self._violations.append(f"{guest.id} takes a reservation's room")
        later = sum(g.flavor.vcpus for g in world.guests.values() if g.claim == host and g.leaving)
        room = world.free(host) + later
        for key, other in self._states[-1][2].items():
            is_robbed = room - guest.flavor.vcpus < other.flavor.vcpus <= room
            if other.created < guest.created and is_robbed and self._has_paid_for(key, host):
                self._violations.append(f"{guest.id} takes the room of the earlier boot {key}")

    def _has_paid_for(self, server_id, host):
        """Whether all the victims of a boot's current plan have been ordered off that host."""
        plans = [a.record for a in self._watcher.audits.values() if a.record.boot_plan]
        own = [each for each in plans if server_id in each.boot_plan.servers]
        if not own or own[-1].request["lease_until"] <= self._world.loop.time:
            return False
        plan = own[-1].boot_plan
        rows = (self._watcher.actions.get(each.action_id) for each in plan.displaced)
        ordered = [row and "done_at" in row["input_parameters"] for row in rows]
        is_heard = server_id not in self._scheduler.lost_at and not self._scenario.disturbances
        return is_heard and host in plan.hosts and bool(ordered) and all(ordered)

    def _sets_for(self, boot):
        """Return the smallest sets of victims that would make its room.

        On its own hosts, guests go if they suffice. And those hosts win a tie.
        """
        world, hosts = self._world, self._open_to(boot)
        own = {host for host in hosts if world.owners_of(host)}
        candidates = [each for each in world.guests.values() if may_go(each, world.loop.time)]
        guests = [each for each in candidates if not self._is_an_owners(each)]
        at_home = self._smallest(boot, own, guests) or self._smallest(boot, own, candidates)
        ways = filter(None, (at_home, self._smallest(boot, hosts - own, candidates)))
        return min(ways, key=lambda sets: len(sets[0]), default=[])

    def _smallest(self, boot, hosts, candidates):
        on_host = {host: [each for each in candidates if each.claim == host] for host in hosts}
        for size in range(5):
            if sets := [
                victims
                for host, there in on_host.items()
                for victims in itertools.combinations(there, size)
                if _fits(boot, self._world.free_by_node(host, {each.id for each in victims}))
            ]:
                return sets
        return []

    def _is_an_owners(self, guest):
        return guest.project in (self._world.owners_of(guest.claim) or ())

    def _is_on_own_host(self, victims):
        return any(self._world.owners_of(each.claim) for each in victims)


def _fits(boot, free_by_node):
    if boot.flavor.name.startswith("numa."):
        return sum(free // boot.flavor.vcpus for free in free_by_node)
    return sum(free_by_node) // boot.flavor.vcpus


def _sizes(victims):
    return sorted(each.flavor.vcpus for each in victims)


def _is_older(some, others):
    ours, theirs = (sorted(each.created for each in group) for group in (some, others))
    return ours != theirs and all(a <= b for a, b in zip(ours, theirs, strict=True))
