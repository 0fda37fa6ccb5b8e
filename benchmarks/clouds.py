"""The snapshots that the benchmarks decide on. They have the required keys only."""

import csv
import math
import random
import uuid
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.model.flavor import FLAG

TRACE_HOSTS = "openb_node_list_all_node.csv"
TRACE_WORKLOADS = "openb_pod_list_default.csv"
INSTANCES_PER_HOST = 20

_NOW = to_seconds("2026-01-01T00:00:00Z")
_DAY = 86_400
# Hosts come in multiples of these.
_STEPS = {"VCPU": 8, "MEMORY_MB": 32 * 1024, "DISK_GB": 500}


def generated(host_count: int) -> dict[str, Any]:
    """Hosts with 20 random instances each, half of them spot, and little to spare."""
    chance = random.Random(host_count)
    flavors, weights = {}, []
    for vcpus, weight in ((1, 6), (2, 6), (4, 4), (8, 2), (16, 1)):
        for family, ram, disk in (("cpu", 2, 10), ("std", 4, 20), ("mem", 8, 10)):
            for kind in ("spot", "ondemand"):
                size = _flavor(vcpus, vcpus * ram * 1024, vcpus * disk, kind == "spot")
                flavors[f"{kind}.{family}{vcpus}"] = size
                weights.append(weight)
    names = list(flavors)
    hosts, instances = [], []
    for number in range(host_count):
        name = f"compute-{number:05}"
        picked = chance.choices(names, weights, k=INSTANCES_PER_HOST)
        totals = {
            resource_class: math.ceil(sum(flavors[each][key] for each in picked) / step) * step
            for (resource_class, step), key in zip(
                _STEPS.items(), ("vcpus", "ram", "disk"), strict=True
            )
        }
        hosts.append(_host(name, totals))
        for flavor in picked:
            id_ = str(uuid.UUID(int=chance.getrandbits(128)))
            instances.append(_instance(id_, name, flavor, chance.randrange(30 * _DAY)))
    flavors["large"] = _flavor(32, 128 * 1024, 200)
    flavors["huge"] = _flavor(96, 512 * 1024, 200)
    return _snapshot(flavors, hosts, instances)


def awkward(host_count: int, sizes: int, levels: int, pool_slack: int | None) -> dict[str, Any]:
    """Like ``generated``, with that many sizes and priorities, and maybe one pool for all disks."""
    chance, snapshot = random.Random(sizes), generated(host_count)
    shapes = [
        (vcpus, vcpus * chance.choice((1, 2, 3, 4, 6, 8)) * 1024, 10 * chance.randrange(1, 30))
        for vcpus in chance.choices((1, 2, 3, 4, 6, 8, 12, 16), (6, 6, 2, 4, 2, 2, 1, 1), k=sizes)
    ]
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for instance in snapshot["instances"]:
        shape, spot = chance.choice(shapes), instance["flavor"].startswith("spot")
        level = chance.randrange(levels)
        instance["flavor"] = name = f"{spot}-{level}-{shape}"
        flavor = snapshot["flavors"][name] = _flavor(*shape, spot)
        flavor["extra_specs"]["lifecycle:preempt_priority"] = str(level)
        held = dict(zip(_STEPS, shape, strict=True))
        if pool_slack is not None:
            instance["allocations"] = {
                "pool": {"DISK_GB": held.pop("DISK_GB")},
                instance["host"]: held,
            }
            used["pool"]["DISK_GB"] += shape[2]
        used[instance["host"]].update(held)
    if pool_slack is not None:
        pool = _host("pool", {"DISK_GB": used.pop("pool")["DISK_GB"] + pool_slack})
        snapshot["providers"] = [{**pool, "hosts": list(used)}]
    snapshot["hosts"] = [
        _host(name, {key: math.ceil(n / _STEPS[key]) * _STEPS[key] for key, n in totals.items()})
        for name, totals in used.items()
    ]
    return snapshot


def traced(folder: Path) -> dict[str, Any]:
    """All workloads of the trace at once: each, oldest first, on a random host that has room."""
    chance = random.Random(0)
    free = {row["sn"]: trace_resources(row, "gpu") for row in trace_rows(folder / TRACE_HOSTS)}
    hosts = [_host(name, +totals) for name, totals in free.items()]
    workloads = sorted(
        trace_rows(folder / TRACE_WORKLOADS), key=lambda row: int(row["creation_time"])
    )
    end = int(workloads[-1]["creation_time"]) + _DAY
    flavors = {f"gpu{n}": _flavor(8 * n, 32 * 1024 * n, 0, gpus=n) for n in (1, 4, 8)}
    instances = []
    for row in workloads:
        asked, spot = trace_resources(row, "num_gpu"), row["qos"] == "BE"
        vcpus, ram, gpus = asked.values()
        fitting = [
            name
            for name, left in free.items()
            if left["PGPU"] >= gpus and left["VCPU"] >= vcpus and left["MEMORY_MB"] >= ram
        ]
        if fitting:
            free[host := chance.choice(fitting)].subtract(asked)
            flavor = f"{'spot' if spot else 'ondemand'}.{vcpus}-{ram}-{gpus}"
            flavors[flavor] = _flavor(vcpus, ram, 0, spot, gpus)
            instances.append(_instance(row["name"], host, flavor, end - int(row["creation_time"])))
    return _snapshot(flavors, hosts, instances)


def trace_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def trace_resources(row: dict[str, str], gpus: str) -> Counter[str]:
    vcpus = math.ceil(int(row["cpu_milli"]) / 1000)
    return Counter(VCPU=vcpus, MEMORY_MB=int(row["memory_mib"]), PGPU=int(row[gpus]))


def _flavor(vcpus: int, ram: int, disk: int, spot: bool = False, gpus: int = 0) -> dict[str, Any]:
    specs = {**({FLAG: "true"} if spot else {}), **({"resources:PGPU": str(gpus)} if gpus else {})}
    return {"vcpus": vcpus, "ram": ram, "disk": disk, "extra_specs": specs}


def _host(name: str, totals: dict[str, int]) -> dict[str, Any]:
    return {"name": name, "inventories": {key: {"total": n} for key, n in totals.items()}}


def _instance(id_: str, host: str, flavor: str, age: int) -> dict[str, Any]:
    return {"id": id_, "host": host, "flavor": flavor, "created": to_text(_NOW - age)}


def _snapshot(flavors: dict[str, Any], hosts: list[Any], instances: list[Any]) -> dict[str, Any]:
    parts = {"flavors": flavors, "hosts": hosts, "instances": instances}
    return {"format": 1, "taken_at": to_text(_NOW), **parts}
