"""Nova's scheduler and conductor in memory, around our real waiting loop."""

from tests.protocol.clients import shown
from tests.protocol.loop import remote
from tests.protocol.world import HOST_VCPUS
from watcher_preemptible.clients.calls import SERVICE_ERRORS
from watcher_preemptible.model.cloud import Host, Inventory
from watcher_preemptible.model.request import Demand
from watcher_preemptible.readers.cache import CloudCache
from watcher_preemptible.scheduler.waiting.departures import LiveCensus
from watcher_preemptible.scheduler.waiting.errors import NoRoom
from watcher_preemptible.scheduler.waiting.preemption import make_room
from watcher_preemptible.scheduler.waiting.request import (
    GroupRule,
    PendingRequest,
    Situation,
    WaitLimits,
)
from watcher_preemptible.scheduler.waiting.reservations import QueuePosition, Reservations
from watcher_preemptible.scheduler.waiting.waiter import Waiter

TIME_LIMIT = 30
LONGEST_WAIT = 400


class FakeTrial:
    def __init__(self, world, host, vcpus):
        self._held = {key: n for key, at, n in world.claims() if at == host}
        self._vcpus = vcpus

    def accepts(self, gone, most):
        used = sum(n for key, n in self._held.items() if key not in gone)
        return min(most, (HOST_VCPUS - used) // self._vcpus)

    def has(self, server_id):
        return server_id in self._held

    def footprint(self, server_id):
        return None

    def nodes_of(self, server_id):
        return ()


class FakeScheduler:
    def __init__(self, watcher, rehearses=False):
        self._rehearses = rehearses
        self.world, self.loop, self._clients = watcher.world, watcher.loop, watcher.clients
        self._limits = WaitLimits(TIME_LIMIT, 3, 32, LONGEST_WAIT, "fewest")
        self._reservations = Reservations(lambda message: None, self.loop.monotonic)
        self._cache = CloudCache()
        #: What each boot's owner is told, or None once it has a host.
        self.answers = {}

    def boot(self, flavor):
        guest = self.world.create(flavor)
        self.loop.spawn(lambda: self._select(guest), "scheduler")
        return guest

    def _select(self, guest):
        try:
            if not self._schedule(guest, QueuePosition()):
                self._wait(guest)
        except (NoRoom, *SERVICE_ERRORS) as error:
            self.answers[guest.id] = str(error)
            if guest.task == "scheduling":
                self.world.change(guest, status="ERROR", task=None)
        else:
            self.answers[guest.id] = None
            self.loop.spawn(lambda: self._spawn(guest), after=self.world.timing.conductor)

    def _wait(self, guest):
        if guest.flavor.preemptible:
            raise NoRoom("No valid host was found.")
        request = PendingRequest(
            *([guest.id], guest.project, {}, None),
            still_waits=lambda _server: guest.task == "scheduling",
            survey=lambda: self._survey(guest),
            schedule=lambda _servers, position: self._schedule(guest, position),
            shortage=None,
        )
        with Waiter(
            request, self._limits, self._reservations, self._clients, self.loop, self._cache
        ) as waiter:
            make_room(waiter)

    def _survey(self, guest):
        census, world = self._census(), self.world
        self._look()
        with_room = {host for host in world.generations if world.free(host) >= guest.flavor.vcpus}
        return Situation(
            *(Demand.of_resources({"VCPU": guest.flavor.vcpus}), GroupRule(), True, census),
            with_room=lambda: with_room,
            passing=lambda hosts: [each for each in hosts if each not in world.filtered],
            room_suffices=lambda _hosts: not self._rehearses,
            trials=lambda hosts: {h: FakeTrial(world, h, guest.flavor.vcpus) for h in hosts},
        )

    @remote("nova.database")
    def _census(self):
        world, plenty = self.world, Inventory(10**6, 10**6)
        cores = {"VCPU": Inventory(HOST_VCPUS, HOST_VCPUS), "MEMORY_MB": plenty, "DISK_GB": plenty}
        hosts = [
            Host(name, cores, up=name not in world.silent, lately_up=bool(world.silent.get(name)))
            for name in world.generations
        ]
        names = {name: name for name in world.generations}
        servers = [shown(world, each) for each in world.guests.values() if each.host]
        return LiveCensus(
            hosts, names, names, servers, world.flavors, whereabouts=self._whereabouts
        )

    @remote("nova.whereabouts")
    def _whereabouts(self, since):
        changed = [shown(self.world, g) for g in self.world.guests.values() if g.updated >= since]
        gone = {key: None for key, moment in self.world.deleted.items() if moment >= since}
        return {each.id: None if each.is_leaving else each.host for each in changed} | gone

    def _schedule(self, guest, position):
        self._look()
        reservations, asked = self._reservations.current(), {"VCPU": guest.flavor.vcpus}
        for host in self.world.hosts_with_room(guest):
            free = {"VCPU": self.world.free(host)}
            if guest.flavor.preemptible:
                kept = any(each.keeps_from_spot(host, free) for each in reservations)
            else:
                kept = host in position.closed_hosts or position.must_leave(
                    host, free, asked, reservations
                )
            if not kept:
                self.world.claim(guest, host)
                return [host]
        return None

    @remote("placement.candidates")
    def _look(self):
        pass

    def _spawn(self, guest):
        if guest.task == "scheduling":
            self.world.change(guest, host=guest.claim, status="ACTIVE", task=None)
