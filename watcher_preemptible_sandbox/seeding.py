"""Grow a sandbox into a large cloud for benchmarks, by copying the records of real servers.

The added hosts have no compute service. Their servers can be read and planned for, but a
request to act on one, or a boot that lands there, is never answered.
"""

import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.errors import SandboxError

#: Nova's options while seeded: no added host sends a heartbeat, and pages have their usual size.
OPTIONS = {"DEFAULT": {"service_down_time": 10**8}, "api": {"max_limit": 1000}}
_PREFIX = "seeded-"
_MODEL = layout.HOSTS["compute-1"]
_CAPACITY = {"VCPU": 32, "MEMORY_MB": 98304, "DISK_GB": 1000}
_SERVER_DETAILS = ("instance_extra", "instance_info_caches", "instance_system_metadata")
_PROVIDERS = f"WHERE name LIKE 'node-{_PREFIX}%'"
_PROVIDER_DETAILS = ("inventories", "resource_provider_traits")
_ON_A_FULL_HOST = (
    *2 * ["spot.medium"],
    *3 * ["spot.small"],
    *4 * ["ondemand.large"],
    "ondemand.small",
)
_FLAVORS = [f for f in layout.FLAVORS if f.name.endswith((".small", ".medium", ".large"))]


@dataclass(frozen=True)
class _SeededServer:
    id: str
    host: layout.HostSpec
    flavor: layout.FlavorSpec
    created: datetime


def seed(
    sandbox: Sandbox, hosts: int = 200, full_hosts: int = 50, servers: int = 2000, seed: int = 0
) -> None:
    """Add hosts, some with no vCPU left, and servers, half of them spot and all over a day old."""
    added = [layout.HostSpec(f"{_PREFIX}{index:04}", "nova") for index in range(hosts)]
    _add(sandbox, added, list(_place(added, full_hosts, servers, random.Random(seed))), _CAPACITY)


def seed_full(sandbox: Sandbox, hosts: int) -> None:
    """Add hosts with ten servers and no vCPU left. No single spot server there holds four."""
    added = [layout.HostSpec(f"{_PREFIX}{index:04}", "nova") for index in range(hosts)]
    by_name, chance = {flavor.name: flavor for flavor in _FLAVORS}, random.Random(hosts)
    flavors = [by_name[name] for name in _ON_A_FULL_HOST]
    servers = [_old_server(host, flavor, chance) for host in added for flavor in flavors]
    _add(sandbox, added, servers, _CAPACITY | {"VCPU": sum(flavor.vcpus for flavor in flavors)})


def _add(
    sandbox: Sandbox,
    hosts: list[layout.HostSpec],
    servers: list[_SeededServer],
    capacity: dict[str, int],
) -> None:
    cloud = SandboxDriver(sandbox.settings)
    if is_seeded(cloud):
        raise SandboxError(f"The sandbox in {sandbox.directory} is seeded already")
    sandbox.configure("nova", OPTIONS)
    provider_ids = _copy_providers(cloud, hosts, capacity)
    for flavor in _FLAVORS:
        if alike := [server for server in servers if server.flavor == flavor]:
            model = cloud.boot(flavor.name, _MODEL.name)
            _copy_server(cloud, model, alike, provider_ids)
            cloud.act(model, "forceDelete")
            cloud.wait_for_status(model, "DELETED")
    _copy_hosts(cloud, hosts, capacity)


def is_seeded(cloud: SandboxDriver) -> bool:
    return bool(
        cloud.databases.run("cell1", f"SELECT id FROM services WHERE host LIKE '{_PREFIX}%'")
    )


def remove(cloud: SandboxDriver) -> None:
    """Drop the added hosts and their servers from Nova and Placement."""
    added = f"WHERE host LIKE '{_PREFIX}%'"
    theirs = f"WHERE instance_uuid IN (SELECT uuid FROM instances {added})"
    cloud.databases.run(
        "cell1",
        *(f"DELETE FROM {table} {theirs}" for table in _SERVER_DETAILS),
        *(f"DELETE FROM {table} {added}" for table in ("instances", "compute_nodes", "services")),
    )
    cloud.databases.run("nova_api", f"DELETE FROM host_mappings {added}")
    on_them = f"WHERE resource_provider_id IN (SELECT id FROM resource_providers {_PROVIDERS})"
    cloud.databases.run(
        "placement",
        *(f"DELETE FROM {table} {on_them}" for table in ("allocations", *_PROVIDER_DETAILS)),
        f"DELETE FROM resource_providers {_PROVIDERS}",
    )


