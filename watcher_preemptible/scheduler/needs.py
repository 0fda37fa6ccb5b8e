"""What a request needs besides a host: quota in Nova, Cinder and Neutron, and addresses."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nova import exception, objects
from nova.limit import utils as limit_utils
from nova.scheduler import utils

from watcher_preemptible.clients import Clients
from watcher_preemptible.model.request import Operation
from watcher_preemptible.scheduler.addresses import Addresses
from watcher_preemptible.scheduler.connection import CONF
from watcher_preemptible.scheduler.nova_compat import limits
from watcher_preemptible.scheduler.preemption.quota import ADDRESSES

_LEGACY = ("instances", "cores", "ram")
_UNIFIED = "class:"
_CINDER = "cinder:"
_VOLUME_OF = "a volume of GB:"
_PORTS = "ports"
# For a boot that names no network, Nova takes the only one that the project can use.
_ONLY_NETWORK = "addresses of its only network"


def needs_of(context: Any, spec: Any, servers: Sequence[str], operation: Operation) -> Counter[str]:
    """Return how much of each quota those servers take."""
    each = Counter[str]()
    by_placement = CONF.quota.count_usage_from_placement or limit_utils.use_unified_limits()
    rechecked = operation is Operation.BOOT or (operation is Operation.UNSHELVE and by_placement)
    if rechecked and CONF.quota.recheck_quota:
        # Where Placement counts, so does the mapping that a waiting server has already.
        each.update(instances=int(not by_placement), cores=spec.vcpus, ram=spec.memory_mb)
        asked = utils.ResourceRequest.from_request_spec(spec).merged_resources()
        each.update({f"{_UNIFIED}{name}": amount for name, amount in asked.items()})
    if "is_bfv" in spec and spec.is_bfv:
        each[f"{_CINDER}volumes"] = 0  # Cinder has to answer, at least.
    if operation is Operation.BOOT:
        each.update(_volumes(context, servers))
        each.update(_ports(spec.requested_networks))
    return Counter({name: amount * len(servers) for name, amount in each.items()})


def shortage(
    clients: Clients, addresses: Addresses, context: Any, spec: Any, needed: Mapping[str, int]
) -> str | None:
    """Return words for the first thing that runs short. Raises ``CloudUnreadable``."""
    project = spec.project_id
    over = _over_in_nova(context, spec, needed) or _over_in_cinder(clients, project, needed)
    if not over and _PORTS in needed and (by_network := _addresses(clients, project, needed)):
        if network := addresses.exhausted_network(by_network):
            return f"that would get no address on network {network}"
        over = _PORTS if clients.neutron.ports_left(project) < needed[_PORTS] else None
    return f"over the project's quota of {over}" if over else None


def _volumes(context: Any, servers: Sequence[str]) -> Counter[str]:
    needed = Counter[str]()
    for disk in _disks(context, servers):
        if disk.is_volume:
            size = 0 if disk.volume_id else disk.volume_size or 0
            for kind in {"", f"_{disk.volume_type}" if disk.volume_type else ""}:
                needed.update({f"{_CINDER}volumes{kind}": int(not disk.volume_id)})
                needed.update({f"{_CINDER}gigabytes{kind}": size})
            needed[f"{_VOLUME_OF}{size}"] = 0
    return needed


def _disks(context: Any, servers: Sequence[str]) -> Any:
    for server in servers:
        try:
            return objects.BuildRequest.get_by_instance_uuid(context, server).block_device_mappings
        except exception.BuildRequestNotFound:
            continue  # Its owner has just deleted it.
    return ()


def _ports(networks: Any) -> Iterator[str]:
    if networks.auto_allocate or not networks:
        yield from (_PORTS, _ONLY_NETWORK)
    elif not networks.no_allocate:
        for each in networks:
            if not each.port_id:
                yield from (_PORTS, f"{ADDRESSES}{each.network_id}")


def _over_in_nova(context: Any, spec: Any, needed: Mapping[str, int]) -> str | None:
    project, deltas = spec.project_id, {name: needed.get(name, 0) for name in _LEGACY}
    if not any(deltas.values()):
        return None
    if limit_utils.use_unified_limits():
        deltas = {name: amount for name, amount in needed.items() if name.startswith(_UNIFIED)}
        return limits.over_unified_limit(context, spec, deltas)
    of_user = objects.Quotas.get_all_by_project_and_user(context, project, spec.user_id)
    user = spec.user_id if any(name in of_user for name in _LEGACY) else None
    try:
        objects.Quotas.check_deltas(
            context, deltas, project, user_id=user, check_project_id=project, check_user_id=user
        )
    except exception.OverQuota as error:
        return " and ".join(error.kwargs["overs"])
    return None


def _over_in_cinder(clients: Clients, project: str, needed: Mapping[str, int]) -> str | None:
    if not (asked := _under(_CINDER, needed)):
        return None
    asked["per_volume_gigabytes"] = max(map(int, _under(_VOLUME_OF, needed)), default=0)
    left = clients.cinder.quota_left(project)
    return next((name for name, n in asked.items() if n and left.get(name, n) < n), None)


def _addresses(clients: Clients, project: str, needed: Mapping[str, int]) -> Counter[str]:
    """Return how many are needed on each network."""
    addresses = Counter(_under(ADDRESSES, needed))
    if count := needed.get(_ONLY_NETWORK):
        addresses.update(dict.fromkeys(clients.neutron.network_ids(project), count))
    return addresses


def _under(prefix: str, needed: Mapping[str, int]) -> dict[str, int]:
    return {key.removeprefix(prefix): n for key, n in needed.items() if key.startswith(prefix)}
