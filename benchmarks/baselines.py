"""Two other ways to count victims, for clouds with no child or shared providers.

They share the candidate filter with the engine, and nothing else.
"""

import math
import time
from collections import Counter

import highspy
import numpy as np

from watcher_preemptible.engine.candidates import filter_candidates
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.parameters import Parameters

CPU_LIMIT = 30


class _Problem:
    def __init__(self, cloud: Cloud, parameters: Parameters) -> None:
        candidates = filter_candidates(cloud.instances, cloud, parameters).candidates
        self.candidates = [
            (str(each.host), {name: amount for _provider, name, amount in each.allocation})
            for each in sorted(candidates, key=lambda each: each.created)
        ]
        self.free = {
            host.name: Counter({name: i.capacity - i.used for name, i in host.inventories.items()})
            for host in cloud.hosts
        }
        self.missing = {}
        for name, share in parameters.percentages.items():
            stocked = [host.inventories[name] for host in cloud.hosts if name in host.inventories]
            self.missing[name] = math.ceil(
                sum(i.used for i in stocked) - sum(i.capacity for i in stocked) * (1 - share / 100)
            )
        flavor = parameters.request_flavor
        self.demand = flavor_resources(cloud.flavors[flavor]) if flavor else {}
        self.count = parameters.request_count if flavor else 0

    def fits(self, host: str) -> int:
        return min((self.free[host][name] // n for name, n in self.demand.items()), default=0)


def plain_walk(cloud: Cloud, parameters: Parameters) -> int | None:
    """Take the oldest until the targets hold, as the specification does, and spare nobody."""
    problem = _Problem(cloud, parameters)
    fits, missing = sum(map(problem.fits, problem.free)), Counter(problem.missing)
    for taken, (host, held) in enumerate([*problem.candidates, ("", {})]):
        if fits >= problem.count and not +missing:
            return taken
        if host:
            fits -= problem.fits(host)
            problem.free[host].update(held)
            fits += problem.fits(host)
            missing.subtract(held)
    return None


def integer_program(cloud: Cloud, parameters: Parameters) -> int | None:
    """Give HiGHS a variable for each instance and host. ``None`` means that time ran out."""
    problem = _Problem(cloud, parameters)
    instances = len(problem.candidates)
    servers_on = {host: instances + n for n, host in enumerate(problem.free) if problem.count}
    rows = [
        (missing, {n: held.get(name, 0) for n, (_host, held) in enumerate(problem.candidates)})
        for name, missing in problem.missing.items()
    ]
    on_hosts = {
        (host, name): (-problem.free[host][name], {column: -amount})
        for host, column in servers_on.items()
        for name, amount in problem.demand.items()
    }
    for column, (host, held) in enumerate(problem.candidates):
        for name in problem.demand.keys() & held.keys():
            on_hosts[host, name][1][column] = held[name]
    rows += [*on_hosts.values(), (problem.count, dict.fromkeys(servers_on.values(), 1))]

    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    highs.setOptionValue("mip_rel_gap", 0.0)
    deadline = time.process_time() + CPU_LIMIT
    highs.cbMipInterrupt += lambda event: event.interrupt(time.process_time() > deadline)
    size = instances + len(servers_on)
    columns = np.arange(size, dtype=np.int32)
    highs.addVars(size, np.zeros(size), np.where(columns < instances, 1.0, problem.count))
    highs.changeColsIntegrality(size, columns, np.ones(size, dtype=np.uint8))
    highs.changeColsCost(size, columns, (columns < instances).astype(float))
    for least, terms in rows:
        highs.addRow(least, highspy.kHighsInf, len(terms), list(terms), list(terms.values()))
    highs.run()
    if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
        return 0
    finished = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return round(highs.getObjectiveValue()) if finished else None
