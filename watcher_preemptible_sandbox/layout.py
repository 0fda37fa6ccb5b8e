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
NUMA_NODES = 2
HUGE_PAGES_MB_PER_NODE = 256
#: A flavor asks for two with ``pci_passthrough:alias=gpu:2``.
WHOLE_GPU = {"vendor_id": "1234", "product_id": "0001", "resource_class": "PGPU"}


@dataclass(frozen=True)
class HostSpec:
    name: str
    zone: str
    #: Its CPUs are PCPU instead of VCPU, on two NUMA nodes that have huge pages.
    pinned: bool = False
    #: The number of child providers, each with two VGPU.
    gpus: int = 0
    #: The number of whole GPUs, which are PCI devices and each a child provider too.
    whole_gpus: int = 0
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

    @property
    def pci_addresses(self) -> list[str]:
        return [f"0000:8{index}:00.0" for index in range(self.whole_gpus)]

    @property
    def providers(self) -> list[str]:
        return [self.node, *self.gpu_providers, *(f"{self.node}_{a}" for a in self.pci_addresses)]


HOSTS = {
    host.name: host
    for host in (
        HostSpec("compute-1", "zone-a"),
        HostSpec("compute-2", "zone-a"),
        HostSpec("pinned-1", "zone-a", pinned=True),
        HostSpec("compute-3", "zone-b"),
        HostSpec("compute-4", "zone-b", custom_resources={"CUSTOM_FPGA": 4}),
        HostSpec("gpu-1", "zone-b", gpus=2, whole_gpus=4),
    )
}


@dataclass(frozen=True)
class AggregateSpec:
    name: str
    hosts: tuple[str, ...]
    zone: str | None = None


def _zone(name: str) -> AggregateSpec:
    hosts = tuple(host.name for host in HOSTS.values() if host.zone == name)
    return AggregateSpec(f"{name}-hosts", hosts, zone=name)


AGGREGATES = (
    _zone("zone-a"),
    _zone("zone-b"),
    AggregateSpec("general", ("compute-1", "compute-2", "compute-3", "compute-4")),
    AggregateSpec("rack-1", ("compute-1",)),
    AggregateSpec("gpu", ("gpu-1",)),
)

#: The real sandbox has these libvirt hosts, in a cell of their own, and some of the fake ones.
QEMU_HOSTS = {name: HostSpec(name, "zone-qemu") for name in ("qemu-1", "qemu-2")}
REAL_HOSTS = {
    **{name: HOSTS[name] for name in ("compute-1", "compute-2", "pinned-1", "gpu-1")},
    **QEMU_HOSTS,
}
REAL_AGGREGATES = (
    AggregateSpec("zone-a-hosts", ("compute-1", "compute-2", "pinned-1"), zone="zone-a"),
    AggregateSpec("zone-b-hosts", ("gpu-1",), zone="zone-b"),
    AggregateSpec("zone-qemu-hosts", tuple(QEMU_HOSTS), zone="zone-qemu"),
    AggregateSpec("general", ("compute-1", "compute-2", *QEMU_HOSTS)),
    AggregateSpec("rack-1", ("compute-1",)),
    AggregateSpec("gpu", ("gpu-1",)),
)


@dataclass(frozen=True)
class FlavorSpec:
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
        FlavorSpec(f"{kind}.{shape}", cpus, 2048 * cpus, 20 * cpus, {**specs, **lifecycle})
        for kind, lifecycle in (("spot", SPOT), ("ondemand", {}))
        for shape, (cpus, specs) in _SHAPES.items()
    ),
    FlavorSpec("spot.shelve", 2, 4096, 40, {**SPOT, "lifecycle:preempt_policy": "shelve"}),
    FlavorSpec("spot.private", 2, 4096, 40, SPOT, private_to="alice"),
)
