"""Grow a sandbox into a large cloud for benchmarks, by copying the records of real servers.

The added hosts have no compute service. Their servers can be read and planned for, but a
request to act on one, or a boot that lands there, is never answered.
"""

import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from watcher_preemptible.sandbox import layout
from watcher_preemptible.sandbox.cloud import Cloud
from watcher_preemptible.sandbox.control import Sandbox
from watcher_preemptible.sandbox.errors import SandboxError

#: Nova's options while seeded: no added host sends a heartbeat, and pages have their usual size.
OPTIONS = {"DEFAULT": {"service_down_time": 10**8}, "api": {"max_limit": 1000}}
_PREFIX = "seeded-"
_MODEL = layout.HOSTS["compute-1"]
_CAPACITY = {"VCPU": 32, "MEMORY_MB": 98304, "DISK_GB": 1000}
_SERVER_DETAILS = ("instance_extra", "instance_info_caches", "instance_system_metadata")
_FLAVORS = [f for f in layout.FLAVORS if f.name.endswith((".small", ".medium", ".large"))]


@dataclass(frozen=True)
class _Server:
    id: str
    host: layout.Host
    flavor: layout.Flavor
    created: datetime


def seed(
    sandbox: Sandbox, hosts: int = 200, full_hosts: int = 50, servers: int = 2000, seed: int = 0
) -> None:
    """Add hosts, some with no vCPU left, and servers, half of them spot and all over a day old."""
    added = [layout.Host(f"{_PREFIX}{index:04}", "nova") for index in range(hosts)]
    placed = list(_place(added, full_hosts, servers, random.Random(seed)))
    cloud = Cloud(sandbox.settings)
    if cloud.databases.run("cell1", f"SELECT id FROM services WHERE host LIKE '{_PREFIX}%'"):
        raise SandboxError(f"The sandbox in {sandbox.directory} is seeded already")
    sandbox.configure("nova", OPTIONS)
    _copy_hosts(cloud, added)
    for flavor in _FLAVORS:
        model = cloud.boot(flavor.name, _MODEL.name)
        _copy_server(cloud, model, [server for server in placed if server.flavor == flavor])
        cloud.act(model, "forceDelete")
        cloud.wait_for_status(model, "DELETED")
    for host in added:
        _allocate(cloud, host, [server for server in placed if server.host is host])


def remove(cloud: Cloud) -> None:
    """Drop the added hosts and their servers from Nova."""
    added = f"WHERE host LIKE '{_PREFIX}%'"
    theirs = f"WHERE instance_uuid IN (SELECT uuid FROM instances {added})"
    cloud.databases.run(
        "cell1",
        *(f"DELETE FROM {table} {theirs}" for table in _SERVER_DETAILS),
        *(f"DELETE FROM {table} {added}" for table in ("instances", "compute_nodes", "services")),
    )
    cloud.databases.run("nova_api", f"DELETE FROM host_mappings {added}")


def _place(
    hosts: list[layout.Host], full_hosts: int, count: int, chance: random.Random
) -> Iterator[_Server]:
    """Fill the first hosts, then add to the emptiest of the others, which keep a vCPU free."""
    now = datetime.now(timezone.utc).replace(tzinfo=None, microsecond=0)
    room = [_CAPACITY["VCPU"] - (index >= full_hosts) for index in range(len(hosts))]
    for _ in range(count):
        unfilled = (index for index, left in enumerate(room[:full_hosts]) if left)
        index = next(unfilled, max(range(len(hosts)), key=room.__getitem__))
        fitting = [flavor for flavor in _FLAVORS if flavor.vcpus <= room[index]]
        if not fitting:
            raise SandboxError(f"{count} servers do not fit on {len(hosts)} hosts")
        flavor = chance.choice(fitting)
        room[index] -= flavor.vcpus
        created = now - timedelta(days=1, seconds=chance.randrange(30 * 86400))
        server_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        yield _Server(server_id, hosts[index], flavor, created)
    if any(room[:full_hosts]):
        raise SandboxError(f"{count} servers are too few to fill {full_hosts} hosts")


def _copy_hosts(cloud: Cloud, hosts: list[layout.Host]) -> None:
    copy = cloud.databases.copy_rows
    names = [(_MODEL.name, {"host": host.name}) for host in hosts]
    copy("nova_api", "host_mappings", "host", names)
    services = [(model, {**own, "uuid": str(uuid.uuid4())}) for model, own in names]
    copy("cell1", "services", "host", services)
    size = dict(zip(("vcpus", "memory_mb", "local_gb"), _CAPACITY.values(), strict=True))
    nodes = [
        (_MODEL.name, {"host": h.name, "hypervisor_hostname": h.node, "uuid": h.uuid, **size})
        for h in hosts
    ]
    copy("cell1", "compute_nodes", "host", nodes)
    cloud.databases.run(
        "cell1",
        "UPDATE compute_nodes SET service_id = "
        "(SELECT id FROM services WHERE services.host = compute_nodes.host) "
        f"WHERE host LIKE '{_PREFIX}%'",
    )


def _copy_server(cloud: Cloud, model: str, servers: list[_Server]) -> None:
    copy = cloud.databases.copy_rows
    rows = [
        {
            "uuid": server.id,
            **dict.fromkeys(("display_name", "hostname"), f"{_PREFIX}{server.id[:8]}"),
            **dict.fromkeys(("created_at", "launched_at", "updated_at"), server.created),
            "host": server.host.name,
            "node": server.host.node,
            "availability_zone": server.host.zone,
        }
        for server in servers
    ]
    copy("cell1", "instances", "uuid", [(model, row) for row in rows])
    owned = [(model, {"instance_uuid": server.id}) for server in servers]
    for table in _SERVER_DETAILS:
        copy("cell1", table, "instance_uuid", owned)
    for table in ("instance_mappings", "request_specs"):
        copy("nova_api", table, "instance_uuid", owned)


def _allocate(cloud: Cloud, host: layout.Host, servers: list[_Server]) -> None:
    placement = cloud.admin.placement
    placement.post("/resource_providers", {"name": host.node, "uuid": host.uuid})
    inventories = {name: {"total": total, "max_unit": total} for name, total in _CAPACITY.items()}
    placement.put(
        f"/resource_providers/{host.uuid}/inventories",
        {"resource_provider_generation": 0, "inventories": inventories},
    )
    placement.put(
        f"/resource_providers/{host.uuid}/traits",
        {"resource_provider_generation": 1, "traits": ["OWNER_NOVA"]},
    )
    owner = cloud.users[layout.TENANTS[0]]
    consumer = {
        "project_id": owner.project_id,
        "user_id": owner.session.get_user_id(),
        "consumer_type": "INSTANCE",
        "consumer_generation": None,
    }
    claims = {}
    for server in servers:
        flavor = server.flavor
        held = {"VCPU": flavor.vcpus, "MEMORY_MB": flavor.ram, "DISK_GB": flavor.disk}
        claims[server.id] = {**consumer, "allocations": {host.uuid: {"resources": held}}}
    if claims:
        placement.post("/allocations", claims)
