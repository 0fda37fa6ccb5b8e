"""Stand-ins for ``watcher_preemptible.clients``. ``tests/contract`` holds them to the services."""

from novaclient import exceptions

from tests.protocol.loop import current, remote
from tests.protocol.world import HOST_VCPUS, METADATA_QUOTA, NOVA, OWNER, US
from watcher_preemptible.clients.nova_types import ComputeService, InstanceAction, Migration, Server
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.cloud import Inventory

_INVENTORY = Inventory(HOST_VCPUS, HOST_VCPUS)
_LOGGED_AS = {
    "confirm_resize": "confirmResize",
    "revert_resize": "revertResize",
    "soft_delete": "delete",
    "shelve_offload": "shelveOffload",
}


class _Fake:
    def __init__(self, world):
        self.world = world
        self.loop = world.loop

    def _needs(self, service):
        if service.lower() in self.world.down:
            raise CloudUnreadable(f"cannot read {service}: no answer")


class FakeKeystone(_Fake):
    @remote("keystone.check")
    def check(self):
        pass

    @remote("keystone.has_project")
    def has_project(self, project_id):
        return project_id in self.world.projects


class FakeNova(_Fake):
    @remote("nova.server")
    def server(self, server_id):
        self._needs("Neutron")
        guest = self.world.guests.get(server_id)
        return shown(self.world, guest) if guest and guest.mapped else None

    @remote("nova.servers")
    def servers(self, version=None, host=None, status=None, deleted=None, **query):
        self._needs("Neutron")
        since = to_seconds(query.pop("changes-since")) if query else 0
        return [
            shown(self.world, guest)
            for guest in self.world.guests.values()
            if host in (None, guest.host) and status in (None, guest.status)
            if guest.updated >= since
        ]

    @remote("nova.servers_created_since")
    def servers_created_since(self, flavor, moment):
        self._needs("Neutron")
        return [
            shown(self.world, guest)
            for guest in reversed(self.world.guests.values())
            if guest.flavor.name == flavor.name and guest.created >= moment
        ]

    @remote("nova.offloaded_ids")
    def offloaded_ids(self):
        return {g.id for g in self.world.guests.values() if g.status == "SHELVED_OFFLOADED"}

    @remote("nova.image_properties")
    def image_properties(self, server_id):
        return getattr(self.world.guests.get(server_id), "image_properties", {})

    @remote("nova.has_share")
    def has_share(self, server_id):
        return getattr(self.world.guests.get(server_id), "has_share", False)

    @remote("nova.changed_servers")
    def changed_servers(self, since):
        self._needs("Neutron")
        changed = {g.id: shown(self.world, g) for g in self.world.guests.values()}
        gone = {key: None for key, moment in self.world.deleted.items() if moment >= since}
        return {key: each for key, each in changed.items() if each.updated >= since} | gone

    @remote("nova.flavors")
    def flavors(self):
        return dict(self.world.flavors)

    @remote("nova.services")
    def services(self, host=None):
        silent, now = self.world.silent, self.loop.time
        return {
            name: ComputeService(
                name,
                name,
                "nova",
                name not in self.world.disabled,
                name not in silent,
                silent.get(name, now),
            )
            for name in self.world.generations
            if host in (None, name)
        }

    @remote("nova.aggregates")
    def aggregates(self):
        metadata = self.world.aggregate_metadata
        return [
            {
                "id": n,
                "name": name,
                "hosts": hosts,
                "metadata": metadata.get(name, {}),
                "availability_zone": None,
            }
            for n, (name, hosts) in enumerate(self.world.aggregates.items(), 1)
        ]

    @remote("nova.hypervisors")
    def hypervisors(self):
        return {name: _hypervisor(name) for name in self.world.generations}

    @remote("nova.hypervisor")
    def hypervisor(self, provider_id):
        return _hypervisor(provider_id) if provider_id in self.world.generations else None

    @remote("nova.last_action")
    def last_action(self, server_id, kind):
        assert kind == "lock", "no other kind is held to the real Nova"
        project = getattr(self.world.guests.get(server_id), "locked_by", None)
        return project and {"project_id": project}

    @remote("nova.last_order")
    def last_order(self, server_id, kind):
        guest = self.world.guests.get(server_id)
        found = [
            (at, who == US) for verb, at, who in (guest.orders if guest else ()) if verb == kind
        ]
        return found[-1] if found else (0, False)

    @remote("nova.had_last_word")
    def had_last_word(self, server_id, kind):
        guest = self.world.guests.get(server_id)
        for verb, _at, who in reversed(guest.orders if guest else ()):
            if (verb, who) == (kind, US):
                return True
            if verb != "reset_state" and not any(guest.events[verb].values()):
                break
        return False

    @remote("nova.events")
    def events(self, server_id, kind):
        return getattr(self.world.guests.get(server_id), "events", {}).get(kind, {})

    @remote("nova.order")
    def order(self, verb, server_id, **options):
        self.world.order(verb, self._guest(server_id), US, **options)

    @remote("nova.last_migration")
    def last_migration(self, server_id, kind="live-migration"):
        listed = reversed(list(enumerate(self.world.migrations)))
        of_kind = ((n, m) for n, m in listed if bool(m.old_flavor) == (kind == "resize"))
        return next(
            (Migration(m.id, n, m.status) for n, m in of_kind if m.guest.id == server_id), None
        )

    @remote("nova.revertible_from")
    def revertible_from(self, host):
        return {
            m.guest.id: True for m in self.world.migrations if m.old_flavor and m.source == host
        }

    @remote("nova.server_groups")
    def server_groups(self):
        return list(map(self._listed, self.world.groups))

    @remote("nova.server_group_of")
    def server_group_of(self, server_id):
        group = self.world.group_of(self.world.guests.get(server_id))
        return group and self._listed(group)

    def _listed(self, group):
        members = [each.id for each in group.members if each.id in self.world.guests]
        rules = {"max_server_per_host": group.max_per_host} if group.max_per_host > 1 else {}
        return {"id": group.id, "policy": group.policy, "rules": rules, "members": members}

    @remote("nova.done_to")
    def done_to(self, server_id):
        guest = self.world.guests.get(server_id) or self.world.remains.get(server_id)
        projects = {OWNER: guest and guest.project, NOVA: None}
        return [
            InstanceAction(_LOGGED_AS.get(verb, verb), projects.get(author, author), at, at)
            for verb, at, author in reversed(guest.orders if guest else ())
        ]

    @remote("nova.abort_migration")
    def abort_migration(self, server_id, number):
        self.world.abort(self.world.migrations[number])

    @remote("nova.set_metadata")
    def set_metadata(self, server_id, items):
        guest = self._writable(server_id)
        if len({**guest.metadata, **items}) > METADATA_QUOTA:
            raise exceptions.Forbidden(
                403, f"Maximum number of metadata items exceeds {METADATA_QUOTA}"
            )
        self.world.change(guest, metadata={**guest.metadata, **items})

    @remote("nova.delete_metadata")
    def delete_metadata(self, server_id, key):
        if key in getattr(self.world.guests.get(server_id), "metadata", ()):
            guest = self._writable(server_id)
            guest.metadata = {name: text for name, text in guest.metadata.items() if name != key}
            self.world.on_change()

    def _guest(self, server_id):
        if not ((guest := self.world.guests.get(server_id)) and guest.mapped):
            raise exceptions.NotFound(404)
        return guest

    def _writable(self, server_id):
        guest = self._guest(server_id)
        if guest.status not in ("ACTIVE", "SHUTOFF"):
            raise exceptions.Conflict(409)
        return guest


