"""Where a flavor can run at all, and where it has room now, as far as Placement knows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Host, Provider, Summary
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.flavor_demand import PCI_ALIAS
from watcher_preemptible.model.request import Demand, Request

_PCI_DEVICE = "COMPUTE_MANAGED_PCI_DEVICE"
_P = TypeVar("_P", Host, Provider)


def hosts_able_to_run(flavors: Iterable[Flavor], summary: Summary) -> dict[Flavor, set[str]]:
    """Return the enabled, up hosts on which each would fit if they were empty."""
    hosts, providers = list(map(_emptied, summary.hosts)), list(map(_emptied, summary.providers))
    usage = Usage(Summary(summary.taken_at, hosts, providers))
    # Only nova.conf says which devices an alias means, but a host without any cannot serve it.
    with_devices = {host for p in providers if _PCI_DEVICE in p.traits for host in p.hosts}
    able = {flavor: hosts_with_room(flavor, usage) for flavor in flavors}
    for flavor, names in able.items():
        if with_devices and flavor.extra_specs.get(PCI_ALIAS):
            names &= with_devices
    return able


def hosts_with_room(flavor: Flavor, usage: Usage) -> set[str]:
    try:
        demand = Demand.of_flavor(flavor)
    except InvalidParameters:  # It asks for nothing, and Nova cannot schedule it.
        return set()
    fit = RequestFit(usage, Request(demand, count=len(usage.hosts) or 1, max_per_host=1))
    # A shared pool with room for one server is open to each of its hosts.
    return {name for name, host in fit.hosts.items() if host.alone or (host.pooled and fit.fits)}


def _emptied(provider: _P) -> _P:
    unused = {name: replace(each, used=0) for name, each in provider.inventories.items()}
    return replace(provider, inventories=unused)
