"""Decides which of the instances that we shelved can come back."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from watcher_preemptible.common.text import counted, tally
from watcher_preemptible.engine.returning import Room, Shelved
from watcher_preemptible.engine.targets.admission import Admission
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Summary
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.policy import schema, validation

__all__ = ["Resumption", "ResumptionParameters", "Shelved", "decide_resumption"]

_EATS_HEADROOM = "would use up the headroom that this audit keeps"


@dataclass(frozen=True)
class ResumptionParameters:
    percentages: Mapping[str, Fraction]
    """The shares to keep free, with the margin added."""
    min_shelved_seconds: int
    max_resumptions: int | None
    margin: Fraction = Fraction(0)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "ResumptionParameters":
        values = validation.validated(values, schema.RESUMPTION)
        margin = validation.exact("margin_percentage", values["margin_percentage"])
        return cls(
            {name: share + margin for name, share in validation.percentages(values).items()},
            values["min_shelved_seconds"],
            values.get("max_resumptions"),
            margin,
        )


@dataclass(frozen=True)
class Resumption:
    resumed: list[tuple[Shelved, list[str]]]
    """Each with the hosts that have room for it. It is counted on the first."""
    passed_over: list[tuple[Shelved, str]]
    """Each with the reason."""
    confined: set[str] = field(default_factory=set)
    """The ids of the resumed ones that a pool, or their group's needs, keep from some hosts."""

    def summary(self) -> str:
        count = len(self.resumed)
        text = f"Resume {counted(count, 'server')}." if count else "Nothing to resume."
        # Watcher cuts a message at 255 characters, and a reason that quotes Nova can fill those.
        reasons = Counter(sorted((reason for _shelved, reason in self.passed_over), key=len))
        return f"{text} Passed over: {tally(reasons)}." if reasons else text


def decide_resumption(
    in_scope: Cloud | Summary,
    shelved: Iterable[Shelved],
    parameters: ResumptionParameters,
    whole_cloud: Cloud | Summary,
    admission: Admission,
) -> Resumption:
    """Resume the longest waiting first, each only if it fits and the headroom still holds.

    That is the audit's own headroom, and every pool's, whose hosts may lie outside the scope.
    Reserved room is left alone. The members of a group that goes together come back all or none.
    """
    room = Room(Usage(in_scope), Usage(whole_cloud), admission)
    headroom, result = _OwnHeadroom(room.in_scope, parameters), Resumption([], [])
    waiting = sorted(shelved, key=lambda each: (each.shelved_at, each.id))

    # 1. Count those that are on their way. Where they land is only a guess.
    returning = [each for each in waiting if each.returning]
    for each in returning:
        if hosts := replace(room, admission=Admission()).hosts_for(each):
            room = room.after(each, hosts[0])
        headroom.charge([each])
        result.passed_over.append((each, "already being unshelved"))
    unsettled = {each.server_group for each in returning if each.server_group}

    # 2. Take the others in turn, a group as one.
    for members in _in_turn(each for each in waiting if not each.returning):
        reason = _why_not_yet(members, parameters, in_scope.taken_at, len(result.resumed))
        if any(each.server_group in unsettled for each in members):
            reason = "a member of its server group is still being unshelved"
        if not reason and not headroom.allows([m for m in members if not m.other_hosts]):
            reason = _EATS_HEADROOM
        if reason or not (placed := room.place(members)):
            reason = reason or _why_no_room(members, room)
            result.passed_over.extend((each, reason) for each in members)
            continue
        inside = [each for each in members if placed.hosts[each.id][0] in room.in_scope.hosts]
        if not headroom.allows(inside):
            result.passed_over.extend((each, _EATS_HEADROOM) for each in members)
            continue
        headroom.charge(inside)
        result.confined.update(m.id for m in members if m.group_id or room.closed_to(m))
        # Those from outside go first, since the audit looks after a group only through its own.
        in_order = sorted(members, key=lambda each: not each.other_hosts)
        result.resumed.extend((each, placed.hosts[each.id]) for each in in_order)
        room = placed.room
    return result


def _in_turn(waiting: Iterable[Shelved]) -> list[list[Shelved]]:
    """Return each group, and each server that has none. The rest of one that is back goes first."""
    groups = defaultdict(list)
    for each in waiting:
        groups[each.group_id or each.id].append(each)
    return sorted(groups.values(), key=lambda members: not members[0].left_behind)


def _why_not_yet(
    members: Sequence[Shelved], parameters: ResumptionParameters, now: float, resumed: int
) -> str | None:
    limit = parameters.max_resumptions
    if now - max(each.shelved_at for each in members) < parameters.min_shelved_seconds:
        return "shelved too recently"
    # A group that is larger than the limit has a plan to itself, or it would never come back.
    if limit == 0 or (limit and resumed and resumed + len(members) > limit):
        return "over the limit on resumptions"
    return None


def _why_no_room(members: Sequence[Shelved], room: Room) -> str:
    admission = room.admission
    if room.closed_to(members[0]) or len(members) > 1:
        only_pools = replace(admission, occurrences=())
        if admission.occurrences and replace(room, admission=only_pools).place(members):
            return "would take a reservation's room"
        if admission.pools and replace(room, admission=Admission()).place(members):
            return "would use up a pool's headroom"
    if len(members) > 1:
        return "there is no room for its whole group"
    if members[0].server_group and room.hosts_for(replace(members[0], server_group=None)):
        return "fits on no host that its server group allows"
    return "fits on no host"


class _OwnHeadroom:
    """What the audit's percentages leave to spare in its scope."""

    def __init__(self, usage: Usage, parameters: ResumptionParameters) -> None:
        self._spare: dict[str, Fraction] = {}
        self._margin: dict[str, Fraction] = {}
        for name, share in parameters.percentages.items():
            capacity, free = usage.totals(name)
            if capacity:
                self._spare[name] = free - share * capacity / 100
                self._margin[name] = parameters.margin * capacity / 100

    def allows(self, members: Sequence[Shelved]) -> bool:
        """Return whether it holds with them. To complete a group, the margin may be used up."""
        may_use_margin = any(each.left_behind for each in members)
        return not members or all(
            _asked(members, name) <= spare + (self._margin[name] if may_use_margin else 0)
            for name, spare in self._spare.items()
        )

    def charge(self, members: Sequence[Shelved]) -> None:
        for name in self._spare:
            self._spare[name] -= _asked(members, name)


def _asked(members: Iterable[Shelved], resource_class: str) -> int | Fraction:
    if resource_class == CPU_TIME:
        return sum(each.flavor.cpu_time for each in members)
    return sum(each.demand.resources.get(resource_class, 0) for each in members)
