"""Which instances may be moved."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.flavor_demand import unresolvable
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters

MOVE_WAIT_SECONDS = 300

RUNNING = ("ACTIVE", "PAUSED")
# These keep a server from being preempted, but not from being moved.
_NO_OBSTACLE = (Reason.TOO_YOUNG, Reason.NOTICE_TOO_LONG)


def any_movable(instances: Iterable[Instance]) -> bool:
    return any(flavor.terms.movable for flavor in set(map(attrgetter("flavor"), instances)))


def movers_among(
    candidates: Sequence[Instance],
    dropped: Mapping[Reason, Sequence[Instance]],
    cloud: Cloud,
    parameters: Parameters,
    even_busy: bool = False,
) -> list[Instance]:
    """Return the candidates that may be moved, in order, and then the others.

    With ``even_busy``, add those that only have to finish a task, such as a reboot or a snapshot.
    """
    devices = {each.name for each in cloud.providers if len(each.hosts) == 1}
    in_force = TermsInForce(cloud, parameters)

    def may_move(instance: Instance) -> bool:
        terms = in_force.on(instance.host)
        return (
            (even_busy if instance.task_state else instance.status in RUNNING)
            and not (instance.locked and terms.skip_locked)
            and in_force.is_open(instance.host)
            and not (cloud.mobility_of(instance).immovable or unresolvable(instance.flavor))
            and devices.isdisjoint(provider for provider, _name, _amount in instance.allocation)
        )

    others = (each for reason in _NO_OBSTACLE for each in dropped.get(reason, ()))
    return [each for each in (*candidates, *others) if each.flavor.terms.movable and may_move(each)]


def why_it_waits(instance: Instance, cloud: Cloud) -> Reason | None:
    """Return why a server that may be moved cannot be moved just now, if that is so."""
    moved_at = cloud.mobility_of(instance).moved_at
    if moved_at is not None and cloud.taken_at < moved_at + MOVE_WAIT_SECONDS:
        return Reason.MOVED_LATELY
    return Reason.BUSY if instance.task_state else None
