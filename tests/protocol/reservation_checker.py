"""The invariants of reservations, by brute force. It shares no logic with the product."""

import math
from typing import NamedTuple

from tests.protocol.loop import START
from tests.protocol.owner_checker import may_go
from tests.protocol.scenario import INTERVAL, MARGIN
from tests.protocol.world import FLAVORS, HOST_VCPUS


class Need(NamedTuple):
    """Room for one server."""

    vcpus: int
    hosts: set


def fit(needs, free):
    """Whether each can have room on one of its hosts, given the vCPUs that are free on each."""
    if not needs:
        return True
    first, *rest = needs
    return any(
        fit(rest, {**free, host: free[host] - first.vcpus})
        for host in first.hosts & free.keys()
        if free[host] >= first.vcpus
    )


class ReservationChecker:
    """Each of the ``states`` has a time, the claims that stay, and the boots that wait."""

    def __init__(self, watcher, scenario, owners, states):
        self._watcher, self._world, self._owners = watcher, watcher.world, owners
        self._scenario, self._states = scenario, states
        self._all = list(enumerate(scenario.reservations))
        self._claimed_at = 0
        #: The manual's promise: no cycle plans for a start earlier than this before it.
        self._lead = scenario.notice + scenario.shutdown + MARGIN + 2 * INTERVAL

    def wrongs(self, inputs, states, going):
        """Yield why its server should have stayed, in all of those states."""
        number = int(inputs["reservation"])
        own = self._scenario.reservations[number]
        for state in states:  # One that a waiting boot counts on goes, whatever else happens.
            free, boots = self._free(state, going), self._of_boots(state)
            if not fit(boots, free) and fit(boots, self._free(state, self._planned(state))):
                return
        if not any(self._awaited(state)[number] for state in states):
            yield "its reservation's servers have all come"
        elif all(state[0] >= START + own.end for state in states):
            yield "its reservation has ended"
        elif not any(self._is_short(own, state, going) for state in states):
            yield "its reservation has room without it"
        elif not any(self._can_be_met(inputs, state) for state in states):
            yield "it goes in vain"

    def needs_kept_from(self, boot, state):
        """Return the room that an on-demand boot may have had to leave alone.

        That of an earlier reservation counts too, or its servers would take the later one's room.
        """
        now = state[0] - START
        near = [
            ((each.start, number), each)
            for number, each in self._all
            if each.start - self._lead <= now <= each.end + INTERVAL
        ]
        barring = [place for place, each in near if each.project not in (None, boot.project)]
        kept = [place[1] for place, _each in near if barring and place <= max(barring)]
        others = {key: each for key, each in state[2].items() if each is not boot}
        return [need for number in kept for need in self._needs(number, (*state[:2], others))]

    def is_robbed_by(self, guest, host):
        """Whether a claim takes room that is ready, and is to be kept from that server."""
        state, is_spot = self._states[-1], guest.flavor.preemptible
        now = self._world.loop.time - START
        if not is_spot:
            # One that was overtaken has planned before the other took its part of the room.
            was_overtaken, self._claimed_at = self._claimed_at >= guest.created, START + now
            if was_overtaken:
                return False
        for _number, own in self._all if self._scenario.is_calm else ():
            # The minimum age is longer than any schedule, so spot is kept out from the beginning.
            needs = [
                need
                for number, each in self._lasting_at(max(now, own.start))
                if is_spot or (each.project not in (None, guest.project) and now >= each.start)
                if is_spot or not self._yields(number, guest, state)
                for need in self._needs(number, state, counts_waiting=False)
            ]
            after = self._free(state)
            after[host] -= guest.flavor.vcpus
            before = {each: self._world.free(each) for each in after}
            before[host] -= self._freed_for(guest, host)
            if fit(needs, before) > fit(needs, after):
                return True
        return False

    def _freed_for(self, boot, host):
        """Return the vCPUs that a boot's own victims have left on a host."""
        everybody = self._world.remains | self._world.guests
        return sum(
            everybody[row.record.server_id].flavor.vcpus
            for row in self._watcher.actions.values()
            if row["input_parameters"].get("request_servers") == [boot.id]
            if row.record.displaces and row.record.done_at and row.record.inputs.host == host
        )

    def _yields(self, number, guest, state):
        """Whether it cannot be met beside older ones, or that server has come for one of those."""
        awaited, now = self._awaited(state, counts_waiting=False), state[0] - START
        up_to_it = (n for n, _ in self._lasting_at(now) if n <= number)
        needs = [need for n in up_to_it for need in self._needs(n, state, counts_waiting=False)]
        spot = {key for key, each in self._world.guests.items() if each.flavor.preemptible}
        return not fit(needs, self._free(state, spot)) or any(
            awaited[older] and each.flavor == guest.flavor.name
            for older, each in self._lasting_at(now)
            if older < number and each.project in (None, guest.project)
        )

    def judge_start(self, own):
        """Yield what is wrong with the room, at a reservation's start on a cloud at rest."""
        scenario, world, state = self._scenario, self._world, self._states[-1]
        on_demand = (at for at, flavor, *_ in scenario.boots if not FLAVORS[flavor].preemptible)
        since_boot = min((own.start - at for at in on_demand if at < own.start), default=math.inf)
        # A boot takes a notice to get its room, and a cycle another to make up for that.
        if not scenario.is_calm or since_boot < 2 * (scenario.notice + INTERVAL):
            return
        needs = [n for number, _ in self._lasting_at(own.start) for n in self._needs(number, state)]
        candidates = {key for key, each in world.guests.items() if may_go(each, START)}
        free = {host: world.free(host) for host in world.generations}
        if fit(needs, self._free(state, candidates)) and not fit(needs, free):
            yield "the room is not ready at the start"
        if since_boot == math.inf and own.start == max(
            each.start for each in scenario.reservations
        ):
            yield from self._spare_victims(own, free)

    def _spare_victims(self, own, free):
        """Yield each victim of the last start that could be put back, with room at every start."""
        starts = {each.start for each in self._scenario.reservations}
        rooms = [
            [
                need
                for number, _ in self._lasting_at(at)
                for need in self._needs_beside(own, number, self._states[0])
            ]
            for at in starts
        ]
        for record in (row.record for row in self._watcher.actions.values()):
            if record.action and record.done_at and record.inputs.reserved_at == START + own.start:
                victim = (self._world.remains | self._world.guests)[record.server_id]
                back = Need(victim.flavor.vcpus, {record.inputs.host})
                if all(fit([back, *needs], free) for needs in rooms):
                    yield f"needless victim: the reservations have room with {victim.id}"

    def early_plans(self):
        for row in self._watcher.actions.values():
            if (number := row["input_parameters"].get("reservation")) is not None:
                start = START + self._scenario.reservations[int(number)].start
                if row["created_at_seconds"] < start - self._lead:
                    yield f"reservation {number} has begun earlier than its terms require"

    def _is_short(self, own, state, going):
        """Whether it, those that last beside it, and the boots that wait cannot all have room."""
        beside = (n for n, each in self._all if each.start < own.end and own.start < each.end)
        needs = [need for number in beside for need in self._needs_beside(own, number, state)]
        heard = {h: n for h, n in self._free(state, going).items() if h not in self._world.silent}
        return not fit(needs + self._of_boots(state), heard)

    def _of_boots(self, state):
        """A boot lands on the hosts that were last nominated for it, if it has any."""
        hosts, now = self._world.generations, self._world.loop.time + 1
        audits = (each.record for each in self._watcher.audits.values())
        plans = [each.boot_plan for each in audits if each.boot_plan and each.created <= state[0]]
        nominated = {plan.servers[0]: set(plan.hosts) for plan in plans}
        return [
            Need(
                each.flavor.vcpus,
                nominated.get(key) or self._owners.hosts_for(each.project, hosts, now),
            )
            for key, each in state[2].items()
        ]

    def _can_be_met(self, inputs, state):
        """Whether it has room, once everybody has left whom some plan means to displace."""
        planned = self._planned(state)
        if self._may_add_to(inputs, state):
            planned |= {key for key, each in self._world.guests.items() if may_go(each, START)}
        return fit(self._needs(int(inputs["reservation"]), state), self._free(state, planned))

    def _may_add_to(self, inputs, state):
        """Whether a plan may count on a later one. ``judge_start`` sees to it that this comes."""
        number, rows = int(inputs["reservation"]), self._watcher.actions
        own, everybody = (
            self._scenario.reservations[number],
            self._world.remains | self._world.guests,
        )
        planned_at = rows[inputs["action_id"]]["created_at_seconds"]
        before = [each for each in self._states if each[0] < planned_at] or self._states[:1]
        arrived = {key for key, *_ in state[1]}.union(state[2]) - {key for key, *_ in before[-1][1]}
        has_lost_room = arrived & everybody.keys() or self._owners.given_at
        has_lost_a_victim = any(
            row["state"] in ("SKIPPED", "FAILED") and row.record.displaces
            for row in rows.values()
            if row["input_parameters"].get("plan_id") == inputs["plan_id"]
        )
        counts_on_anothers_victims = any(
            other != number and each.start <= own.start < each.end for other, each in self._all
        )
        return has_lost_room or has_lost_a_victim or counts_on_anothers_victims

    def _planned(self, state):
        return {
            row["input_parameters"].get("resource_id")
            for row in self._watcher.actions.values()
            if row["state"] != "SKIPPED" or row["updated_at_seconds"] >= int(state[0])
        }

    def _lasting_at(self, seconds):
        return [(number, each) for number, each in self._all if each.start <= seconds < each.end]

    def _needs(self, number, state, counts_waiting=True):
        own = self._scenario.reservations[number]
        hosts = self._owners.hosts_for(own.project, own.reach(self._world), state[0] + 1)
        count = self._awaited(state, counts_waiting)[number]
        return count * [Need(FLAVORS[own.flavor].vcpus, hosts)]

    def _needs_beside(self, own, number, state):
        """One that starts earlier keeps room that it has elsewhere: its servers may land there."""
        needs = self._needs(number, state)
        if self._scenario.reservations[number].start >= own.start:
            return needs
        records = (row.record for row in self._watcher.actions.values())
        cleared = {r.inputs.host for r in records if r.inputs.reserved_at == START + own.start}
        elsewhere = [need._replace(hosts=need.hosts - cleared) for need in needs]
        return elsewhere if fit(elsewhere, self._free(self._states[-1])) else needs

    def _awaited(self, state, counts_waiting=True):
        """Return how many servers each still awaits. One for any project is last to get one."""
        left = [each.count for _number, each in self._all]
        lasting = (pair for pair in self._all if state[0] - START < pair[1].end)
        in_turn = sorted(lasting, key=lambda pair: (pair[1].project is None, pair[1].start))
        there = {key for key, _host, _cpus in state[1]}.union(state[2] if counts_waiting else ())
        everybody = self._world.remains | self._world.guests
        for guest in (everybody[key] for key in sorted(there & everybody.keys())):
            for number, each in in_turn:
                is_its_own = guest.flavor.name == each.flavor
                is_its_own = is_its_own and each.project in (None, guest.project)
                if left[number] and is_its_own and each.start <= guest.created - START < each.end:
                    left[number] -= 1
                    break
        return left

    def _free(self, state, gone=()):
        free = dict.fromkeys(self._world.generations, HOST_VCPUS)
        for server_id, host, cpus in state[1]:
            if server_id not in gone:
                free[host] -= sum(cpus)
        return free
