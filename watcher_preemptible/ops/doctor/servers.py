"""Servers that look like spot servers, and cannot be preempted."""

from collections import defaultdict
from collections.abc import Iterator

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.engine.candidates import Reason, filter_candidates
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.ops.doctor.installation import Fault, Installation, listing
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.obstacles import Obstacle, frozen_among

_LONG_SECONDS = 3600
_FIXES = {
    Reason.MOVING: "Confirm or revert the resize, and set Nova's resize_confirm_window.",
    Reason.CANNOT_SHELVE: "End the rescue or repair the server, and set Nova's rescue_timeout.",
    Reason.STUCK: "Repair the host, then reset the server's state and delete it again.",
    Reason.INVALID_FLAVOR: "Correct the flavor, then resize or delete these servers.",
}
_REMOVALS = {
    Obstacle.NAME: (
        "Rename them: at most 247 characters, and no emoji or other character beyond U+FFFF."
    ),
    **dict.fromkeys(
        (Obstacle.VTPM, Obstacle.SHARE, Obstacle.ACCELERATOR),
        "Have their owners resize them to a flavor with lifecycle:preempt_policy=delete.",
    ),
}


def booted_before_spot(installation: Installation) -> Iterator[Fault]:
    cloud = installation.cloud()
    on_demand = defaultdict(list)
    for instance in cloud.instances:
        current = cloud.flavors.get(instance.flavor.name)
        if current and current.preemptible and not instance.flavor.preemptible:
            on_demand[current.name].append(instance.id)
    for name, ids in sorted(on_demand.items()):
        yield Fault(
            f"flavor {name} became a spot flavor after {listing('server', ids)} booted with it",
            "They are never preempted. Their owners can resize them to another spot flavor.",
        )


def protected_for_long(installation: Installation) -> Iterator[Fault]:
    cloud = installation.cloud()
    # As for a forced drain, so that no server hides behind its youth.
    terms = Parameters(initiator=Initiator.FORCED_DRAIN)
    spot = [instance for instance in cloud.instances if instance.flavor.preemptible]
    dropped = filter_candidates(spot, cloud, terms).dropped
    for reason, fix in _FIXES.items():
        ids = [
            instance.id
            for instance in dropped.get(reason, ())
            if reason in (Reason.STUCK, Reason.INVALID_FLAVOR)  # Waiting cures neither.
            or _protected_since(installation.clients, instance) < cloud.taken_at - _LONG_SECONDS
        ]
        if ids:
            yield Fault(f"{listing('spot server', ids)} cannot be preempted: {reason.value}", fix)


def unshelvable(installation: Installation) -> Iterator[Fault]:
    instances = installation.cloud().instances
    for obstacle, fix in _REMOVALS.items():
        if ids := [instance.id for instance in instances if instance.protected == obstacle]:
            yield Fault(f"{listing('spot server', ids)} cannot be shelved: {obstacle.value}", fix)
    reader, shelving = installation.reader, installation.clients.nova.servers(task_state="shelving")
    if frozen := frozen_among(reader.clients, shelving, reader.activity()):
        yield Fault(
            f"Nova never passed the shelve of {listing('server', [*frozen])} to the host",
            "Repair Glance, then run: openstack server set --state active ID",
        )


def _protected_since(clients: Clients, instance: Instance) -> float:
    """A tenant can move ``updated``, and lock a server in any state, so neither tells."""
    actions = clients.nova.listing(f"/servers/{instance.id}/os-instance-actions", "instanceActions")
    starts = (a["start_time"] for a in actions if a["action"] not in ("lock", "unlock"))
    return max(map(to_seconds, starts), default=instance.created)
