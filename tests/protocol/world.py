"""What Nova, Placement and Glance hold, and what happens there by itself. Only vCPUs count."""

import functools
from dataclasses import dataclass, field

from keystoneauth1.exceptions import ConnectTimeout
from novaclient import exceptions

from watcher_preemptible.model.flavor import Flavor

HOST_VCPUS = 8
NODE_VCPUS = 4
OLD = 7200
MIN_AGE = 3600
_HANG_SECONDS = 18
ALICE, BOB, CAROL = "a" * 32, "b" * 32, "c" * 32
OWNERS_KEY = "lifecycle:owners"
#: Who gives an order. Nova itself stops a guest that it finds off.
US, OWNER, ADMIN, NOVA = "us", "owner", "admin", "nova"
READY_KEY = "lifecycle:preempt_ready"
_FLAG = {"lifecycle:preemptable": "true"}
SPECS = {
    "ondemand": {},
    "numa": {"hw:numa_nodes": "1"},
    "spot": _FLAG,
    "shelve": {**_FLAG, "lifecycle:preempt_policy": "shelve"},
    "move": {**_FLAG, "lifecycle:preempt_migrate": "true"},
}
FLAVORS = {
    f"{kind}.{vcpus}": Flavor(f"{kind}.{vcpus}", vcpus, 0, 0, extra_specs=specs)
    for kind, specs in SPECS.items()
    for vcpus in (2, 4, 8)
}
_ALLOWED = {
    "stop": {"ACTIVE"},
    "start": {"SHUTOFF"},
    "shelve": {"ACTIVE", "SHUTOFF"},
    "shelve_offload": {"SHELVED"},
    "unshelve": {"SHELVED", "SHELVED_OFFLOADED"},
    "soft_delete": {"ACTIVE", "SHUTOFF"},
    "restore": {"SOFT_DELETED"},
    "reboot": {"ACTIVE", "SHUTOFF"},
    "live_migrate": {"ACTIVE"},
    "resize": {"ACTIVE"},
    "confirm_resize": {"VERIFY_RESIZE"},
    "revert_resize": {"VERIFY_RESIZE"},
}
#: One that hangs can be aborted, and one that sticks ends by itself, much later.
MOVE_FATES = ("refused", "fails", "hangs", "sticks", "loses its source", "loses its destination")
METADATA_QUOTA = 128
_STUCK_SECONDS = 200
_IN_ANY_STATE = ("force_delete", "reset_state")


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    stop: float = 1
    delete: float = 0
    shelve: float = 1
    conductor: float = 0
    """From the scheduler's claim until the server is on its host."""
    applier: float = 0
    """How long a plan waits for a worker."""
    closing: float = 0
    """How long the scheduler takes to close a request's audit."""
    offloads: bool = True
    """Whether Nova offloads a shelved server by itself."""
    slow_hosts: tuple = ()
    """Those on which a delete or a shelve hangs for a while."""
    migrate: float = 2
    power_off: float = 0
    """How long a guest that is being shelved runs on."""
    new_image: float = 0
    """How long Glance keeps Nova's API waiting. Any wait outlasts our time-out."""


