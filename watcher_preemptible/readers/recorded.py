"""Adds to a fresh read what only our own records know."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.flavor import MAX_NOTICE_SECONDS
from watcher_preemptible.model.terms import HostPolicy
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.placement import Allocations, Summaries
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.model import RESUME_TYPE, ActionRecord, Records


def with_history(
    instances: Sequence[Instance],
    activity: Activity,
    claims: Sequence[ActionRecord] = (),
) -> list[Instance]:
    """Return the instances with what the records say of them."""
    resumed = activity.resumed()
    due = {
        claim.server_id: claim.notice_ends_at or activity.now + (claim.inputs.notice_seconds or 0)
        for claim in claims
        if claim.action
    }
    return [
        replace(each, resumed=resumed.get(each.id), leaves_at=due.get(each.id))
        if each.id in resumed or each.id in due
        else each
        for each in instances
    ]


def reaching_back(
    activity: Activity,
    records: Records,
    parameters: Parameters,
    instances: Sequence[Instance],
    pooled: Iterable[HostPolicy],
) -> Activity:
    """Add the older records that ages are counted from: a return from a shelve renews them."""
    terms = [flavor.terms for flavor in {i.flavor for i in instances} if flavor.preemptible]
    ages = [age or 0 for each in terms for age in (each.min_age, each.max_age)]
    ages += [each.terms.min_instance_age for each in pooled]
    ages += [parameters.min_instance_age, parameters.max_instance_age or 0]
    if (longest := max(ages, default=0)) <= MAX_NOTICE_SECONDS:
        return activity
    older = [
        record
        for record in records.actions_since(activity.now - longest)
        if record.type == RESUME_TYPE or record.inputs.by_owner
    ]
    return replace(activity, records=activity.records + older)


def less_vanished(
    summaries: Summaries,
    held: Allocations,
    claims: Sequence[ActionRecord],
    servers: Sequence[Server],
) -> Summaries:
    """Count as free what a victim still holds although Nova no longer lists it on a host."""
    listed = {server.id for server in servers if server.host}
    for server_id in {
        claim.server_id for claim in claims if claim.action and claim.done_at
    } - listed:
        for name, resources in held.get(server_id, {}).items():
            used = {
                key: i.used - resources.get(key, 0)
                for key, i in summaries[name].inventories.items()
            }
            summaries = {**summaries, name: summaries[name].with_use(used)}
    return summaries
