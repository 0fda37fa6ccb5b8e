"""The compute hosts that a command is about, and what is on them."""

from dataclasses import dataclass
from itertools import compress

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, Json, describe
from watcher_preemptible.common.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.spares import REASON

# The last version that lists migrations without pages.
_MIGRATIONS_VERSION = "2.58"
_ENDED = ("cancelled", "completed", "confirmed", "done", "error", "failed", "reverted")


class SpareError(PreemptibleError):
    """Spares cannot be reserved or released as asked."""


@dataclass(frozen=True)
class ComputeHost:
    name: str
    zone: str
    ram: int
    up: bool
    enabled: bool
    spare: bool
    service_id: str
    provider_id: str


def read_hosts(
    clients: Clients, aggregate: str | None = None, zone: str | None = None
) -> list[ComputeHost]:
    """Return the hosts by name, without bare metal. Hosts and cells may be down."""
    services = {service["host"]: service for service in _services(clients)}
    hosts = [
        ComputeHost(
            name=service["host"],
            zone=service["zone"],
            ram=hypervisor["memory_mb"],
            up=service["state"] == "up",
            enabled=service["status"] == "enabled",
            spare=_is_spare(service),
            service_id=service["id"],
            provider_id=hypervisor["id"],
        )
        for hypervisor in clients.nova.listing("/os-hypervisors/detail", "hypervisors")
        if hypervisor["hypervisor_type"] != "ironic"
        and (service := services.get(hypervisor["service"]["host"]))
    ]
    if zone is not None and not (hosts := [host for host in hosts if host.zone == zone]):
        raise InvalidParameters(f"no host is in the availability zone {plain(zone, 80)}")
    if aggregate is not None:
        members = _members(clients, aggregate)
        hosts = [host for host in hosts if host.name in members]
    return sorted(hosts, key=lambda host: host.name)


def named(hosts: list[ComputeHost], name: str) -> ComputeHost:
    for host in hosts:
        if host.name == name:
            return host
    raise InvalidParameters(f"no compute host that matches is named {plain(name, 80)}")


def first(hosts: list[ComputeHost], count: int, what: str) -> list[ComputeHost]:
    if len(hosts) < count:
        raise SpareError(
            f"{counted(count, 'host')} asked for, but {len(hosts)} can be {what}; nothing changed"
        )
    return hosts[:count]


def occupants(clients: Clients, host: ComputeHost) -> set[str]:
    """Return the ids of the servers on a host or heading for it, and of its other consumers."""
    migrations = clients.nova.listing(
        "/os-migrations", "migrations", _MIGRATIONS_VERSION, host=host.name
    )
    return {
        *(
            migration["instance_uuid"]
            for migration in migrations
            if migration["dest_compute"] == host.name and migration["status"] not in _ENDED
        ),
        *(server.id for server in clients.nova.servers(host=host.name)),
        *clients.placement.allocations_on(host.provider_id),
    }


def empty_among(clients: Clients, hosts: list[ComputeHost]) -> list[ComputeHost]:
    """Return those that are enabled, up and empty."""

    def is_empty(host: ComputeHost) -> bool:
        # Placement's answer is the quickest, and settles it for most hosts.
        return not (clients.placement.allocations_on(host.provider_id) or occupants(clients, host))

    working = [host for host in hosts if host.enabled and host.up]
    return list(compress(working, clients.concurrently(is_empty, working)))


def disable(clients: Clients, host: ComputeHost) -> None:
    if not any(service["status"] == "enabled" for service in _services(clients, host=host.name)):
        raise SpareError(f"{host.name} was disabled meanwhile")
    try:
        clients.nova.at().services.disable_log_reason(host.service_id, REASON)
    except API_ERRORS as error:
        raise SpareError(f"cannot disable {host.name}: {describe(error)}") from error


def enable(clients: Clients, host: ComputeHost) -> bool:
    """Enable a spare, and return whether it still was one."""
    if not any(map(_is_spare, _services(clients, host=host.name))):
        return False
    try:
        clients.nova.at().services.enable(host.service_id)
    except API_ERRORS as error:
        raise SpareError(f"cannot enable {host.name}: {describe(error)}") from error
    return True


def _services(clients: Clients, **query: str) -> list[Json]:
    listed = clients.nova.listing("/os-services", "services", binary="nova-compute", **query)
    return [service for service in listed if service["status"] != "UNKNOWN"]


def _is_spare(service: Json) -> bool:
    return bool(service["status"] == "disabled" and service["disabled_reason"] == REASON)


def _members(clients: Clients, name_or_id: str) -> list[str]:
    aggregates = clients.nova.aggregates()
    for key in ("name", "uuid", "id"):
        for aggregate in aggregates:
            if str(aggregate.get(key)) == name_or_id:
                return aggregate["hosts"]
    raise InvalidParameters(f"no aggregate has the name or id {plain(name_or_id, 80)}")
