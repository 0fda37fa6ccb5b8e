"""The filter: which instances may be preempted, and why each other one may not."""

import enum
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from watcher_preemptible.engine.cloud import Cloud, Instance
from watcher_preemptible.engine.flavor import SHELVE
from watcher_preemptible.engine.parameters import Parameters

_MOVING_STATUSES = frozenset({"BUILD", "MIGRATING", "RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE"})
_MOVING_TASKS = (
    "scheduling",
    "networking",
    "block_device_mapping",
    "spawning",
    "unshelving",
    "migrating",
    "resize_",
)
_SHELVABLE_STATUSES = frozenset({"ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED"})


class Reason(str, enum.Enum):
    """Why an instance is no victim. The names are output keys."""

    ON_DEMAND = "its flavor is not preemptible"
    LEAVING = "already leaving"
    LEAVING_LATE = "leaving, but not within the request's time limit"
    STUCK = "stuck while being deleted or shelved"
    HOST_NOT_COUNTED = "its host is disabled, down or out of scope"
    NO_ALLOCATION = "holds no allocation"
    PROTECTED = "protected"
    INVALID_FLAVOR = "its flavor has an invalid lifecycle property"
    MOVING = "being built, migrated or resized"
    TOO_YOUNG = "younger than its minimum age"
    LOCKED = "locked"
    CANNOT_SHELVE = "Nova cannot shelve it now"
    NOTICE_TOO_LONG = "its notice outlasts the request's time limit"
    HELD_FOR_ANOTHER = "needed for an earlier request"
    OVER_THE_CAP = "over the limit on preemptions"
    NOT_NEEDED = "not needed"

    def about(self, instance: Instance) -> str:
        """Return the reason, with what the instance adds to it."""
        if self is Reason.PROTECTED:
            return f"protected: {instance.protected}"
        if self is Reason.INVALID_FLAVOR:
            return f"its flavor has an invalid {instance.flavor.terms.invalid[0]}"
        return self.value


@dataclass(frozen=True)
class Screening:
    candidates: list[Instance]
    dropped: dict[Reason, list[Instance]]


def screen(instances: Iterable[Instance], cloud: Cloud, parameters: Parameters) -> Screening:
    """Split instances into candidates and the rest, keeping their order."""
    drained = set(parameters.drain_hosts)
    hosts = {h.name for h in cloud.hosts if h.up and (h.enabled or h.name in drained)}
    candidates = []
    dropped: dict[Reason, list[Instance]] = defaultdict(list)
    on_demand = dropped[Reason.ON_DEMAND]
    for instance in instances:
        if (instance.task_state or instance.leaves_at) and (
            reason := _departure(instance, cloud, parameters)
        ):
            dropped[reason].append(instance)
        elif not instance.flavor.preemptible:
            on_demand.append(instance)
        elif instance.host not in hosts:
            dropped[Reason.HOST_NOT_COUNTED].append(instance)
        elif reason := _objection(instance, cloud.taken_at, parameters):
            dropped[reason].append(instance)
        else:
            candidates.append(instance)
    return Screening(candidates, {reason: some for reason, some in dropped.items() if some})


def age(instance: Instance, now: float) -> float:
    """Return the seconds since it was created, or since we resumed it."""
    return now - (instance.resumed or instance.created)


def _departure(instance: Instance, cloud: Cloud, parameters: Parameters) -> Reason | None:
    task = instance.task_state or ""
    expiry = parameters.request_expires_at
    if task == "deleting" or task.startswith("shelving"):
        elapsed = cloud.taken_at - instance.updated
        if elapsed > (cloud.delete_timeout if task == "deleting" else cloud.shelve_timeout):
            return Reason.STUCK
        # Nova gives no estimate, so expect a task to need as long again as it has taken.
        due = cloud.taken_at + elapsed
    elif instance.leaves_at:
        due = instance.leaves_at
    else:
        return None
    return Reason.LEAVING if expiry is None or due <= expiry else Reason.LEAVING_LATE


def _objection(instance: Instance, now: float, parameters: Parameters) -> Reason | None:
    flavor, task = instance.flavor, instance.task_state
    if not instance.allocation:
        return Reason.NO_ALLOCATION
    if instance.protected is not None:
        return Reason.PROTECTED
    if flavor.terms.invalid:
        return Reason.INVALID_FLAVOR
    if instance.status in _MOVING_STATUSES or (task and task.startswith(_MOVING_TASKS)):
        return Reason.MOVING
    if age(instance, now) < parameters.min_age_for(flavor):
        return Reason.TOO_YOUNG
    if instance.locked and parameters.skip_locked:
        return Reason.LOCKED
    busy = task or instance.status not in _SHELVABLE_STATUSES
    if busy and parameters.action_for(flavor) == SHELVE:
        return Reason.CANNOT_SHELVE
    expiry = parameters.request_expires_at
    if expiry is not None and now + parameters.notice_for(flavor) >= expiry:
        return Reason.NOTICE_TOO_LONG
    return None
