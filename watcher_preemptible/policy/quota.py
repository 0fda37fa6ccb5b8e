"""Each project's limits on spot and on-demand servers, and its use of them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import os_resource_classes

SPOT = "spot"
ON_DEMAND = "on-demand"
STANDARD_NAMES = tuple(
    f"{kind}:{what}"
    for kind in (SPOT, ON_DEMAND)
    for what in ("servers", *(f"class:{name}" for name in os_resource_classes.STANDARDS))
)
_CUSTOM_NAME = re.compile(f"({SPOT}|{ON_DEMAND}):class:CUSTOM_[A-Z0-9_]+")


@dataclass(frozen=True)
class Limits:
    """By resource name, as Keystone has them: -1 is unlimited."""

    defaults: Mapping[str, int] = field(default_factory=dict)
    by_project: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def of(self, project_id: str) -> dict[str, int]:
        """Return only what is limited. A name that means nothing limits nothing."""
        limits = {**self.defaults, **self.by_project.get(project_id, {})}
        return {name: n for name, n in limits.items() if n >= 0 and is_resource_name(name)}


def is_resource_name(name: str) -> bool:
    return name in STANDARD_NAMES or bool(_CUSTOM_NAME.fullmatch(name))


def usage_of(servers: Iterable[tuple[bool, Mapping[str, int]]]) -> dict[str, int]:
    """Sum servers, each given as whether it is spot and its resources. Zeros are left out.

    The filter counts every server of the project, also one that is being built, stopped or
    shelved, except:

    - one that is deleted or ``SOFT_DELETED``;
    - one that is in ``ERROR`` and has no host, as every refused boot is.

    The flavor that is embedded in a server says whether it is spot. Its resources are
    ``flavor_resources`` of that flavor, so the root disk counts even if it is on a volume, and
    the devices of its ``pci_passthrough:alias``, under their class in Placement. Until a resize
    is confirmed or reverted, the larger of the two flavors counts under each name.
    """
    usage = Counter[str]()
    for preemptible, resources in servers:
        kind = SPOT if preemptible else ON_DEMAND
        usage[f"{kind}:servers"] += 1
        usage.update({f"{kind}:class:{name}": amount for name, amount in resources.items()})
    return dict(+usage)
