"""Nova's conductor, database and filters in memory, around two of our real schedulers."""

import functools
import itertools

from tests.protocol.admission import FakeAdmission
from tests.protocol.clients import shown
from tests.protocol.loop import current, remote
from tests.protocol.world import ALICE, HOST_VCPUS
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
                owners=self.world.owners_of(name),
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
            likeness=f"{guest.flavor.name} of {guest.project}",
            needs_fitting=guest.flavor.name.startswith("numa."),
        )

    @remote("placement.candidates")
    def with_room(self):
        return self.world.hosts_with_room(self._guest)

    def might_pass(self, hosts):
        ours = {host for host in hosts if not self.world.is_closed_by_owners(self._guest, host)}
        return ours - self.world.filtered - self.world.closed_to_boots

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
        self._admission = FakeAdmission(watcher, self._database)
        self.world.kept_from_move = self._admission.kept_from_move
        self._restarted = set()
        self._processes = {name: self._start(name) for name in SCHEDULERS}
        self._turns = itertools.cycle(SCHEDULERS)
        #: What each boot's owner is told, or None once it has a host.
        self.answers = {}
        #: The scheduler that has each boot, and when those of a dead one were lost.
        self.assigned, self.lost_at = {}, {}
        self.on_failure = lambda guest, why: None

    def boot(self, flavor, project=ALICE):
        return self.boot_many(1, flavor, project)[0]

    def boot_many(self, count, flavor, project=ALICE):
        """Return the servers of one request, which get their hosts together or not at all."""
        guests = [self.world.create(flavor, project=project) for _ in range(count)]
        name = next(self._turns)
        self.assigned.update({guest.id: name for guest in guests})
        self.loop.spawn(lambda: self._select(guests, *self._processes[name]), name)
        return guests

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

    def _select(self, guests, scheduler, mirror):
        first, by_id = guests[0], {guest.id: guest for guest in guests}
        resources, is_spot = {"VCPU": first.flavor.vcpus}, first.flavor.preemptible
        request = PendingRequest(
            *(list(by_id), resources, first.project, {}, None, mirror),
            still_waits=lambda server: by_id[server].task == "scheduling",
            filters=functools.partial(FakeFilters, self.world, first),
            schedule=lambda servers, is_open, _only_host: self._schedule(
                [by_id[each] for each in servers], is_open, scheduler
            ),
            shortage=None,
        )
        if scheduler.name in self._restarted:  # The others have been up for long.
            scheduler.nominations.catch_up()
        try:
            self._candidates(first)
            is_open = scheduler.nominations.open_to_newcomer(list(by_id), resources, is_spot)
            # At once: that newcomers can overcommit a host among themselves is Nova's own affair.
            offered = self.world.hosts_with_room(first)
            limits = self._admission.limits(guests, offered)
            if hosts := self._place(guests, offered, is_open, limits):
                self._claim(guests, hosts)
            elif is_spot:
                raise NoRoom("No valid host was found.")
            else:
                with Waiter(request, scheduler) as waiter:
                    make_room(waiter)
        except (NoRoom, *SERVICE_ERRORS) as error:
            for guest in guests:
                self.answers[guest.id] = str(error)
                if guest.task == "scheduling":
                    self.on_failure(guest, str(error))
                    self.world.change(guest, status="ERROR", task=None)
        else:
            for guest in guests:
                self.answers[guest.id] = None
                spawn = functools.partial(self._spawn, guest)
                self.loop.spawn(spawn, after=self.world.timing.conductor)

    def _schedule(self, guests, is_open, scheduler):
        """Placement counts a host's use as it was when the claim began, as it does on MariaDB."""
        offered = self._candidates(guests[0])
        plans = [each.plan for each in scheduler.nominations.current() if each.plan]
        if plan := next((each for each in plans if guests[0].id in each.servers), None):
            # As in the manager: its dry run has left the reserved room alone.
            limits = {host: count for host, count in plan.hosts.items() if host in plan.reserved}
        else:
            limits = self._admission.limits(guests, offered)
        if not (hosts := self._place(guests, offered, is_open, limits)):
            return None
        self.loop.before_call("placement.claim")
        if any(guest.id not in self.world.guests for guest in guests):
            return None
        self._claim(guests, hosts)
        return hosts

    def _place(self, guests, offered, is_open, limits):
        """Return a host for each, or nothing. The first hosts are filled first."""
        places = []
        for host in offered:
            if is_open(host, {"VCPU": (free := self.world.free(host))}):
                places += [host] * min(free // guests[0].flavor.vcpus, limits.get(host, free))
        return places[: len(guests)] if len(places) >= len(guests) else []

    @remote("placement.candidates")
    def _candidates(self, guest):
        return self.world.hosts_with_room(guest)

    def _claim(self, guests, hosts):
        for guest, host in zip(guests, hosts, strict=True):
            self.world.on_claim(guest, host)
            self.world.claim(guest, host)

    def _spawn(self, guest):
        if guest.task == "scheduling":
            self.world.change(guest, host=guest.claim, status="ACTIVE", task=None)
