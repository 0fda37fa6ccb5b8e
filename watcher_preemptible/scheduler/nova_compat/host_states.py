"""Loads Nova's host states, and changes copies of them for a test of fit."""

import contextlib
import copy
from collections.abc import Collection
from typing import Any

from nova import context as nova_context
from nova import exception, objects, servicegroup
from nova.scheduler import manager
from nova.virt import hardware
from oslo_utils import timeutils

from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.scheduler.nova_compat.database import in_each

# For more hosts than these, one list of all services is cheaper than a query for each.
_FEW_SERVICES = 64


def cells_for(hosts: Any, spec: Any) -> list[Any]:
    """Return the cells in which Nova would look for a host."""
    wanted = spec.requested_destination if spec and "requested_destination" in spec else None
    if wanted and "cell" in wanted and wanted.cell and not wanted.allow_cross_cell_move:
        return [wanted.cell]
    return list(hosts.enabled_cells)


def load(hosts: Any, context: Any, spec: Any, provider_ids: list[str]) -> list[Any]:
    """Do as ``get_host_states_by_uuids``, which loads every service of the cloud."""
    if len(provider_ids) > _FEW_SERVICES:
        return list(hosts.get_host_states_by_uuids(context, provider_ids, spec))

    def read(cell: Any) -> list[tuple[Any, Any]]:
        nodes = objects.ComputeNodeList.get_all_by_uuids(cell, provider_ids)
        return [(node, objects.Service.get_by_compute_host(cell, node.host)) for node in nodes]

    found = in_each(cells_for(hosts, spec), read)
    nodes = {cell: [node for node, _ in pairs] for cell, pairs in found.items()}
    services = {node.host: each for pairs in found.values() for node, each in pairs}
    return list(hosts._get_host_states(context, nodes, services))


def without_filters(hosts: Any, names: Collection[str]) -> Any:
    """Return a copy of the host manager that runs neither those filters nor their subclasses."""
    other = copy.copy(hosts)
    other.enabled_filters = [
        each
        for each in hosts.enabled_filters
        if not any(kind.__name__ in names for kind in type(each).__mro__)
    ]
    return other


def aggregates_of(hosts: Any) -> list[Any]:
    """Return all aggregates. Nova's API tells each scheduler of every change to one."""
    return list(hosts.aggs_by_id.values())


def zones_of(hosts: Any) -> dict[str, str]:
    """Return the zone of each host that an aggregate gives one."""
    zoned = (a for a in aggregates_of(hosts) if a.metadata.get("availability_zone"))
    return {host: each.metadata["availability_zone"] for each in zoned for host in each.hosts}


def fitted_servers(state: Any) -> dict[str, Any]:
    """Return the servers that hold a part of a host, with their NUMA cells and PCI devices."""
    admin = nova_context.get_admin_context()
    cell = objects.CellMapping.get_by_uuid(admin, state.cell_uuid)
    parts = ["numa_topology", "pci_devices", "pci_requests"]
    with nova_context.target_cell(admin, cell) as targeted:
        servers = objects.InstanceList.get_by_host(targeted, state.host, expected_attrs=parts)
    return {s.uuid: s for s in servers if s.vm_state not in ("deleted", "shelved_offloaded")}


def copy_without(state: Any, ids: Collection[str], flavors: Collection[Flavor]) -> Any:
    """Return a copy that does not count those servers, which have those flavors.

    It keeps the state that it came from as ``real``.
    """
    other = copy.copy(state)
    other.real, other.limits = state, {}
    other.allocation_candidates = [{"allocations": {}, "mappings": {}}]
    other.instances = {key: each for key, each in state.instances.items() if key not in ids}
    other.num_instances = max(0, state.num_instances - len(flavors))
    other.vcpus_used -= sum(each.vcpus for each in flavors)
    other.free_ram_mb += sum(each.ram for each in flavors)
    other.free_disk_mb += 1024 * sum(each.disk + each.ephemeral for each in flavors)
    if state.pci_stats:
        other.pci_stats = copy.copy(state.pci_stats)
        other.pci_stats.pools = [dict(pool) for pool in state.pci_stats.pools]
    return other


def unfit(state: Any, server: Any) -> None:
    """Give a server's CPUs, pages and PCI devices back to a copy of its host's state."""
    # One that is deleted while it is being built may not have been counted yet.
    with contextlib.suppress(exception.CPUUnpinningInvalid):
        state.numa_topology = hardware.numa_usage_from_instance_numa(
            state.numa_topology, server.numa_topology, free=True
        )
    requests = server.pci_requests.requests if server.pci_requests else ()
    # Only its compute knows a device's tags, but it has at least those that it was chosen for.
    tags = {each.request_id: each.spec[0] for each in requests if len(each.spec) == 1}
    for device in server.pci_devices or ():
        keys = {name: getattr(device, name) for name in state.pci_stats.pool_keys}
        keys["address"] = device.parent_addr or device.address
        pool = next((p for p in state.pci_stats.pools if keys.items() <= p.items()), None)
        if pool is None:  # A compute that restarts forgets the pools that are empty.
            pool = {**tags.get(device.request_id, {}), **device.extra_info, **keys, "count": 0}
            state.pci_stats.pools.append(pool)
        pool["count"] += 1


def with_empty_nodes(state: Any) -> Any:
    """Take everything off the NUMA nodes of a copy of a host's state."""
    state.numa_topology = state.numa_topology and state.numa_topology.obj_clone()
    for cell in state.numa_topology.cells if state.numa_topology else ():
        cell.cpu_usage = cell.memory_usage = 0
        cell.pinned_cpus = set()
        for pages in cell.mempages:
            pages.used = 0
    return state


def free_devices(state: Any, provider_ids: Collection[str], most: int) -> list[str]:
    """Return the provider of each free PCI device among those, at most that often."""
    pools = [p for p in state.pci_stats.pools if p.get("rp_uuid") in provider_ids]
    return [pool["rp_uuid"] for pool in pools for _ in range(min(most, pool["count"]))]


def consume(state: Any, spec: Any, server_id: str) -> None:
    """Do to a state and a spec what Nova does once it has claimed the first candidate."""
    mappings = state.allocation_candidates[0]["mappings"]
    for group in spec.requested_resources or ():
        group.provider_uuids = mappings.get(group.requester_id, [])
    manager.SchedulerManager._consume_selected_host(state, spec, server_id)


def is_up(state: Any) -> bool:
    return not state.service["disabled"] and servicegroup.API().service_is_up(state.service)


def as_enabled(state: Any) -> Any:
    state.service = {**state.service, "disabled": False}
    return state


def as_heard_from(state: Any) -> Any:
    state.service = {**state.service, "last_seen_up": timeutils.utcnow()}
    return state
