"""The filter: which instances may be preempted, and why each other one may not."""

import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from watcher_preemptible.model.cloud import SOFT_DELETED, UNCONFIRMED, Cloud, Instance
from watcher_preemptible.model.flavor import SHELVE, TERM_KEYS
from watcher_preemptible.model.host_owners import hosts_of_others
from watcher_preemptible.model.terms import Governance, Initiator, Terms
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters

_MOVING_STATUSES = frozenset({"BUILD", "MIGRATING", "RESIZE", UNCONFIRMED, "REVERT_RESIZE"})
_MOVING_TASKS = (
    "scheduling",
    "networking",
    "block_device_mapping",
    "spawning",
    "unshelving",
    "migrating",
    "resize_",
    "restoring",
)
# An unconfirmed resize is confirmed first, as Nova itself does before a delete.
_SHELVABLE_STATUSES = frozenset(
    {"ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", UNCONFIRMED}
)
#: How long an owner has to confirm or revert a resize. It holds two hosts meanwhile.
CONFIRM_SECONDS = 3600


class Reason(str, enum.Enum):
    """Why an instance is no victim. The names are output keys."""

    ON_DEMAND = "its flavor is not preemptible"
    LEAVING = "already leaving"
    LEAVING_LATE = "leaving, but not within the request's time limit"
    STUCK = "stuck while being deleted or shelved"
    HOST_NOT_COUNTED = "its host is disabled, down or out of scope"
    NO_ALLOCATION = "has no allocation in Placement"
    PROTECTED = "protected"
    INVALID_FLAVOR = "its flavor has an invalid lifecycle property"
    MOVING = "being built, migrated or resized"
    TOO_YOUNG = "younger than its minimum age"
    LOCKED = "locked"
    CANNOT_SHELVE = "Nova cannot shelve it now"
    SOFT_DELETED = "soft-deleted, so Nova cannot shelve it as its policy asks"
    NOTICE_TOO_LONG = "its notice outlasts the request's time limit"
    POOL_WATCHES = "its pool only watches"
    POOL_SUSPENDED = "its pool is suspended"
    POOL_CANCELLED = "its pool is cancelled"
    NO_POOL = "its host is in no pool"
    HOST_EXCLUDED = "a pool excludes its host"
    POOL_UNRESOLVED = "a pool that covers its host has invalid parameters"
    HOST_OF_OTHERS = "its host belongs to projects other than the requester's"
    NOT_FORCED = "not on a drained host, so --force does not override its terms"
    MOVED_LATELY = "live-migrated recently, so its next move has to wait"
    BUSY = "busy with another task, so its move has to wait"
    HELD_FOR_ANOTHER = "kept as a victim for an earlier request"
    OVER_THE_CAP = "over the limit on preemptions"
    NOT_NEEDED = "not needed"

    def about(self, instance: Instance) -> str:
        """Return the reason, with what the instance adds to it."""
        if self is Reason.PROTECTED:
            return f"protected: {instance.protected}"
        if self is Reason.INVALID_FLAVOR:
            key = instance.flavor.terms.invalid[0]
            return (
                f"its flavor has {'an invalid' if key in TERM_KEYS else 'the misspelt key'} {key}"
            )
        return str(self.value)


#: Why nobody goes on a host whose governance does not admit the initiator.
CLOSED_BY = {
    Governance.WATCHES: Reason.POOL_WATCHES,
    Governance.SUSPENDED: Reason.POOL_SUSPENDED,
    Governance.CANCELLED: Reason.POOL_CANCELLED,
    Governance.NO_POOL: Reason.NO_POOL,
    Governance.EXCLUDED: Reason.HOST_EXCLUDED,
    Governance.INVALID: Reason.POOL_UNRESOLVED,
}


class Filtered(NamedTuple):
    candidates: list[Instance]
    dropped: dict[Reason, list[Instance]]


def filter_candidates(
    instances: Iterable[Instance], cloud: Cloud, parameters: Parameters
) -> Filtered:
    """Split instances into candidates and the rest, keeping their order.

    Out of scope, only a server that goes together with its group can be a candidate.
    """
    drained = set(parameters.drain_hosts)
    out_of_scope = {host.name for host in cloud.hosts if not host.in_scope}
    in_force = TermsInForce(cloud, parameters)
    # For each host that counts: its terms, and why it is closed, if it is.
    hosts: dict[str | None, tuple[Terms, Reason | None]] = {
        host.name: (
            in_force.on(host.name),
            None
            if in_force.is_open(host.name)
            else CLOSED_BY[cloud.policy_on(host.name).governance],
        )
        for host in cloud.hosts
        if host.up and (host.enabled or host.name in drained)
    }
    # Another target may still need a server there, and then the request only does without it.
    for name in closed_to_request(cloud, parameters) if parameters.has_only_request else ():
        if name in hosts:
            hosts[name] = in_force.on(name), Reason.HOST_OF_OTHERS
    candidates = []
    now, expiry = cloud.taken_at, parameters.request_expires_at
    dropped: dict[Reason, list[Instance]] = defaultdict(list)
    on_demand = dropped[Reason.ON_DEMAND]
    for instance in instances:
        if (instance.task_state or instance.leaves_at) and (
            reason := _departure(instance, cloud, parameters)
        ):
            dropped[reason].append(instance)
        elif not instance.flavor.preemptible:
            on_demand.append(instance)
        elif not (on_host := hosts.get(instance.host)) or (
            out_of_scope and instance.host in out_of_scope and not instance.goes_with
        ):
            dropped[Reason.HOST_NOT_COUNTED].append(instance)
        elif reason := _objection(instance, on_host[0], on_host[1], now, expiry):
            dropped[reason].append(instance)
        else:
            candidates.append(instance)
    if in_force.initiator is Initiator.FORCED_DRAIN:
        dropped[Reason.NOT_FORCED] = _beyond_force(candidates, cloud, parameters)
        candidates = without(candidates, dropped[Reason.NOT_FORCED])
    return Filtered(candidates, {reason: some for reason, some in dropped.items() if some})


