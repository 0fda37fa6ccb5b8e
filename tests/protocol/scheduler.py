"""Nova's conductor, database and filters in memory, around two of our real schedulers."""

import functools
import itertools

from tests.protocol.clients import shown
from tests.protocol.loop import current, remote
from tests.protocol.world import HOST_VCPUS
from watcher_preemptible.clients.calls import SERVICE_ERRORS
from watcher_preemptible.model.rank import RANK_KEY
from watcher_preemptible.model.request import Demand, Footprint
from watcher_preemptible.readers.mirror.memberships import GroupCount
from watcher_preemptible.readers.mirror.servers import Mirror, Node
from watcher_preemptible.scheduler.preemption.nominations import Nominations
from watcher_preemptible.scheduler.preemption.preempt import make_room
from watcher_preemptible.scheduler.preemption.refusal import NoRoom
from watcher_preemptible.scheduler.preemption.request import Constraints, PendingRequest
from watcher_preemptible.scheduler.preemption.scheduler import Scheduler, WaitLimits
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.scheduler.preemption.watch import ServerState

TIME_LIMIT = 30
LONGEST_WAIT = 400
SCHEDULERS = ("scheduler-0", "scheduler-1")


class FakeDatabase:
    def __init__(self, world):
        self.world, self.loop = world, world.loop

    @remote("nova.nodes")
    def nodes(self):
        silent = self.world.silent
        return [
            Node(
                name,
                name,
                name,
                HOST_VCPUS,
                enabled=name not in self.world.disabled,
                up=name not in silent,
                zone="nova",
                last_heartbeat=silent.get(name),
            )
            for name in self.world.generations
        ]

    def flavors(self):
        return dict(self.world.flavors)

    @remote("nova.database")
    def servers(self):
        return [shown(self.world, each) for each in self.world.guests.values() if each.host]

    @remote("nova.servers_on")
    def servers_on(self, hosts):
        return [shown(self.world, g) for g in self.world.guests.values() if g.host in hosts]

    @remote("nova.count_groups")
    def count_groups(self, up_to):
        created = [group.members[0].created for group in self.world.groups]
        return GroupCount(sum(at <= up_to for at in created), len(created), max(created, default=0))

    @remote("nova.group_ids_of")
    def group_ids_of(self, server_ids):
        groups = self.world.groups
        return {each.id: g.id for g in groups for each in g.members if each.id in server_ids}

    @remote("nova.ranks_in")
    def ranks_in(self, project_ids):
        guests = (g for g in self.world.guests.values() if g.host and g.project in project_ids)
        return {each.id: each.metadata[RANK_KEY] for each in guests if RANK_KEY in each.metadata}

    @remote("nova.states")
    def states(self, server_ids):
        guests = (self.world.guests.get(each) for each in server_ids)
        known = {g.id: ServerState(g.host, shown(self.world, g).is_leaving) for g in guests if g}
        return known | {
            key: ServerState(None, True) for key in server_ids & self.world.deleted.keys()
        }


class FakeFilters:
    def __init__(self, world, guest, mirrored=None):
        self.world, self.loop, self._guest = world, world.loop, guest
        self.constraints = Constraints(
            Demand.of_resources({"VCPU": guest.flavor.vcpus}),
            likeness=guest.flavor.name,
            needs_fitting=guest.flavor.name.startswith("numa."),
        )

    @remote("placement.candidates")
    def with_room(self):
        return self.world.hosts_with_room(self._guest)

    def might_pass(self, hosts):
        return set(hosts) - self.world.filtered - self.world.closed_to_boots

    def fit_test(self, cloud, hosts):
        return self

    def accepts(self, host, gone, most):
        return most * self.world.passes(self._guest, host, gone)

    def footprint(self, host, server_id):
        cpus = getattr(self.world.guests.get(server_id), "cpus", ())
        return Footprint(cpus) if self.constraints.needs_fitting else Footprint()

    def refusing_move(self, server_id, hosts):
        guest = self.world.guests.get(server_id)
        return {host for host in hosts if not (guest and self.world.passes(guest, host))}


