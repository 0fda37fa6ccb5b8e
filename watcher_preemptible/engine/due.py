"""The candidates that go without any pressure: for their age, or from a drained host."""

from collections.abc import Iterable

from watcher_preemptible.engine.candidates import age
from watcher_preemptible.engine.decision import DRAIN, LIFETIME
from watcher_preemptible.model.cloud import SOFT_DELETED, Instance
from watcher_preemptible.policy.parameters import Parameters


def due_among(
    candidates: Iterable[Instance], now: float, parameters: Parameters
) -> dict[str, tuple[str, str]]:
    """Return the cause and reason for each of them, by id."""
    due = {}
    drained, default_age = set(parameters.drain_hosts), parameters.max_instance_age
    for instance in candidates if drained or default_age else ():
        if default_age and (max_age := outlived(instance, now, default_age)):
            due[instance.id] = (LIFETIME, f"is past its maximum age of {max_age} s")
        elif instance.host in drained:
            due[instance.id] = (DRAIN, f"is on {instance.host}, which is being drained")
    return due


def outlived(instance: Instance, now: float, default_age: int) -> int | None:
    """Return its maximum age, if it is older. Nova ends a soft-deleted one by itself."""
    max_age = instance.flavor.terms.seconds("max_age", default_age)
    return max_age if age(instance, now) > max_age and instance.status != SOFT_DELETED else None
