"""GPUs and other devices, which tie a server to its host."""

from dataclasses import replace

from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.flavor_demand import unresolvable
from watcher_preemptible.model.request import flavor_resources

_NO_DEVICES = frozenset({"VCPU", "PCPU", "MEMORY_MB", "DISK_GB"})
_UNCOUNTED = "simulation:uncounted_gpus"


def holds_device(flavor: Flavor) -> bool:
    """Say whether it asks for more than CPUs, RAM and disk. A GPU's class can have any name."""
    has_others = not _NO_DEVICES.issuperset(flavor_resources(flavor))
    return has_others or has_uncounted_gpus(flavor) or bool(unresolvable(flavor))


def gpu_class(cloud: Cloud) -> str | None:
    """Return the class in which the hosts count GPUs, unless they have none, or several."""
    names = {name for each in cloud.hosts for name in each.inventories}
    names |= {name for each in cloud.providers for name in each.inventories}
    if "PGPU" in names:
        return "PGPU"
    found = [name for name in names if "GPU" in name]
    return found[0] if len(found) == 1 else None


def with_gpus(flavor: Flavor, count: int | None, resource_class: str | None) -> Flavor:
    """Add GPUs. Without a count or a class, they take no room, and only keep it from moving."""
    added = {f"resources:{resource_class}": str(count)}
    specs = added if count and resource_class else {_UNCOUNTED: "true"}
    return replace(flavor, extra_specs={**flavor.extra_specs, **specs})


def has_uncounted_gpus(flavor: Flavor) -> bool:
    return _UNCOUNTED in flavor.extra_specs