def shown(world, guest):
    return Server(
        *(guest.id, guest.name, guest.project, guest.host, guest.flavor, guest.status, guest.task),
        *(guest.created, guest.updated, guest.metadata, bool(guest.locked_by), guest.image),
        volumes=guest.volumes,
        has_lasting_volume=bool(guest.volumes),
        launched=guest.launched,
        zone="nova",
        node=guest.host,
        host_status=guest.host and ("UNKNOWN" if guest.host in world.silent else "UP"),
    )


def _hypervisor(name):
    return {"hypervisor_hostname": name, "hypervisor_type": "fake", "service": {"host": name}}


class FakePlacement(_Fake):
    """A provider's id is its host's name."""

    @remote("placement.providers")
    def providers(self, in_tree=None, required=None):
        return {
            name: {"uuid": name, "name": name, "generation": generation, "root_provider_uuid": name}
            for name, generation in self.world.generations.items()
            if in_tree in (None, name) and not required
        }

    @remote("placement.summaries")
    def summaries(self, resource_class):
        return {
            name: {
                "resources": {"VCPU": {"capacity": HOST_VCPUS, "used": HOST_VCPUS - free}},
                "traits": [],
            }
            for name in self.world.generations
            if (free := self.world.free(name)) > 0
        }

    @remote("placement.part_of")
    def part_of(self, host, part):
        return {"traits": [], "usages": {"VCPU": HOST_VCPUS - self.world.free(host)}}[part]

    @remote("placement.inventories")
    def inventories(self, host):
        return {"VCPU": _INVENTORY}

    @remote("placement.allocations_on")
    def allocations_on(self, host):
        return {key: {"VCPU": vcpus} for key, at, vcpus in self.world.claims() if at == host}

    @remote("placement.allocations_of")
    def allocations_of(self, server_id):
        return {at: {"VCPU": vcpus} for key, at, vcpus in self.world.claims() if key == server_id}


class FakeCinder(_Fake):
    @remote("cinder.stranded_volumes")
    def stranded_volumes(self):
        self._needs("Cinder")
        return set()


class FakeNeutron(_Fake):
    @remote("neutron.vnic_types")
    def vnic_types(self, server_id):
        self._needs("Neutron")
        return {guest.vnic_type} if (guest := self.world.guests.get(server_id)) else set()


class FakeGlance(_Fake):
    @remote("glance.takes_a_snapshot")
    def takes_a_snapshot(self):
        self._needs("Glance")
        return True

    @remote("glance.image")
    def image(self, image_id):
        return {"updated_at": "2020-01-01T00:00:00Z", "visibility": "public"}

    @remote("glance.hand_over_snapshots")
    def hand_over_snapshots(self, server_id, project_id):
        if (guest := self.world.guests.get(server_id)) and guest.snapshot_owner == US:
            assert guest.task != "shelving_image_uploading", "a snapshot changed during its upload"
            guest.snapshot_owner = project_id


class FakeClients:
    retries = 1
    absent = ("preemptible",)

    def __init__(self, world, watcher):
        self._world = world
        self.keystone, self.nova = FakeKeystone(world), FakeNova(world)
        self.placement, self.glance = FakePlacement(world), FakeGlance(world)
        self.cinder, self.neutron = FakeCinder(world), FakeNeutron(world)
        self.watcher = watcher

    def concurrently(self, work, items):
        return list(map(work, items))

    def together(self, first, second):
        return first(), second()

    def in_background(self, work):
        closing = self._world.timing.closing * (work.__name__ == "end_lease")
        self._world.loop.spawn(work, current().process, after=closing)

    def limit_calls(self, seconds):
        pass