def closed_to_request(cloud: Cloud, parameters: Parameters) -> frozenset[str]:
    """Return the hosts that have owners, and that the parameters' request may not use."""
    if not cloud.owners:
        return frozenset()
    in_scope = {host.name for host in cloud.hosts if host.in_scope}
    reach = in_scope.intersection(parameters.request_hosts or in_scope)
    return hosts_of_others(parameters.request_project, cloud.owners, reach)


def _beyond_force(
    candidates: Sequence[Instance], cloud: Cloud, parameters: Parameters
) -> list[Instance]:
    """Return the members of groups, on other hosts, that could go along only against their terms.

    A forced drain waits for no notice, so it takes nobody along who is owed one.
    """
    unforced = replace(parameters, initiator=Initiator.DRAIN)
    terms_on = TermsInForce(cloud, unforced).on
    members = [i for i in candidates if i.goes_with and i.host not in parameters.drain_hosts]
    allowed = filter_candidates(members, cloud, unforced).candidates if members else []
    return without(members, [i for i in allowed if not notice_owed(i, terms_on(i.host))])


def without(instances: list[Instance], unwanted: Sequence[Instance]) -> list[Instance]:
    # By identity, which is quicker than fetching each instance's id from memory.
    gone = set(map(id, unwanted))
    return [each for each in instances if id(each) not in gone] if gone else instances


def in_order_of(instances: Sequence[Instance], some: Iterable[Instance]) -> list[Instance]:
    """Return those of the instances that are among ``some``."""
    wanted = set(map(id, some))
    return [each for each in instances if id(each) in wanted]


def age(instance: Instance, now: float) -> float:
    """Return the seconds since it was created, resized, or resumed after a preemption."""
    return now - instance.born


def notice_owed(instance: Instance, terms: Terms) -> int:
    """A soft-deleted server has no guest to warn."""
    return 0 if instance.status == SOFT_DELETED else terms.notice_for(instance.flavor)


def longest_notice(instances: Iterable[Instance], cloud: Cloud, parameters: Parameters) -> int:
    """Return the notice that a plan with those victims gives them all."""
    in_force = TermsInForce(cloud, parameters)
    return max((notice_owed(each, in_force.on(each.host)) for each in instances), default=0)


def _departure(instance: Instance, cloud: Cloud, parameters: Parameters) -> Reason | None:
    task = instance.task_state or ""
    if task == "deleting" or task.startswith("shelving"):
        # However slow it is: otherwise each retry of a boot would take one more victim.
        timeout = cloud.delete_timeout if task == "deleting" else cloud.shelve_timeout
        return Reason.STUCK if cloud.taken_at - instance.updated > timeout else Reason.LEAVING
    if not instance.leaves_at:
        return None
    expiry = parameters.request_expires_at
    return Reason.LEAVING if expiry is None or instance.leaves_at <= expiry else Reason.LEAVING_LATE


def _is_left_unconfirmed(instance: Instance, now: float) -> bool:
    """An operator's cold migration shows the same status, but is no resize, and stays theirs."""
    return instance.status == UNCONFIRMED and now - (instance.resized or now) >= CONFIRM_SECONDS


def _objection(
    instance: Instance, terms: Terms, closed: Reason | None, now: float, expiry: float | None
) -> Reason | None:
    flavor, task = instance.flavor, instance.task_state
    if not instance.allocation:
        return Reason.NO_ALLOCATION
    if instance.protected is not None:
        return Reason.PROTECTED
    if flavor.terms.invalid:
        return Reason.INVALID_FLAVOR
    if task and task.startswith(_MOVING_TASKS):
        return Reason.MOVING
    if instance.status in _MOVING_STATUSES and not _is_left_unconfirmed(instance, now):
        return Reason.MOVING
    if closed and closed is not Reason.POOL_WATCHES:
        return closed
    if instance.status == SOFT_DELETED:
        if terms.action_for(flavor) == SHELVE:
            return Reason.SOFT_DELETED
    elif age(instance, now) < terms.min_age_for(flavor):
        return Reason.TOO_YOUNG
    if instance.locked and terms.skip_locked:
        return Reason.LOCKED
    busy = task or instance.status not in _SHELVABLE_STATUSES
    if busy and terms.action_for(flavor) == SHELVE:
        return Reason.CANNOT_SHELVE
    if expiry is not None and now + notice_owed(instance, terms) >= expiry:
        return Reason.NOTICE_TOO_LONG
    # Last, so that a watching pool is blamed only for servers that could go otherwise.
    return closed
