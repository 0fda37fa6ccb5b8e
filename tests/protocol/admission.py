"""What ``scheduler.admission`` does with Nova's objects, done with the fakes'."""

from tests.protocol.watcher import SETTINGS, FakeStore
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.engine.targets.admission import Admission, headroom_of
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.occurrence import still_to_come
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.reservations import created_among


class FakeAdmission:
    """It looks in one instant, where the real one waits for the servers that are about to land."""

    def __init__(self, watcher, database):
        self._watcher, self._world, self._database = watcher, watcher.world, database

    def kept_from_move(self, guest):
        return self.limits([guest], self._world.hosts_with_room(guest), is_move=True).keys()

    def limits(self, guests, offered, is_move=False):
        """Return how many of a request's servers a host may take, if not all."""
        try:
            with self._world.loop.atomically():
                kept = self._kept(guests, offered, is_move) if offered else []
        except CloudUnreadable:
            return dict.fromkeys(offered if guests[0].flavor.preemptible else (), 0)
        limits = {}
        for each in kept:
            for host, most in (*each.limits.items(), *((host, 0) for host in each.hosts)):
                limits[host] = min(most, limits.get(host, most))
        return limits

    def _kept(self, guests, offered, is_move):
        loop, flavor, project = self._world.loop, guests[0].flavor, guests[0].project
        reader = LiveReader(self._watcher.clients, FakeStore(self._watcher), SETTINGS, loop)
        if not (reader.reservations() or (flavor.preemptible and not is_move)):
            return []
        policy = reader.policy()
        come = created_among(self._database.servers())
        left = still_to_come(policy.occurrences(loop.time), come)
        admission = Admission(headroom_of(policy), left, loop.time, self._without_spot)
        kept_from = admission.kept_from_move if is_move else admission.kept_from
        newcomers = Newcomers({"VCPU": flavor.vcpus}, len(guests), offered=set(offered))
        return kept_from(Usage(reader.summary()[0]), flavor, project, newcomers)

    def _without_spot(self, usage):
        emptied = usage.after(())
        for guest in self._world.guests.values():
            if guest.flavor.preemptible and guest.host in usage.hosts:
                emptied.occupy_host(guest.host, {"VCPU": -guest.flavor.vcpus})
        return emptied
