"""The hosts, aggregates, flavors and projects that every sandbox starts with."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

#: Each is a project, a user with the member role in it, and a cloud in clouds.yaml.
TENANTS = ("alice", "bob")
IMAGE = "tiny"

#: Every host has room for 8 CPUs, 16 GiB and 160 GB, once reservations and ratios are applied.
INVENTORY = {
    "VCPU": {"total": 8, "reserved": 4, "allocation_ratio": 2.0, "max_unit": 8},
    "MEMORY_MB": {"total": 16896, "reserved": 512, "allocation_ratio": 1.0, "max_unit": 16896},
    "DISK_GB": {"total": 160, "reserved": 0, "allocation_ratio": 1.0, "max_unit": 160},
}


@dataclass(frozen=True)
class Host:
    name: str
    zone: str
    #: Its CPUs are PCPU instead of VCPU.
    pinned: bool = False
    #: The number of child providers, each with two VGPU.
    gpus: int = 0
    custom_resources: Mapping[str, int] = field(default_factory=dict)

    @property
    def node(self) -> str:
        """The name of the hypervisor and of its provider in Placement."""
        return f"node-{self.name}.sandbox.test"

    @property
    def uuid(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_DNS, self.node))

    @property
    def gpu_providers(self) -> list[str]:
        return [f"{self.node}_pci_{index}" for index in range(self.gpus)]


HOSTS = {
    host.name: host
    for host in (
        Host("compute-1", "zone-a"),
        Host("compute-2", "zone-a"),
        Host("pinned-1", "zone-a", pinned=True),
        Host("compute-3", "zone-b"),
        Host("compute-4", "zone-b", custom_resources={"CUSTOM_FPGA": 4}),
        Host("gpu-1", "zone-b", gpus=2),
    )
}


@dataclass(frozen=True)
class Aggregate:
    name: str
    hosts: tuple[str, ...]
    zone: str | None = None


def _zone(name: str) -> Aggregate:
    hosts = tuple(host.name for host in HOSTS.values() if host.zone == name)
    return Aggregate(f"{name}-hosts", hosts, zone=name)


AGGREGATES = (
    _zone("zone-a"),
    _zone("zone-b"),
    Aggregate("general", ("compute-1", "compute-2", "compute-3", "compute-4")),
    Aggregate("rack-1", ("compute-1",)),
    Aggregate("gpu", ("gpu-1",)),
)


@dataclass(frozen=True)
class Flavor:
    name: str
    vcpus: int
    ram: int
    disk: int
    extra_specs: Mapping[str, str] = field(default_factory=dict)
    #: The only tenant that may use it; None makes it public.
    private_to: str | None = None


SPOT = {"lifecycle:preemptable": "true"}
_SHAPES: dict[str, tuple[int, dict[str, str]]] = {
    "small": (1, {}),
    "medium": (2, {}),
    "large": (4, {}),
    "gpu": (1, {"resources:VGPU": "1"}),
    "fpga": (1, {"resources:CUSTOM_FPGA": "1"}),
    "pinned": (2, {"hw:cpu_policy": "dedicated"}),
}
FLAVORS = (
    *(
        Flavor(f"{kind}.{shape}", cpus, 2048 * cpus, 20 * cpus, {**specs, **lifecycle})
        for kind, lifecycle in (("spot", SPOT), ("ondemand", {}))
        for shape, (cpus, specs) in _SHAPES.items()
    ),
    Flavor("spot.shelve", 2, 4096, 40, {**SPOT, "lifecycle:preempt_policy": "shelve"}),
    Flavor("spot.private", 2, 4096, 40, SPOT, private_to="alice"),
)
