"""The clouds and jobs that the benchmarks of moves and of packing replay."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from benchmarks.clouds import TRACE_HOSTS, TRACE_WORKLOADS, trace_resources, trace_rows
from watcher_preemptible.model.cloud import Cloud, Host, Inventory
from watcher_preemptible.model.flavor import FLAG, Flavor
from watcher_preemptible.ops.simulation.workload import Job, read_workload
from watcher_preemptible.readers.snapshot import load_snapshot

GIVEN_CLOUD = "cloud.json"
GIVEN_WORKLOAD = "three-days.csv"

_DAY = 86_400
_MEAN_DURATION = _DAY / 4
_HOSTS = 40
_HOST_SIZE = {"VCPU": 64, "MEMORY_MB": 256 * 1024, "DISK_GB": 4000}
_TRACE_HOSTS = 24
_WEIGHT_OF_VCPUS = {1: 30, 2: 20, 4: 13, 8: 10, 16: 6, 32: 3}

Workload = tuple[Cloud, Sequence[Job]]


def three_days(folder: Path | None) -> dict[str, Workload]:
    """Four generated workloads, and the folder's if there is one."""
    some = {"given": given(folder)} if folder else {}
    return some | {f"seed {seed}": generated(seed) for seed in range(1, 5)}


def folded_trace(folder: Path) -> dict[str, Workload]:
    return {f"seed {seed}": traced(folder, seed) for seed in range(1, 6)}


def given(folder: Path) -> Workload:
    cloud = load_snapshot(str(folder / GIVEN_CLOUD))
    return cloud, read_workload(str(folder / GIVEN_WORKLOAD), cloud).jobs


def generated(seed: int) -> Workload:
    """Three days. On-demand load swings by 15 points around 59%, and spot asks for 34%."""
    chance = random.Random(seed)
    jobs = [*_arrivals(chance, False, 0.59, 0.15), *_arrivals(chance, True, 0.34, 0)]
    hosts = [_host(f"h{number:02}", _HOST_SIZE) for number in range(_HOSTS)]
    return Cloud(0, hosts), sorted(jobs, key=lambda job: job.arrival)


def traced(folder: Path, seed: int) -> Workload:
    """All days of the trace as one, on 24 of its hosts with 8 GPUs, drawn at random.

    At its own times it has so few spot instances at once that hardly any is preempted.
    """
    jobs = []
    for row in trace_rows(folder / TRACE_WORKLOADS):
        vcpus, ram, gpus = trace_resources(row, "num_gpu").values()
        start, end = int(row["creation_time"]), int(row["deletion_time"])
        flavor = _flavor(vcpus, ram, 0, row["qos"] == "BE", gpus)
        jobs.append(Job(start % _DAY, end - start, flavor))
    largest = [row for row in trace_rows(folder / TRACE_HOSTS) if row["gpu"] == "8"]
    drawn = random.Random(seed).sample(largest, _TRACE_HOSTS)
    return Cloud(0, [_host(row["sn"], trace_resources(row, "gpu")) for row in drawn]), jobs


def _arrivals(chance: random.Random, spot: bool, load: float, swing: float) -> Iterator[Job]:
    """A Poisson process at the highest rate, thinned to that of the time of day."""
    sizes, weights = zip(*_WEIGHT_OF_VCPUS.items(), strict=True)
    mean_vcpus = sum(size * weight for size, weight in _WEIGHT_OF_VCPUS.items()) / sum(weights)
    rate = (load + swing) * _HOSTS * _HOST_SIZE["VCPU"] / (mean_vcpus * _MEAN_DURATION)
    now = 0.0
    while (now := now + chance.expovariate(rate)) < 3 * _DAY:
        if chance.random() * (load + swing) < load + swing * math.sin(math.tau * now / _DAY):
            (vcpus,) = chance.choices(sizes, weights)
            gigabytes = chance.choice([vcpus * n for n in (2, 4, 8) if vcpus * n <= 128])
            flavor = _flavor(vcpus, gigabytes * 1024, 10, spot, 0)
            yield Job(now, chance.expovariate(1 / _MEAN_DURATION), flavor)


@cache
def _flavor(vcpus: int, ram: int, disk: int, spot: bool, gpus: int) -> Flavor:
    specs = {FLAG: str(spot), "resources:PGPU": str(gpus)}
    return Flavor(f"{vcpus}-{ram}-{gpus}", vcpus, ram, disk, extra_specs=specs)


def _host(name: str, totals: dict[str, int]) -> Host:
    return Host(name, {key: Inventory(total, total) for key, total in totals.items()})
