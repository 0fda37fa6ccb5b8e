"""Whether the schedulers' options agree with each other, with the pools and with the flavors."""

import time
from collections.abc import Iterator
from operator import attrgetter

from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.terms import Governance
from watcher_preemptible.ops.doctor.installation import Fault, Installation, NotApplicable, listing
from watcher_preemptible.ops.doctor.packing import spread_pools
from watcher_preemptible.records.schedulers import SchedulerRecord

_SHELVES_SECONDS = 24 * 3600


def at_odds(installation: Installation) -> Iterator[Fault]:
    if not installation.schedulers:
        raise NotApplicable("no nova-scheduler-preemptible has published its options lately")
    for each in installation.schedulers:
        if each.removed_options:
            yield Fault(
                f"nova.conf on {each.host} still has {', '.join(each.removed_options)} in "
                "[preemptible], so its boots preempt nobody",
                "Set these on a pool in the audit file, remove them from nova.conf, and restart "
                "the scheduler.",
            )
    yield from _not_alike(installation, latest := installation.schedulers[0])
    if latest.enabled:
        yield from _notices_too_long(installation, latest)
        yield from _shelves_too_slow(installation, latest.time_limit)
    yield from spread_pools(installation.policy, installation.schedulers)


def _not_alike(installation: Installation, latest: SchedulerRecord) -> Iterator[Fault]:
    ours = installation.schedulers
    services = [each for each in installation.nova_services if each["binary"] == "nova-scheduler"]
    up = {each["host"] for each in services if each.get("state") == "up"}
    if stock := up.difference(each.host for each in ours):
        yield Fault(
            "a stock nova-scheduler runs beside nova-scheduler-preemptible, on "
            f"{listing('host', list(stock))}",
            "Run this release's nova-scheduler-preemptible there. If it runs already, read its "
            "log.",
        )
    waiting = attrgetter("enabled", "time_limit", "rpc_timeout")
    if others := [each.host for each in ours if waiting(each) != waiting(latest)]:
        yield Fault(
            f"[preemptible] of nova.conf differs between {latest.host} and {', '.join(others)}",
            "Make them equal, or a boot's wait depends on which scheduler gets it.",
        )


def _notices_too_long(installation: Installation, scheduler: SchedulerRecord) -> Iterator[Fault]:
    policy = installation.policy
    spot = (flavor for flavor in policy.flavors.values() if flavor.preemptible)
    notices = {f"flavor {flavor.name}": flavor.terms.notice or 0 for flavor in spot}
    for host, *_others in policy.groups():
        pool = policy.source_of(host, "notice_seconds")
        if pool and policy.on(host).governance is Governance.ACTS:
            notices[f"pool {pool.name}"] = pool.terms.notice_seconds
    for whose, notice in sorted(notices.items()):
        if why := scheduler.why_too_long(notice):
            yield Fault(f"{whose} has a notice of {notice} s, so no boot preempts its servers", why)


def _shelves_too_slow(installation: Installation, time_limit: int) -> Iterator[Fault]:
    slowest: dict[str, float] = {}
    for record in installation.records.actions_since(time.time() - _SHELVES_SECONDS):
        inputs = record.inputs
        is_ours = record.action == SHELVE and not inputs.by_owner
        if is_ours and inputs.done_at and not record.unfinished:
            took = record.updated - inputs.done_at
            slowest[str(inputs.flavor)] = max(took, slowest.get(str(inputs.flavor), 0))
    for flavor, took in sorted(slowest.items()):
        if took >= time_limit:
            yield Fault(
                f"shelving a server of flavor {flavor} took {took:.0f} s in the last day, and "
                f"after the notice a boot waits only for its time_limit of {time_limit} s",
                "Raise [preemptible] time_limit in nova.conf, or such a boot fails although its "
                "victim is shelved.",
            )