def _old_server(
    host: layout.HostSpec, flavor: layout.FlavorSpec, chance: random.Random
) -> _SeededServer:
    now = datetime.now(timezone.utc).replace(tzinfo=None, microsecond=0)
    created = now - timedelta(days=1, seconds=chance.randrange(30 * 86400))
    server_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
    return _SeededServer(server_id, host, flavor, created)


def _place(
    hosts: list[layout.HostSpec], full_hosts: int, count: int, chance: random.Random
) -> Iterator[_SeededServer]:
    """Fill the first hosts, then add to the emptiest of the others, which keep a vCPU free."""
    room = [_CAPACITY["VCPU"] - (index >= full_hosts) for index in range(len(hosts))]
    for _ in range(count):
        unfilled = (index for index, left in enumerate(room[:full_hosts]) if left)
        index = next(unfilled, max(range(len(hosts)), key=room.__getitem__))
        fitting = [flavor for flavor in _FLAVORS if flavor.vcpus <= room[index]]
        if not fitting:
            raise SandboxError(f"{count} servers do not fit on {len(hosts)} hosts")
        flavor = chance.choice(fitting)
        room[index] -= flavor.vcpus
        yield _old_server(hosts[index], flavor, chance)
    if any(room[:full_hosts]):
        raise SandboxError(f"{count} servers are too few to fill {full_hosts} hosts")


def _copy_hosts(
    cloud: SandboxDriver, hosts: list[layout.HostSpec], capacity: dict[str, int]
) -> None:
    copy = cloud.databases.copy_rows
    names = [(_MODEL.name, {"host": host.name}) for host in hosts]
    copy("nova_api", "host_mappings", "host", names)
    services = [(model, {**own, "uuid": str(uuid.uuid4())}) for model, own in names]
    copy("cell1", "services", "host", services)
    size = dict(zip(("vcpus", "memory_mb", "local_gb"), capacity.values(), strict=True))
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


def _copy_server(
    cloud: SandboxDriver, model: str, servers: list[_SeededServer], provider_ids: dict[str, int]
) -> None:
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
    copy("placement", "consumers", "uuid", [(model, {"uuid": server.id}) for server in servers])
    held = [
        {"consumer_id": s.id, "resource_provider_id": provider_ids[s.host.name]} for s in servers
    ]
    copy("placement", "allocations", "consumer_id", [(model, each) for each in held])


def _copy_providers(
    cloud: SandboxDriver, hosts: list[layout.HostSpec], capacity: dict[str, int]
) -> dict[str, int]:
    """Return each host's row id. Placement's API would take a hundred times as long."""
    copy, run = cloud.databases.copy_rows, cloud.databases.run
    names = [(_MODEL.uuid, {"uuid": host.uuid, "name": host.node}) for host in hosts]
    copy("placement", "resource_providers", "uuid", names)
    ids = run(
        "placement",
        f"UPDATE resource_providers SET root_provider_id = id {_PROVIDERS}",
        f"SELECT id FROM resource_providers {_PROVIDERS} ORDER BY id",
    )
    (model,) = run(
        "placement", "SELECT id FROM resource_providers WHERE uuid = :id", id=_MODEL.uuid
    )
    for table in _PROVIDER_DETAILS:
        owned = [(model, {"resource_provider_id": each}) for each in ids]
        copy("placement", table, "resource_provider_id", owned)
    for name, total in capacity.items():
        run(
            "placement",
            "UPDATE inventories "
            "SET total = :total, max_unit = :total, reserved = 0, allocation_ratio = 1 "
            "WHERE resource_class_id = (SELECT id FROM resource_classes WHERE name = :name) "
            f"AND resource_provider_id IN (SELECT id FROM resource_providers {_PROVIDERS})",
            total=total,
            name=name,
        )
    return {host.name: each for host, each in zip(hosts, ids, strict=True)}
