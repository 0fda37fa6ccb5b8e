"""The cloud on which one of several reservations decides."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from watcher_preemptible.engine.reserving.running_plan import beside_others_for_plan
from watcher_preemptible.engine.reserving.turns import beside_others
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.occurrence import Occurrence, OccurrenceId, overlapping


def as_seen_by(
    own: Occurrence,
    cloud: Cloud,
    awaiting: Sequence[Occurrence],
    everywhere: Cloud,
    victims: Collection[str],
) -> tuple[Cloud, list[OccurrenceId]]:
    """Return the cloud of its cycle, or of its running plan with those ``victims``.

    With it come the occurrences whose room that cloud allows for already.
    """
    if not (sharing := overlapping(own.id, awaiting)):
        return cloud, [own.id]
    counted = [each.id for each in sharing if each.shares_room_with(own, cloud.taken_at)]
    # Race: the two clouds were read one after the other. They must agree on who is leaving.
    going = {each.id for each in everywhere.instances if each.is_going}
    differing = {each.id: each for each in cloud.instances if each.is_going != (each.id in going)}
    instances = [differing.get(each.id, each) for each in everywhere.instances]
    everywhere = replace(everywhere, instances=instances)
    if victims:
        return beside_others_for_plan(cloud, own, sharing, everywhere, victims), counted
    return beside_others(cloud, own, sharing, everywhere), counted
