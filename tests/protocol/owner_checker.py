"""The invariants of hosts that have owners. It shares no logic with the product."""

from tests.protocol.world import MIN_AGE


class OwnerChecker:
    def __init__(self, watcher, scenario):
        self._watcher, self._world, self._scenario = watcher, watcher.world, scenario
        #: When each host got its owner, if that was during the schedule.
        self.given_at = {}

    def hosts_for(self, project, reach, moment):
        """Return those of the hosts in its reach that a request could use at that moment."""
        owned = {
            host
            for host in reach
            if self._world.owners_of(host) and self.given_at.get(host, 0) < moment
        }
        if project is None and owned == set(reach):  # It can only be meant for their owners.
            return owned
        return {h for h in reach if h not in owned or project in self._world.owners_of(h)}

    def trespasses(self, guest, inputs, known_by):
        """Whether a request displaces a server on a host that it may not use."""
        if inputs["cause"] != "request":
            return False
        world = self._world
        if "reservation" in inputs:
            reserved = self._scenario.reservations[int(inputs["reservation"])]
            project, reach = reserved.project, reserved.reach(world)
        else:
            asking = inputs["request_servers"][0]
            project = (world.guests.get(asking) or world.remains[asking]).project
            reach = world.generations
        moments = known_by, world.loop.time + 1
        return not any(guest.host in self.hosts_for(project, reach, at) for at in moments)

    def has_a_stand_in(self, victim):
        """Whether it is an owner's server, and a guest's on its host would have served."""
        world, scenario = self._world, self._scenario
        if not (scenario.is_calm and victim.project in (world.owners_of(victim.host) or ())):
            return False
        if any(boot[1].startswith("numa.") for boot in scenario.boots):
            return False  # Another server is on another node.
        rows = self._watcher.actions.values()
        planned = {row["input_parameters"].get("resource_id") for row in rows}
        return any(
            each.flavor.vcpus >= victim.flavor.vcpus
            for each in world.guests.values()
            if each.host == victim.host and world.is_guest_on(each.host, each.project)
            if may_go(each, world.loop.time) and each.id not in planned
        )


def may_go(guest, now):
    """Whether a server is a candidate beyond doubt, under a pool with the usual terms."""
    is_special = guest.volumes or guest.has_share or guest.image_properties
    is_special = is_special or guest.vnic_type != "normal" or guest.name != "guest"
    is_old = now - guest.created >= MIN_AGE
    return guest.flavor.preemptible and is_old and not (guest.locked_by or is_special)
