"""Says what a victim's server group has to do with its going."""

from collections.abc import Sequence
from functools import cache
from operator import attrgetter

from watcher_preemptible.common.text import plain
from watcher_preemptible.engine.candidates import without
from watcher_preemptible.engine.decision import HEADROOM, REQUEST, Victim
from watcher_preemptible.engine.gangs import second_members
from watcher_preemptible.model.cloud import Instance
from watcher_preemptible.policy.parameters import Parameters

_IN_PART = "a limit on preemptions does not allow taking its whole group"
_SECOND = (
    "its group loses a second member, since no other server of its priority would free the room"
)


def with_reasons_of_groups(
    going: list[Instance], own: Sequence[Victim], candidates: list[Instance], parameters: Parameters
) -> list[Victim]:
    """Return a victim for each that is going, given those that go for their ``own`` sake."""
    by_id = {victim.instance.id: victim for victim in own}
    first_of = {victim.instance.goes_with: victim for victim in reversed(own)}

    @cache
    def reason_for(group: str | None) -> str:
        first = first_of[group]
        return f"goes together with {plain(first.instance.name, 60)}, which {first.reason}"

    action_for = cache(parameters.action_for)
    in_part = set(map(attrgetter("goes_with"), without(candidates, going))) - {None}
    # Those that are due come first in ``own``. They go whatever their group is.
    seconds = {each.id for each in second_members(victim.instance for victim in own)}

    def victim_of(instance: Instance) -> Victim:
        if not (victim := by_id.get(instance.id)):
            cause, reason = first_of[instance.goes_with].cause, reason_for(instance.goes_with)
            return Victim(instance, action_for(instance.flavor), cause, reason, goes_along=True)
        if instance.goes_with in in_part:
            return victim._replace(reason=f"{victim.reason}; {_IN_PART}")
        if instance.id in seconds and victim.cause in (HEADROOM, REQUEST):
            return victim._replace(reason=f"{victim.reason}; {_SECOND}")
        return victim

    return list(map(victim_of, going))
