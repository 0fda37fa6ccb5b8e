"""What Nova asks of Placement for a flavor. A test holds this to Nova's own translation."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from oslo_utils import strutils

from watcher_preemptible.model.flavor import Flavor

UNNUMBERED = ""
"""The request group whose classes may come from different providers."""

_GROUPED_SPEC = re.compile(r"(resources|trait)([\w-]{0,64}):(.+)")
_HYPERTHREADING = "HW_CPU_HYPERTHREADING"
_TRAIT_OF_VALUE = {
    ("hw:cpu_thread_policy", "require"): _HYPERTHREADING,
    ("hw:cpu_thread_policy", "isolate"): f"!{_HYPERTHREADING}",
    ("hw:maxphysaddr_mode", "emulate"): "COMPUTE_ADDRESS_SPACE_EMULATED",
    ("hw:maxphysaddr_mode", "passthrough"): "COMPUTE_ADDRESS_SPACE_PASSTHROUGH",
    ("hw:pci_numa_affinity_policy", "socket"): "COMPUTE_SOCKET_PCI_NUMA_AFFINITY",
    ("hw:sound_model", "virtio"): "COMPUTE_SOUND_MODEL_VIRTIO",
    ("os:secure_boot", "required"): "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
}
PMEM_PREFIX = "CUSTOM_PMEM_NAMESPACE_"
PCI_ALIAS = "pci_passthrough:alias"
DEFINED_ELSEWHERE = {PCI_ALIAS: "nova.conf", "accel:device_profile": "Cyborg"}
_FOR_FILTERS = re.compile(
    r"hw:(numa_|mem_page_size|cpu_policy|pmem)|capabilities:|aggregate_instance_extra_specs:"
)


def resources_by_group(flavor: Flavor) -> dict[tuple[str, str], int]:
    """Return the amounts by request group and class."""
    asked: dict[tuple[str, str], int] = {}
    for group, name, value in _grouped(flavor, "resources"):
        # Nova ignores the values that it cannot read, too.
        if re.fullmatch(r"\s*[0-9]{1,15}\s*", value):
            asked[group, name] = int(value)
    asked.update({(UNNUMBERED, name): amount for name, amount in _pinned_cpus(flavor).items()})

    named = {name for _group, name in asked}
    if named.isdisjoint(("VCPU", "PCPU")):
        asked[UNNUMBERED, "VCPU"] = flavor.vcpus
    if "MEMORY_MB" not in named:
        asked[UNNUMBERED, "MEMORY_MB"] = flavor.ram
    if "DISK_GB" not in named:
        asked[UNNUMBERED, "DISK_GB"] = (
            flavor.disk + flavor.ephemeral + math.ceil(flavor.swap / 1024)
        )
    if _is_on(flavor.extra_specs, "hw:mem_encryption"):
        asked[UNNUMBERED, "MEM_ENCRYPTION_CONTEXT"] = 1
    namespaces = pmem_classes(flavor.extra_specs.get("hw:pmem", ""))
    asked.update(Counter((UNNUMBERED, name) for name in namespaces))
    return {key: amount for key, amount in asked.items() if amount}


def pmem_classes(labels: str) -> list[str]:
    """Return the class of each namespace that a value of ``hw:pmem`` asks for."""
    return [PMEM_PREFIX + _upper(each.strip()) for each in labels.split(",") if each.strip()]


def traits_by_group(flavor: Flavor) -> dict[str, list[str]]:
    """Return the required traits, and with a leading ``!`` the forbidden ones."""
    traits = defaultdict(list, {UNNUMBERED: list(_implied_traits(flavor.extra_specs))})
    for group, name, value in _grouped(flavor, "trait"):
        if value in ("required", "forbidden"):
            traits[group].append(name if value == "required" else f"!{name}")
    return traits


def unresolvable(flavor: Flavor) -> str | None:
    """Say why Placement's part of a flavor cannot be told from the flavor, if it cannot."""
    for key, place in DEFINED_ELSEWHERE.items():
        if flavor.extra_specs.get(key):
            return f"has {key}, whose devices are defined only in {place}"
    return None


def left_to_filters(flavor: Flavor) -> list[str]:
    """Return the properties on which Nova can refuse a host that has room in Placement."""
    specs = flavor.extra_specs
    return sorted(key for key in specs if _FOR_FILTERS.match(key) and specs[key] != "shared")


def _grouped(flavor: Flavor, kind: str) -> Iterator[tuple[str, str, str]]:
    for key, value in flavor.extra_specs.items():
        if (match := _GROUPED_SPEC.fullmatch(key)) and match[1] == kind:
            yield match[2], match[3], value


def _implied_traits(specs: Mapping[str, str]) -> Iterator[str]:
    yield from (trait for (key, value), trait in _TRAIT_OF_VALUE.items() if specs.get(key) == value)
    if _is_on(specs, "hw:mem_encryption"):
        yield f"HW_CPU_X86_{_upper(specs.get('hw:mem_encryption_model') or 'amd-sev')}"
    if _is_on(specs, "hw:virtio_packed_ring"):
        yield "COMPUTE_NET_VIRTIO_PACKED"
    if _is_on(specs, "hw:ephemeral_encryption"):
        yield "COMPUTE_EPHEMERAL_ENCRYPTION"
        if kind := specs.get("hw:ephemeral_encryption_format"):
            yield f"COMPUTE_EPHEMERAL_ENCRYPTION_{_upper(kind)}"
    if version := specs.get("hw:tpm_version"):
        yield f"COMPUTE_SECURITY_TPM_{_upper(version)}"
        yield f"COMPUTE_SECURITY_{_upper(specs.get('hw:tpm_model', 'tpm-tis'))}"
        # Not its default, for which the hosts of older releases have no trait.
        if security := specs.get("hw:tpm_secret_security"):
            yield f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{_upper(security)}"


def _is_on(specs: Mapping[str, str], key: str) -> bool:
    return key in specs and bool(strutils.bool_from_string(specs[key]))


def _upper(text: str) -> str:
    return re.sub(r"[^0-9A-Za-z]+", "_", text).upper()


def _pinned_cpus(flavor: Flavor) -> dict[str, int]:
    specs = flavor.extra_specs
    policy = specs.get("hw:cpu_policy")
    if policy == "dedicated":
        pinned = flavor.vcpus
    elif policy == "mixed":
        mask = specs.get("hw:cpu_dedicated_mask") or specs.get("hw:cpu_realtime_mask", "")
        pinned = _cpus_in_mask(mask, flavor.vcpus)
    else:
        return {}
    emulator = specs.get("hw:emulator_threads_policy") == "isolate"
    return {"VCPU": flavor.vcpus - pinned, "PCPU": pinned + emulator}


def _cpus_in_mask(mask: str, vcpus: int) -> int:
    """Count the CPUs in a mask like ``0-3,^2``. One that starts by excluding starts from all."""
    included = set(range(vcpus)) if mask.strip().startswith("^") else set()
    excluded: set[int] = set()
    for negated, first, last in re.findall(r"(\^?)\s*(\d+)(?:\s*-\s*(\d+))?", mask):
        cpus = range(int(first), min(int(last or first) + 1, vcpus))
        (excluded if negated else included).update(cpus)
    return len(included - excluded)
