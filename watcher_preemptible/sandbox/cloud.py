"""Do what operators and tenants do, and see what Nova and Placement say."""

import itertools
import json
import subprocess
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from watcher_preemptible.sandbox import furniture, knobs, layout, services
from watcher_preemptible.sandbox.client import ApiError, Client
from watcher_preemptible.sandbox.databases import Databases, timestamp
from watcher_preemptible.sandbox.errors import SandboxError
from watcher_preemptible.sandbox.processes import clean_environment
from watcher_preemptible.sandbox.settings import Settings
from watcher_preemptible.sandbox.waiting import wait_for

Record = dict[str, Any]
HOST = "OS-EXT-SRV-ATTR:host"
TASK_STATE = "OS-EXT-STS:task_state"


class Cloud:
    """Servers are named by id, flavors and hosts by name."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.databases = Databases(settings)
        self.users = {name: Client(settings, name) for name in ("admin", *layout.TENANTS)}
        self.admin = self.users["admin"]
        self._serial = itertools.count(1)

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
        flavor = layout.Flavor(name, vcpus, ram, disk, extra_specs or {}, private_to)
        return furniture.create_flavor(self.admin, flavor, **fields)

    def flavor_id(self, name: str) -> str:
        query = "SELECT flavorid FROM flavors WHERE name = :name"
        for flavor_id in self.databases.run("nova_api", query, name=name):
            return flavor_id
        raise SandboxError(f"No flavor is named {name}")

    def create_aggregate(self, name: str, *hosts: str, zone: str | None = None) -> Record:
        return furniture.create_aggregate(self.admin, layout.Aggregate(name, hosts, zone))

    def create_image(self, name: str, **properties: Any) -> str:
        return furniture.create_image(self.admin, name, **{"visibility": "public", **properties})

    def images(self) -> list[Record]:
        """Every image but the sandbox's own."""
        images = self.admin.glance.pages("/images", "images", visibility="all")
        return [image for image in images if image["id"] != furniture.IMAGE_ID]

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
        **fields: Any,
    ) -> list[str]:
        """Boot servers, and wait until they are ACTIVE. ``fields`` go into Nova's request.

        With an ``age`` in seconds, the last is made that old, and each before it a second older.
        """
        body = {
            "flavorRef": self.flavor_id(flavor),
            "imageRef": furniture.IMAGE_ID,
            "networks": "none",
            **({"host": host} if host else {}),
            **fields,
        }
        nova = self.users[user].nova
        names = [name or f"{flavor}-{next(self._serial)}" for _ in range(count)]
        ids = [
            nova.post("/servers", {"server": {"name": n, **body}})["server"]["id"] for n in names
        ]
        now = datetime.now(timezone.utc)  # One for all, so that a slow boot cannot reorder them.
        for younger, server_id in enumerate(reversed(ids)):
            if wait or age:
                self.wait_for_status(server_id, "ACTIVE")
            if age:
                self.backdate(server_id, age + younger, now=now)
        return ids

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

    def act(self, server_id: str, action: str, body: Any = None, user: str = "admin") -> None:
        """Ask for one of Nova's server actions, such as ``lock``, without waiting."""
        self.users[user].nova.post(f"/servers/{server_id}/action", {action: body})

    def server(self, server_id: str) -> Record | None:
        """What an admin sees, or None once it is deleted."""
        try:
            return self.admin.nova.get(f"/servers/{server_id}")["server"]
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def servers(self) -> dict[str, Record]:
        found = self.admin.nova.pages("/servers/detail", "servers", all_tenants=1)
        return {server["id"]: server for server in found}

    def status(self, server_id: str) -> str:
        server = self.server(server_id)
        return server["status"] if server else "DELETED"

    def wait_for_status(self, server_id: str, status: str) -> None:
        """Wait until it has that status, or DELETED, and no task. An ERROR ends the wait."""

        def reached() -> bool:
            server = self.server(server_id)
            if server is None:
                return status == "DELETED"
            if server["status"] == "ERROR" and status not in ("ERROR", "DELETED"):
                fault = server.get("fault", {}).get("message")
                raise SandboxError(f"Server {server['name']} is in ERROR, not {status}: {fault}")
            return server["status"] == status and not server[TASK_STATE]

        wait_for(reached, f"server {server_id} to be {status}")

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
        roots = {layout.HOSTS[host].uuid for host in hosts}
        free: Counter[str] = Counter()
        for provider in placement.get("/resource_providers")["resource_providers"]:
            if hosts and provider["root_provider_uuid"] not in roots:
                continue
            path = f"/resource_providers/{provider['uuid']}"
            for name, has in placement.get(f"{path}/inventories")["inventories"].items():
                free[name] += int((has["total"] - has["reserved"]) * has["allocation_ratio"])
            free.subtract(placement.get(f"{path}/usages")["usages"])
        return dict(free)

    def turn_knobs(self, target: str = knobs.EVERYWHERE, **values: Any) -> None:
        """Slow down or break the hypervisor for a server or a host; see ``knobs.Knobs``."""
        knobs.turn(self.settings, target, **values)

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
