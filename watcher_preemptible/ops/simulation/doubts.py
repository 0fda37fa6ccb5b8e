"""Finds the reasons why a simulation may not mean what it seems to."""

from collections.abc import Iterator, Sequence

from watcher_preemptible.common.text import bare_id, counted
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import GROUP
from watcher_preemptible.model.flavor_demand import unresolvable
from watcher_preemptible.ops.simulation import views
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.devices import has_uncounted_gpus
from watcher_preemptible.ops.simulation.setting import Setting
from watcher_preemptible.ops.simulation.workload import Job, period_of
from watcher_preemptible.policy.parameters import find_flavor


def doubts(cloud: Cloud, jobs: Sequence[Job], settings: Sequence[Setting]) -> Iterator[str]:
    flavors, empty = {job.flavor for job in jobs}, Datacenter(cloud)
    audits = [audit for setting in settings for audit in setting.audits]
    unfit = {flavor for flavor in flavors if not empty.find_host(flavor)}
    if count := sum(job.count for job in jobs if job.flavor in unfit):
        yield f"Not even an empty host has room for {counted(count, 'server')}."
    if not any(flavor.preemptible for flavor in flavors):
        yield "The workload has no spot server. --add-spot FLAVOR adds some."
    if count := sum(job.count for job in jobs if has_uncounted_gpus(job.flavor)):
        yield (
            f"The GPUs of {counted(count, 'server')} take no room, since they have no count, or "
            "the hosts have no single resource class for GPUs. Give them in a column "
            "resources:CLASS."
        )
    grouped = [job for job in jobs if job.group and job.flavor.preemptible]
    if count := sum(not job.flavor.terms.group for job in grouped):
        yield (
            f"The group of {counted(count, 'spot server')} has no effect without a flavor "
            f"that has {GROUP}."
        )

    requested = {audit.preemption.request_flavor for audit in audits if audit.preemption}
    flavors.update(find_flavor(cloud.flavors, name) for name in requested if name)
    for name, why in sorted({(each.name, why) for each in flavors if (why := unresolvable(each))}):
        yield f"The flavor {name} {why}. Those devices are left out."

    period = period_of(jobs)
    if period < (interval := max((audit.interval for audit in audits), default=0)):
        yield (
            f"The workload lasts {period:g} seconds, less than the interval of {interval}. "
            "Plain numbers are seconds; write days as 1.5d, and hours as 1.5h."
        )

    excluded = {name for audit in audits for name in audit.excluded_projects}
    for name in sorted(excluded - {job.project for job in jobs}):
        yield f"No server has the excluded project {name}. Name it as the column project does."

    projects = {bare_id(job.project) for job in jobs if job.project}
    if count := sum(projects.isdisjoint(owners) for owners in cloud.owners.values()):
        yield (
            f"The workload has no server of the owners of {counted(count, 'host')}, so only spot "
            "will run there. Give the owners' ids in the column project."
        )
    # Most settings have the same reservations, and each doubt is worth saying once.
    yield from dict.fromkeys(
        doubt for setting in settings for doubt in _of_reservations(cloud, jobs, setting)
    )


def _of_reservations(cloud: Cloud, jobs: Sequence[Job], setting: Setting) -> Iterator[str]:
    if not setting.reservations:
        return
    policy = views.policy_of(setting, cloud, jobs)
    on_demand = {(job.flavor.name, job.project) for job in jobs if not job.flavor.preemptible}
    for each in map(policy.resolved, policy.reservations):
        name, flavor, project = each.reservation.name, each.flavor.name, each.parameters.project
        booting = {bare_id(whose or "") for what, whose in on_demand if what == flavor}
        if not booting:
            yield (
                f"No on-demand server has the flavor {flavor}, so the room of reservation {name} "
                "stays empty. Name it in the column flavor."
            )
        elif project and bare_id(project) not in booting:
            yield (
                f"No on-demand server of {flavor} has the project {project}, so the room of "
                f"reservation {name} stays empty. Name it as the column project does."
            )
        if not each.occurrences(setting.begins):
            start = each.parameters.periods(setting.begins)[0][0]
            when = each.parameters.schedule.local(start)
            yield f"Reservation {name} first starts at {when}, when the workload has ended."
        if each.reservation.acts and not setting.keeps_headroom:
            yield "Without --at-boot or --headroom-filter, any boot can take a reservation's room."
