"""Puts spares back to work, and warns when few empty hosts are left."""

from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.text import counted
from watcher_preemptible.spares import hosts as compute
from watcher_preemptible.spares.hosts import ComputeHost, SpareError


@dataclass(frozen=True)
class Shortage:
    empty_hosts: int
    spares: int

    def __str__(self) -> str:
        return (
            f"{counted(self.empty_hosts, 'empty host')} left, "
            f"fewer than twice the {counted(self.spares, 'spare')}"
        )


def release(
    clients: Clients, hosts: list[ComputeHost], name: str | None, count: int
) -> list[ComputeHost]:
    """Enable the named spare, or the smallest that are up, and return them."""
    if name is None:
        working = [host for host in hosts if host.spare and host.up]
        chosen = compute.first(sorted(working, key=lambda host: host.ram), count, "released")
    else:
        chosen = [compute.named(hosts, name)]
    for host in chosen:
        if not compute.enable(clients, host):
            raise SpareError(f"{host.name} is not a spare")
    return chosen


def shortage(clients: Clients, hosts: list[ComputeHost]) -> Shortage | None:
    spares = sum(host.spare for host in hosts)
    empty = len(compute.empty_among(clients, hosts)) if spares else 0
    return Shortage(empty, spares) if empty < 2 * spares else None
