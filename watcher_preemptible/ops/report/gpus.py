"""Which of a flavor's devices are GPUs. Neither Nova nor Placement says."""

import re
from collections import Counter
from collections.abc import Collection

from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources

_STANDARD = ("VGPU", "PGPU")


def devices_of(flavor: Flavor) -> Counter[str]:
    """Return its resource classes and PCI aliases that could be GPUs, in upper case."""
    found = Counter(
        {
            name: amount
            for name, amount in flavor_resources(flavor).items()
            if name in _STANDARD or name.startswith("CUSTOM_")
        }
    )
    for each in flavor.extra_specs.get("pci_passthrough:alias", "").split(","):
        if match := re.fullmatch(r"\s*([^:]+?)\s*:\s*([0-9]{1,6})\s*", each):
            found[match[1].upper()] += int(match[2])
    return found


def is_gpu(device: str, named: Collection[str]) -> bool:
    """Those that the operator has ``named`` take the place of a guess by name."""
    return device in _STANDARD or (device in named if named else "GPU" in device)