@dataclass
class Guest:
    id: str
    flavor: Flavor
    project: str
    created: float
    updated: float
    host: str | None = None
    claim: str | None = None
    """The host on which it has its allocation."""
    cpus: tuple = (0, 0)
    """What it has of each of that host's NUMA nodes."""
    status: str = "BUILD"
    task: str | None = "scheduling"
    mapped: bool = True
    snapshot_fails: bool = False
    snapshot_owner: str | None = None
    name: str = "guest"
    image: str | None = "image"
    volumes: tuple = ()
    """They outlive it."""
    launched: float = 0
    shutdown_seconds: float | None = None
    """How long it takes to stop, if not as long as any other."""
    image_properties: dict = field(default_factory=dict)
    has_share: bool = False
    vnic_type: str = "normal"
    delete_fails: bool = False
    move_fate: str | None = None
    """One of ``MOVE_FATES``, if its moves go wrong."""
    powered: bool = True
    locked_by: str | None = None
    """The project whose lock holds."""
    events: dict = field(default_factory=dict)
    """For the last order of each kind, the steps that were begun, each with its error."""
    metadata: dict = field(default_factory=dict)
    orders: list = field(default_factory=list)
    """Each with its time and its author, oldest first."""
    said: list = field(default_factory=list)
    """When its tenant wrote or removed ``READY_KEY``, each with the value."""

    @property
    def leaving(self):
        if self.task == "shelving":
            return bool(self.events["shelve"])
        return self.task in ("deleting", "shelving_image_uploading", "shelving_offloading")


@dataclass
class LiveMigration:
    """With an ``old_flavor``, it is a resize."""

    id: str
    guest: Guest
    source: str | None = None
    """Set while it holds the guest's room there."""
    status: str = "accepted"
    old_flavor: Flavor | None = None

    @property
    def vcpus(self):
        return (self.old_flavor or self.guest.flavor).vcpus


@dataclass
class Group:
    policy: str
    members: list
    max_per_host: int = 1

    @property
    def id(self):
        return f"group-of-{self.members[0].id}"


