"""The slowest of many awkward decisions, on 1,000 hosts and 20,000 servers (CPU time)"""

import argparse
import itertools
import json
import random
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import clouds
from benchmarks.figures import Figure, cpu_seconds
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.request import Demand, Request
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot

HOSTS = 1000
DECISIONS_PER_CLOUD = 12
# Three seconds on the machine of the manual's figures.
TIMES_PARSING = 200
_SIZES = ((4, 8, 40), (16, 64, 320), (32, 128, 200), (64, 256, 200))


def measure(_options: argparse.Namespace) -> Iterator[Figure]:
    text = json.dumps(clouds.generated(HOSTS))
    parsing = cpu_seconds(partial(json.loads, text), runs=20)[0]
    results = sorted(decisions(random.Random(0)), reverse=True)
    slowest, _proven, what = results[0]
    yield Figure(
        "slowest decision / json.loads",
        slowest / parsing,
        TIMES_PARSING,
        detail=f"{slowest:.2f} s: {what}",
    )
    middle = statistics.median(seconds for seconds, *_ in results)
    yield Figure("median decision / json.loads", middle / parsing, detail=f"{middle:.2f} s")
    yield Figure(f"not proven, of {len(results)}", sum(not proven for _, proven, _what in results))


def decisions(chance: random.Random) -> Iterator[tuple[float, bool, str]]:
    for shape in itertools.product((15, 100), (1, 5), (None, 100, 10**7)):
        cloud = parse_snapshot(clouds.awkward(HOSTS, *shape))
        for _ in range(DECISIONS_PER_CLOUD):
            busy, values = _with_trouble(cloud, chance), _targets(chance)
            seconds, decision = cpu_seconds(partial(decide, busy, Parameters.parse(values)), runs=1)
            yield seconds, decision.proven, f"{shape}, {len(busy.waiting)} waiting, {values}"


def _with_trouble(cloud: Cloud, chance: random.Random) -> Cloud:
    """Add earlier requests, and maybe a silent host, which makes the engine decide twice."""
    names, count = [host.name for host in cloud.hosts], chance.choice((1, 10))
    demand, width = Demand.of_resources(_resources(chance)), chance.choice((8, 200, HOSTS))
    waiting = [
        Request(demand, count, frozenset(chance.sample(names, width)))
        for _ in range(chance.choice((0, 0, 5, 31)))
    ]
    first = replace(cloud.hosts[0], up=chance.random() < 0.7, lately_up=True)
    return replace(cloud, waiting=waiting, hosts=[first, *cloud.hosts[1:]])


def _targets(chance: random.Random) -> dict[str, Any]:
    shares = {f"{name}_free_percentage": chance.choice((10, 15, 17, 30)) for name in ("cpu", "ram")}
    request = {
        "request_resources": _resources(chance),
        "request_count": chance.choice((1, 10, 100, 200, 1000)),
    }
    cap = {"max_preemptions": 50} if chance.random() < 0.2 else {}
    targets = chance.choice((shares, request, shares | request, shares | request))
    return {"victim_selection": "fewest", **targets, **cap}


def _resources(chance: random.Random) -> dict[str, int]:
    vcpus, gigabytes, disk = chance.choice(_SIZES)
    return {"VCPU": vcpus, "MEMORY_MB": 1024 * gigabytes, "DISK_GB": disk}
