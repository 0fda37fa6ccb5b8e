"""Do what operators and tenants do, and see what Nova and Placement say."""

import itertools
import json
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from sqlalchemy.exc import OperationalError

from watcher_preemptible_sandbox import faults, fixtures, guest, layout, ledger, libvirtd, services
from watcher_preemptible_sandbox.client import ApiError, Client, Record
from watcher_preemptible_sandbox.databases import Databases, timestamp
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.networks import Networks
from watcher_preemptible_sandbox.processes import clean_environment
from watcher_preemptible_sandbox.settings import Settings
from watcher_preemptible_sandbox.volumes import Volumes
from watcher_preemptible_sandbox.waiting import wait_for

HOST = "OS-EXT-SRV-ATTR:host"
TASK_STATE = "OS-EXT-STS:task_state"
_BUSY = "busy"


class SandboxDriver:
    """Drives a sandbox's cloud. Servers are named by id, flavors and hosts by name."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.databases = Databases(settings)
        self.users = {name: Client(settings, name) for name in ("admin", *layout.TENANTS)}
        self.admin = self.users["admin"]
        self._serial = itertools.count(1)

    @property
    def volumes(self) -> Volumes:
        return Volumes(self.settings, self.users)

    @property
    def networks(self) -> Networks:
        return Networks(self.users)

    def create_flavor(
        self,
        name: str,
        vcpus: int = 1,
        ram: int = 2048,
        disk: int = 20,
        extra_specs: Mapping[str, str] | None = None,
        private_to: str | None = None,
        **fields: Any,
    ) -> str:
        """Return its id. ``fields`` go into Nova's request, such as ``id`` and ``swap``."""
        flavor = layout.FlavorSpec(name, vcpus, ram, disk, extra_specs or {}, private_to)
        return fixtures.create_flavor(self.admin, flavor, **fields)

    def flavor_id(self, name: str) -> str:
        query = "SELECT flavorid FROM flavors WHERE name = :name"
        for flavor_id in self.databases.run("nova_api", query, name=name):
            return str(flavor_id)
        raise SandboxError(f"No flavor is named {name}")

    def create_aggregate(self, name: str, *hosts: str, zone: str | None = None) -> Record:
        return fixtures.create_aggregate(self.admin, layout.AggregateSpec(name, hosts, zone))

    def give_hosts(self, user: str, *hosts: str, owners: str | None = None) -> Record:
        """Put hosts in a new aggregate that a user's project owns, or else those ``owners``."""
        aggregate = self.create_aggregate(f"owned-by-{user}", *hosts)
        metadata = {"lifecycle:owners": self.users[user].project_id if owners is None else owners}
        path = f"/os-aggregates/{aggregate['id']}/action"
        self.admin.nova.post(path, {"set_metadata": {"metadata": metadata}})
        return aggregate

    def create_group(self, policy: str) -> str:
        """Return the id of a new server group of the first tenant's."""
        body = {"server_group": {"name": policy, "policy": policy}}
        made = self.users[layout.TENANTS[0]].nova.post("/os-server-groups", body)
        return str(made["server_group"]["id"])

    def create_image(self, name: str, **properties: Any) -> str:
        return fixtures.create_image(self.admin, name, **{"visibility": "public", **properties})

    def create_guest_image(self, name: str, shutdown_seconds: float = 0, **properties: Any) -> str:
        """One that QEMU boots. Its guest takes that long to shut down; ``math.inf`` for ever."""
        properties = {"visibility": "public", **properties}
        return fixtures.create_guest_image(self.admin, name, shutdown_seconds, **properties)

    def images(self) -> list[Record]:
        """Every image but the sandbox's own."""
        images = self.admin.glance.pages("/images", "images", visibility="all")
        return [image for image in images if image["id"] != fixtures.IMAGE_ID]

    def update_host(self, host: str, **changes: Any) -> None:
        """Change its compute service: ``status="disabled"`` or ``forced_down=True``."""
        nova = self.admin.nova
        (service,) = nova.get("/os-services", host=host, binary="nova-compute")["services"]
        nova.put(f"/os-services/{service['id']}", changes)

    def boot(self, flavor: str = "spot.small", host: str | None = None, **options: Any) -> str:
        """Boot one server, with the options of ``boot_many``."""
        return self.boot_many(1, flavor, host, **options)[0]

    def boot_many(
        self,
        count: int,
        flavor: str = "spot.small",
        host: str | None = None,
        *,
        age: float = 0,
        name: str | None = None,
        user: str = layout.TENANTS[0],
        wait: bool = True,
        volumes: Sequence[Record] = (),
        group: str | None = None,
        **fields: Any,
    ) -> list[str]:
        """Boot servers, and wait until they are ACTIVE. ``fields`` go into Nova's request.

        With an ``age`` in seconds, the last is made that old, and each before it a second older.
        Servers that are not waited for are all sent at once, and race for their places.
        ``volumes`` are block device mappings, as the module ``volumes`` makes them. ``group`` is
        the id of a server group.
        """
        body = {
            "flavorRef": self.flavor_id(flavor),
            **_disks(fields.pop("imageRef", fixtures.IMAGE_ID), volumes),
            "networks": "none",
            **({"host": host} if host else {}),
            **fields,
        }
        nova = self.users[user].nova
        hints = {"os:scheduler_hints": {"group": group}} if group else {}
        ids: list[str] = []
        for _ in range(count):
            # Nova claims only the first of a host's allocation candidates, and tries no other.
            # Boots that are scheduled side by side all pick the same GPU, and the last ones fail.
            if ids and (wait or age):
                self._wait_until_scheduled(ids[-1])
            server = {"name": name or f"{flavor}-{next(self._serial)}", **body}
            ids.append(nova.post("/servers", {"server": server, **hints})["server"]["id"])
        now = datetime.now(timezone.utc)  # One for all, so that a slow boot cannot reorder them.
        for younger, server_id in enumerate(reversed(ids)):
            if wait or age:
                self.wait_for_status(server_id, "ACTIVE")
            if age:
                self.backdate(server_id, age + younger, now=now)
        return ids

    def _wait_until_scheduled(self, server_id: str) -> None:
        wait_for(
            lambda: not self._is_unscheduled(server_id),
            f"server {server_id} to be scheduled",
        )

    def backdate(
        self,
        server_id: str,
        seconds: float,
        columns: tuple[str, ...] = ("created_at", "launched_at", "updated_at"),
        now: datetime | None = None,
    ) -> None:
        """Set times of a server to that many seconds ago."""
        assignments = ", ".join(f"{column} = :time" for column in columns)
        statement = f"UPDATE instances SET {assignments} WHERE uuid = :id"
        self.databases.in_cells(statement, time=timestamp(seconds, now), id=server_id)
        ledger.reread(self.databases, server_id)

    def act(self, server_id: str, action: str, body: Any = None, user: str = "admin") -> None:
        """Ask for one of Nova's server actions, such as ``lock``, without waiting."""
        self.users[user].nova.post(f"/servers/{server_id}/action", {action: body})

    def power_off_guest(self, server_id: str) -> None:
        """Have a guest of the fake hypervisor switch itself off, with no stop from anybody."""
        self.act(server_id, "trigger_crash_dump")

    def server(self, server_id: str) -> Record | None:
        """What an admin sees, or None once it is deleted."""
        try:
            return dict(self.admin.nova.get(f"/servers/{server_id}")["server"])
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def servers(self) -> dict[str, Record]:
        found = self.admin.nova.pages("/servers/detail", "servers", all_tenants=1)
        return {server["id"]: server for server in found}

    def status(self, server_id: str) -> str:
        if self._stored_state(server_id) == "BUILD":  # Tests poll for the end of this one.
            return "BUILD"
        server = self.server(server_id)
        return server["status"] if server else "DELETED"

    def wait_for_status(self, server_id: str, status: str) -> None:
        """Wait until it has that status, or DELETED, and no task. An ERROR ends the wait."""

        def reached() -> bool:
            state = self._stored_state(server_id)
            if state in ("BUILD", _BUSY):
                return False
            if state == status:
                return True
            server = self.server(server_id)
            if server is None:
                return status == "DELETED"
            if server["status"] == "ERROR" and status not in ("ERROR", "DELETED"):
                fault = server.get("fault", {}).get("message")
                raise SandboxError(f"Server {server['name']} is in ERROR, not {status}: {fault}")
            return server["status"] == status and not server[TASK_STATE]

        wait_for(reached, f"server {server_id} to be {status}")

    def _is_unscheduled(self, server_id: str) -> bool:
        """Nova drops the build request once the scheduler has claimed a host, or found none."""
        query = "SELECT id FROM build_requests WHERE instance_uuid = :id"
        return bool(self.databases.run("nova_api", query, id=server_id))

    def _stored_state(self, server_id: str) -> str | None:
        """Return BUILD, ACTIVE, DELETED or busy, or None if only the API can tell.

        It asks the databases, since one call of the API costs as much as twenty queries.
        """
        query = f"""
            SELECT CASE
                WHEN deleted != 0 THEN 'DELETED'
                WHEN vm_state = 'error' THEN NULL
                WHEN vm_state = 'building' THEN 'BUILD'
                WHEN task_state IS NOT NULL THEN '{_BUSY}'
                WHEN vm_state = 'active' THEN 'ACTIVE'
            END FROM instances WHERE uuid = :id
        """
        try:
            states = self.databases.in_cells(query, id=server_id)
            if not states and self._is_unscheduled(server_id):
                return "BUILD"
        except OperationalError:  # A test has killed a cell.
            return None
        return states[0] if len(states) == 1 else None

    def console(self, server_id: str) -> str:
        body = {"os-getConsoleOutput": {"length": -1}}
        return str(self.admin.nova.post(f"/servers/{server_id}/action", body)["output"])

    def wait_for_guest(self, server_id: str) -> list[guest.DiskRecord]:
        """Wait until a QEMU guest is up, and return what it found on its disks, the root first."""
        self.wait_for_status(server_id, "ACTIVE")
        return wait_for(
            lambda: guest.records_in_console(self.console(server_id)), f"guest {server_id} to boot"
        )

    def running_guests(self, host: str) -> list[str]:
        """The ids of the servers that libvirt runs on a QEMU host, whatever Nova says."""
        return libvirtd.virsh(self.settings, host, "list", "--state-running", "--uuid").split()

    def instance_actions(self, server_id: str) -> list[Record]:
        """What was done to a server, even a deleted one, newest first."""
        found: list[Record] = []
        while True:
            marker = {"marker": found[-1]["request_id"]} if found else {}
            page = self.admin.nova.get(f"/servers/{server_id}/os-instance-actions", **marker)
            found += page["instanceActions"]
            if not page.get("links"):
                return found

    def allocations(self, server_id: str) -> dict[str, int]:
        """What it holds in Placement, by resource class; empty when it holds nothing."""
        held = self.admin.placement.get(f"/allocations/{server_id}")["allocations"]
        return dict(sum((Counter(each["resources"]) for each in held.values()), Counter()))

    def free(self, *hosts: str) -> dict[str, int]:
        """What Placement has left on these hosts, or on all, by resource class."""
        placement = self.admin.placement
        roots = {self.settings.hosts[host].uuid for host in hosts}
        free: Counter[str] = Counter()
        for provider in placement.get("/resource_providers")["resource_providers"]:
            if hosts and provider["root_provider_uuid"] not in roots:
                continue
            path = f"/resource_providers/{provider['uuid']}"
            for name, has in placement.get(f"{path}/inventories")["inventories"].items():
                free[name] += int((has["total"] - has["reserved"]) * has["allocation_ratio"])
            free.subtract(placement.get(f"{path}/usages")["usages"])
        return dict(free)

    def set_faults(self, target: str = faults.EVERYWHERE, **values: Any) -> None:
        """Slow down or break the hypervisor for a server or a host; see ``faults.Faults``."""
        faults.set_faults(self.settings, target, **values)

    def metadata_url(self, server_id: str) -> str:
        """What stands for the root of the metadata service, as this guest would see it."""
        return f"{self.settings.url('metadata')}/{server_id}"

    def notifications(self, event_type: str = "") -> list[Record]:
        """Those sent by the ``log`` driver whose type starts with this, oldest first."""
        text = self.settings.log_file("notifications").read_text(encoding="utf-8")
        *whole_lines, _ = text.split("\n")
        sent = map(json.loads, whole_lines)
        return [message for message in sent if message["event_type"].startswith(event_type)]

    def environment(self, user: str = "admin") -> dict[str, str]:
        """The environment in which a command talks to this cloud."""
        clouds = str(self.settings.clouds_yaml)
        return {**clean_environment(), "OS_CLIENT_CONFIG_FILE": clouds, "OS_CLOUD": user}

    def openstack(
        self, *arguments: str, user: str = "admin", check: bool = True
    ) -> "subprocess.CompletedProcess[str]":
        result = subprocess.run(
            [services.SCRIPTS / "openstack", *arguments],
            env=self.environment(user),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        if check and result.returncode:
            raise SandboxError(f"openstack {' '.join(arguments)} failed: {result.stderr.strip()}")
        return result


def _disks(image_id: str, volumes: Sequence[Record]) -> Record:
    """The fields of a boot request that name its disks."""
    if not volumes:
        return {"imageRef": image_id}
    if any(volume.get("boot_index") == 0 for volume in volumes):
        return {"block_device_mapping_v2": list(volumes)}
    root = {"uuid": image_id, "source_type": "image", "destination_type": "local", "boot_index": 0}
    return {"imageRef": image_id, "block_device_mapping_v2": [root, *volumes]}