class World:
    def __init__(self, loop, hosts, timing):
        self.loop = loop
        self.timing = timing
        self.guests = {}
        #: When each of the others was deleted.
        self.deleted = {}
        #: Those guests, whose orders Nova still lists.
        self.remains = {}
        self.generations = dict.fromkeys(hosts, 1)
        #: When each host that is down sent its last heartbeat, or None if it was forced down.
        self.silent = {}
        #: Which of Cinder, Glance and Neutron do not answer.
        self.down = set()
        #: The hosts that Nova's filters refuse, whatever room they have.
        self.filtered = set()
        #: Those that they refuse only to new servers, as if these were pinned to another zone.
        self.closed_to_boots = set()
        self.disabled = set()
        #: The hosts of each aggregate.
        self.aggregates = {"rack-1": list(hosts)[:1]}
        #: The metadata of those that have any.
        self.aggregate_metadata = {}
        #: As they are now. A server keeps the one that it booted with.
        self.flavors = dict(FLAVORS)
        self.projects = {ALICE, BOB, CAROL}
        self.migrations = []
        self.groups = []
        #: Gives the hosts that the scheduler keeps from a move. Unshelves get a stock scheduler.
        self.kept_from_move = lambda guest: ()
        self.on_change = lambda: None
        self.on_claim = lambda guest, host: None
        self.on_order = lambda verb, guest: None
        self.on_tenants_order = lambda guest, order: None
        self._made = 0

    def create(self, flavor, host=None, project=ALICE, age=0):
        self._made += 1
        moment = int(self.loop.time) - age
        guest = Guest(f"{self._made:032x}", self.flavors[flavor], project, moment, moment)
        self.guests[guest.id], guest.launched = guest, moment
        if host:
            self.claim(guest, host)
            guest.host, guest.status, guest.task = host, "ACTIVE", None
        self.on_change()
        return guest

    def give_hosts(self, owners, *hosts):
        """Put hosts in a new aggregate, which those projects own."""
        name = f"owned-{len(self.aggregate_metadata)}"
        self.aggregates[name], self.aggregate_metadata[name] = list(hosts), {OWNERS_KEY: owners}
        self.on_change()

    def owners_of(self, host):
        """Return the projects that own a host, or ``None`` if it is shared."""
        values = [
            metadata[OWNERS_KEY]
            for name, metadata in self.aggregate_metadata.items()
            if host in self.aggregates[name]
        ]
        return frozenset(",".join(values).split(",")) if values else None

    def is_guest_on(self, host, project):
        return (owners := self.owners_of(host)) is not None and project not in owners

    def is_closed_by_owners(self, guest, host):
        return self.is_guest_on(host, guest.project) and not guest.flavor.preemptible

    def free(self, host):
        return HOST_VCPUS - sum(vcpus for _consumer, at, vcpus in self.claims() if at == host)

    def claims(self):
        """Return each allocation's consumer, host and vCPUs."""
        held = [(m.id, m.source, m.vcpus) for m in self.migrations if m.source]
        return held + [(g.id, g.claim, g.flavor.vcpus) for g in self.guests.values() if g.claim]

    def free_by_node(self, host, gone=()):
        here = [g.cpus for g in self.guests.values() if g.claim == host and g.id not in gone]
        return [NODE_VCPUS - sum(cpus[node] for cpus in here) for node in (0, 1)]

    def passes(self, guest, host, gone=()):
        """Whether Nova's filters accept it there, without those."""
        if guest.status == "BUILD" and host in self.closed_to_boots:
            return False
        if self.is_closed_by_owners(guest, host):
            return False
        if group := self.group_of(guest):
            used = [each.host for each in group.members if each.id in self.guests and each.host]
            if group.policy == "anti-affinity" and used.count(host) >= group.max_per_host:
                return False
            if group.policy == "affinity" and used and host not in used:
                return False
        if guest.flavor.name.startswith("numa."):
            return (
                host not in self.filtered
                and max(self.free_by_node(host, gone)) >= guest.flavor.vcpus
            )
        return host not in self.filtered

    def group_of(self, guest):
        return next((g for g in self.groups if any(each is guest for each in g.members)), None)

    def hosts_with_room(self, guest):
        up = (host for host in self.generations if host not in {*self.silent, *self.disabled})
        return [h for h in up if self.free(h) >= guest.flavor.vcpus and self.passes(guest, h)]

    def claim(self, guest, host):
        # Nova spreads servers over the nodes.
        free, vcpus = self.free_by_node(host, [guest.id]), guest.flavor.vcpus
        most = min(vcpus, max(free))
        guest.cpus = (most, vcpus - most) if free[0] >= free[1] else (vcpus - most, most)
        guest.claim = host
        self.generations[host] += 1  # But not when an allocation is deleted.
        self.on_change()

    def change(self, guest, **fields):
        vars(guest).update(fields, updated=int(self.loop.time))
        self.on_change()

    def lock(self, guest, project):
        """An owner's lock does not replace another."""
        if project != guest.project or not guest.locked_by:
            self.change(guest, locked_by=project)

    def power_off(self, guest):
        """Have a guest shut itself down."""
        self.order("stop", guest, NOVA)

    def say(self, guest, ready="true"):
        """Have its tenant write the key, or remove it with ``None``."""
        if guest.status not in ("ACTIVE", "SHUTOFF"):
            raise exceptions.Conflict(409)
        others = {key: text for key, text in guest.metadata.items() if key != READY_KEY}
        guest.said.append((self.loop.time, ready))
        self.change(guest, metadata={**others, READY_KEY: ready} if ready else others)

    def fall_silent(self, host, since=70):
        self.silent[host] = None if since is None else self.loop.time - since
        self.on_change()

    def order(self, verb, guest, author, **options):
        if verb == "shelve" and (guest.has_share or "hw_tpm_version" in guest.image_properties):
            raise exceptions.Conflict(409, "Shelving is not supported for it")
        if verb not in _IN_ANY_STATE and (guest.task or guest.status not in _ALLOWED[verb]):
            raise exceptions.Conflict(409, f"Cannot '{verb}' it while it is {guest.status}")
        if author == US:
            self.on_order(verb, guest)
        guest.orders.append((verb.removeprefix("force_"), self.loop.time, author))
        if author in (OWNER, NOVA):
            self.on_tenants_order(guest, guest.orders[-1])
        guest.events[verb.removeprefix("force_")] = {}
        getattr(self, f"_{verb}")(guest, author, **options)

    def _later(self, seconds, guest, task, finish):
        """Begin a task. A delete overtakes any other."""
        self.change(guest, task=task)
        self.loop.spawn(lambda: guest.task == task and finish(), after=seconds)

    def _time_to_leave(self, guest, usual):
        return _HANG_SECONDS if guest.host in self.timing.slow_hosts else usual if guest.host else 0

    def _settle(self, guest, status, **fields):
        return lambda: self.change(guest, status=status, task=None, **fields)

    def _stop(self, guest, author):
        seconds = guest.shutdown_seconds or self.timing.stop
        self._later(seconds, guest, "powering-off", self._settle(guest, "SHUTOFF", powered=False))

    def _start(self, guest, author):
        self._later(0, guest, "powering-on", self._settle(guest, "ACTIVE", powered=True))

    def _force_delete(self, guest, author):
        def gone():
            if guest.host and (guest.delete_fails or "neutron" in self.down):
                guest.events["delete"] = {"compute_terminate_instance": "Error"}
                self.change(guest, status="ERROR", task=None)
                return
            for each in self.migrations:
                if each.guest is guest and each.source:
                    each.source, each.status = None, "cancelled"
            self.remains[guest.id] = self.guests.pop(guest.id)
            self.deleted[guest.id] = int(self.loop.time)
            self.change(guest, task=None, status="DELETED", claim=None)

        seconds = self._time_to_leave(guest, self.timing.delete)
        if guest.task == "powering-off" and guest.shutdown_seconds:  # The host finishes that first.
            stopped_at = max(at for verb, at, _author in guest.orders if verb == "stop")
            seconds += stopped_at + guest.shutdown_seconds - self.loop.time
        self._later(seconds, guest, "deleting", gone)

    def _resize(self, guest, author, flavor, host):
        def finish():
            old = LiveMigration(f"resize-{len(self.migrations)}", guest, guest.host, "finished")
            old.old_flavor, guest.flavor = guest.flavor, self.flavors[flavor]
            self.migrations.append(old)
            self.claim(guest, host)
            self._settle(guest, "VERIFY_RESIZE", host=host, launched=self.loop.time)()

        self._later(0, guest, "resize_prep", finish)

    def _open_resize(self, guest):
        return next(m for m in self.migrations if m.guest is guest and m.status == "finished")

    def _confirm_resize(self, guest, author):
        resize = self._open_resize(guest)
        resize.source, resize.status = None, "confirmed"
        self.change(guest, status="ACTIVE")

    def _revert_resize(self, guest, author):
        resize = self._open_resize(guest)
        guest.flavor, guest.host, guest.launched = resize.old_flavor, resize.source, self.loop.time
        self._take_back(resize, "reverted")

    def _live_migrate(self, guest, author, host, block_migration):
        migration, source = LiveMigration(f"migration-{len(self.migrations)}", guest), guest.host

        def validate():
            self.migrations.append(migration)
            fits = host != source and host in self.hosts_with_room(guest)
            fits = fits and host not in self.kept_from_move(guest)
            if not fits or guest.move_fate == "refused" or source in self.silent:
                guest.events["live-migration"] = {
                    "conductor_live_migrate_instance": "No valid host"
                }
                migration.status = "error"
                return self.change(guest, status="ACTIVE", task=None)
            guest.events["live-migration"] = {"compute_live_migration": None}
            migration.source, migration.status = source, "queued"
            self.claim(guest, host)
            return begin_in_turn()

        def begin_in_turn():
            """A host copies one server at a time."""
            if migration.status != "queued":
                return None
            busy = (m for m in self.migrations if m.status == "running" and m.guest.task)
            if any(each.source == source for each in busy):
                return self.loop.spawn(begin_in_turn, after=1)
            migration.status = "running"
            if guest.move_fate == "loses its source":
                return self.fall_silent(source)
            if guest.move_fate == "loses its destination":
                self.fall_silent(host)
            slow = guest.move_fate in ("hangs", "sticks")
            return self._later(
                _STUCK_SECONDS if slow else self.timing.migrate, guest, "migrating", land
            )

        def land():
            if migration.status == "running" and (
                host in self.silent or guest.move_fate == "fails"
            ):
                self._take_back(migration, "failed")
            elif migration.status == "running":
                self.change(guest, host=host, status="ACTIVE", task=None)
                self.loop.spawn(clean_source, after=1)

        def clean_source():
            migration.source, migration.status = None, "completed"
            self.on_change()

        guest.status = "MIGRATING"
        self._later(0, guest, "migrating", validate)

    def abort(self, migration):
        if migration.guest.task != "migrating" or migration.status not in ("queued", "running"):
            raise exceptions.Conflict(409)
        is_stuck = migration.guest.move_fate in ("sticks", "loses its source")
        if migration.status == "queued" or not is_stuck:
            self._take_back(migration, "cancelled")

    def _take_back(self, migration, status):
        source, migration.source, migration.status = migration.source, None, status
        self.claim(migration.guest, source)
        self.change(migration.guest, status="ACTIVE", task=None)

    def _soft_delete(self, guest, author):
        self.change(guest, status="SOFT_DELETED")

    def _restore(self, guest, author):
        self._later(0, guest, "restoring", self._settle(guest, "ACTIVE"))

    def _reboot(self, guest, author, reboot_type):
        self._later(0, guest, "rebooting_hard", self._settle(guest, "ACTIVE", powered=True))

    def _reset_state(self, guest, author, state):
        self.change(guest, status=state.upper(), task=None)

    def _shelve(self, guest, author):
        guest.task = "shelving"
        if guest.image and ("glance" in self.down or len(guest.name) > 247):
            self.change(guest)
            raise exceptions.ClientException(500)
        if guest.image and self.timing.new_image:
            cast = functools.partial(self._shelve_on_host, guest, author)
            self._later(self.timing.new_image, guest, "shelving", cast)
            raise ConnectTimeout
        self._shelve_on_host(guest, author)

    def _shelve_on_host(self, guest, author):
        def off():
            guest.powered = False
            if not guest.image and "cinder" in self.down:
                guest.events["shelve"] = {"compute_shelve_offload_instance": "Error"}
                return self.change(guest, task=None)
            if not guest.image:
                return self._settle(guest, "SHELVED_OFFLOADED", host=None, claim=None)()
            guest.snapshot_owner = US if author == US else guest.project
            seconds = self._time_to_leave(guest, self.timing.shelve)
            return self._later(seconds, guest, "shelving_image_uploading", uploaded)

        def uploaded():
            if guest.snapshot_fails:
                guest.events["shelve"] = {"compute_shelve_instance": "Error"}
                return self.change(guest, task=None, snapshot_owner=None)
            self.change(guest, status="SHELVED", task=None)
            return self.timing.offloads and self._shelve_offload(guest, author)

        guest.events["shelve"] = {"compute_shelve_instance": None}
        self._later(self.timing.power_off, guest, "shelving", off)

    def _shelve_offload(self, guest, author):
        offloaded = self._settle(guest, "SHELVED_OFFLOADED", host=None, claim=None)
        self._later(0, guest, "shelving_offloading", offloaded)

    def _unshelve(self, guest, author, host=None):
        def scheduled():
            passing = self.hosts_with_room(guest)
            if not (chosen := guest.host or next((h for h in passing if host in (None, h)), None)):
                guest.events["unshelve"] = {"schedule_instances": "No valid host was found."}
                return self.change(guest, task=None)
            self.claim(guest, chosen)
            guest.launched = self.loop.time
            return self._settle(guest, "ACTIVE", host=chosen, snapshot_owner=None, powered=True)()

        self._later(0, guest, "unshelving", scheduled)
