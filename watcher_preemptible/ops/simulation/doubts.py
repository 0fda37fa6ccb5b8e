"""Finds the reasons why a simulation may not mean what it seems to."""

from collections.abc import Iterator, Sequence

from watcher_preemptible.common.text import counted
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor_demand import unresolvable
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.setting import Setting
from watcher_preemptible.ops.simulation.workload import Job
from watcher_preemptible.policy.parameters import find_flavor


def doubts(cloud: Cloud, jobs: Sequence[Job], settings: Sequence[Setting]) -> Iterator[str]:
    flavors, empty = {job.flavor for job in jobs}, Datacenter(cloud)
    audits = [audit for setting in settings for audit in setting.audits]
    unfit = {flavor for flavor in flavors if not empty.find_host(flavor)}
    if count := sum(job.flavor in unfit for job in jobs):
        yield f"Not even an empty host has room for {counted(count, 'server')}."
    if not any(flavor.preemptible for flavor in flavors):
        yield "The workload has no spot server."

    requested = {audit.preemption.request_flavor for audit in audits if audit.preemption}
    flavors.update(find_flavor(cloud.flavors, name) for name in requested if name)
    for name, why in sorted({(each.name, why) for each in flavors if (why := unresolvable(each))}):
        yield f"The flavor {name} {why}. They are left out."

    period = max(job.arrival + job.duration for job in jobs)
    if period < (interval := max((audit.interval for audit in audits), default=0)):
        yield (
            f"The workload lasts {period:g} seconds, less than the interval of {interval}. "
            "Plain numbers are seconds; write days as 1.5d, and hours as 1.5h."
        )

    excluded = {name for audit in audits for name in audit.excluded_projects}
    for name in sorted(excluded - {job.project for job in jobs}):
        yield f"No server has the excluded project {name}. Name it as the column project does."
