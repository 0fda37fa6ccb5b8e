"""What server groups make of candidates: gangs that go as one, and members that are kept apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter

from watcher_preemptible.model.cloud import Instance

Gang = list[Instance]
"""The candidates of a group that goes together, in their order. Any other is a gang of one."""

_kept_apart_in = attrgetter("kept_apart_in")


def any_grouped(instances: Iterable[Instance]) -> bool:
    return any(map(attrgetter("group_id"), instances))


def any_together(instances: Iterable[Instance]) -> bool:
    return any(map(attrgetter("goes_with"), instances))


def gangs_of(candidates: Sequence[Instance]) -> list[Gang]:
    """Return the gangs in order. Each has the place of its first member of its highest level."""
    by_group: dict[str, Gang] = {}
    places: list[Gang] = []
    first_place: dict[str, int] = {}
    for instance in candidates:
        if not (group := instance.goes_with):
            places.append([instance])
        elif (gang := by_group.get(group)) and not _is_above(instance, gang[-1]):
            gang.append(instance)
        else:
            if gang:
                places[first_place[group]] = []
            by_group[group], first_place[group] = [*(gang or ()), instance], len(places)
            places.append(by_group[group])
    return list(filter(None, places))


def _is_above(instance: Instance, other: Instance) -> bool:
    is_alike = instance.flavor is other.flavor and instance.on_own_host == other.on_own_host
    return not is_alike and instance.level > other.level


def level_of(gang: Gang) -> int:
    """Return its highest level, which is that of its last member."""
    return gang[-1].level


def members_of(gangs: Iterable[Gang]) -> list[Instance]:
    return list(chain.from_iterable(gangs))


def with_their_gangs(some: Sequence[Instance], candidates: Sequence[Instance]) -> list[Instance]:
    """Return those, and then the other candidates that go together with them."""
    groups, ids = {each.goes_with for each in some} - {None}, {each.id for each in some}
    others = (each for each in (candidates if groups else ()) if each.goes_with in groups)
    return [*some, *(each for each in others if each.id not in ids)]


def second_members(victims: Iterable[Instance], hit: Iterable[str] = ()) -> list[Instance]:
    """Return the victims after the first of each group that is kept apart.

    The groups that are ``hit`` have had their first.
    """
    seen, found = set(hit), []
    for instance in victims:
        if group := instance.kept_apart_in:
            if group in seen:
                found.append(instance)
            seen.add(group)
    return found


def count_second_members(victims: Iterable[Instance], hit: Iterable[str] = ()) -> int:
    """Count them so that a third member counts twice, and so on: no group should be wiped out."""
    taken = Counter(map(_kept_apart_in, victims))
    taken.update(hit)
    return sum(n * (n - 1) // 2 for group, n in taken.items() if group)


def groups_hit_by(victims: Iterable[Instance]) -> frozenset[str]:
    """Return the groups that are kept apart, and have a member among those."""
    return frozenset(filter(None, map(_kept_apart_in, victims)))