class FakeScheduler:
    """Boots go to the two schedulers in turn."""

    def __init__(self, watcher, time_limit=TIME_LIMIT, max_waiting=32):
        self.world, self.loop, self._clients = watcher.world, watcher.loop, watcher.clients
        self._limits = WaitLimits(time_limit, 3, max_waiting, LONGEST_WAIT, "fewest")
        self._database = FakeDatabase(self.world)
        self._restarted = set()
        self._processes = {name: self._start(name) for name in SCHEDULERS}
        self._turns = itertools.cycle(SCHEDULERS)
        #: What each boot's owner is told, or None once it has a host.
        self.answers = {}
        #: The scheduler that has each boot, and when those of a dead one were lost.
        self.assigned, self.lost_at = {}, {}
        self.on_failure = lambda guest, why: None

    def boot(self, flavor):
        guest = self.world.create(flavor)
        self.assigned[guest.id] = name = next(self._turns)
        self.loop.spawn(lambda: self._select(guest, *self._processes[name]), name)
        return guest

    def restart(self, name):
        for server_id, its_own in self.assigned.items():
            if its_own == name and server_id not in self.answers:
                self.lost_at.setdefault(server_id, self.loop.time)
        self._processes[name] = self._start(name)
        self._restarted.add(name)
        self.loop.crash(name)

    def _start(self, name):
        nominations = Nominations(self._send, self.loop)
        database, clients, loop = self._database, self._clients, self.loop
        scheduler = Scheduler(name, self._limits, nominations, clients, database.states, loop)
        return scheduler, Mirror(clients, database, loop)

    def _send(self, messages):
        if current().process == "dead":
            return
        for name, (scheduler, _mirror) in self._processes.items():
            if not messages or name != messages[0]["scheduler"]:
                self.loop.spawn(functools.partial(scheduler.nominations.hear, messages), name)

    def _select(self, guest, scheduler, mirror):
        resources, is_spot = {"VCPU": guest.flavor.vcpus}, guest.flavor.preemptible
        request = PendingRequest(
            *([guest.id], resources, guest.project, {}, None, mirror),
            still_waits=lambda _server: guest.task == "scheduling",
            filters=functools.partial(FakeFilters, self.world, guest),
            schedule=lambda _servers, is_open, _only_host: self._schedule(guest, is_open),
            shortage=None,
        )
        if scheduler.name in self._restarted:  # The others have been up for long.
            scheduler.nominations.catch_up()
        try:
            self._candidates(guest)
            is_open = scheduler.nominations.open_to_newcomer([guest.id], resources, is_spot)
            # At once: that newcomers can overcommit a host among themselves is Nova's own affair.
            if host := self._first_open(self.world.hosts_with_room(guest), is_open):
                self._claim(guest, host)
            elif is_spot:
                raise NoRoom("No valid host was found.")
            else:
                with Waiter(request, scheduler) as waiter:
                    make_room(waiter)
        except (NoRoom, *SERVICE_ERRORS) as error:
            self.answers[guest.id] = str(error)
            if guest.task == "scheduling":
                self.on_failure(guest, str(error))
                self.world.change(guest, status="ERROR", task=None)
        else:
            self.answers[guest.id] = None
            self.loop.spawn(lambda: self._spawn(guest), after=self.world.timing.conductor)

    def _schedule(self, guest, is_open):
        """Placement counts a host's use as it was when the claim began, as it does on MariaDB."""
        if not (host := self._first_open(self._candidates(guest), is_open)):
            return None
        self.loop.before_call("placement.claim")
        if guest.id not in self.world.guests:
            return None
        self._claim(guest, host)
        return [host]

    def _first_open(self, hosts, is_open):
        return next((h for h in hosts if is_open(h, {"VCPU": self.world.free(h)})), None)

    @remote("placement.candidates")
    def _candidates(self, guest):
        return self.world.hosts_with_room(guest)

    def _claim(self, guest, host):
        self.world.on_claim(guest, host)
        self.world.claim(guest, host)

    def _spawn(self, guest):
        if guest.task == "scheduling":
            self.world.change(guest, host=guest.claim, status="ACTIVE", task=None)
