"""Chooses among candidates for all targets together, within the cap on victims."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from watcher_preemptible.engine import explanation
from watcher_preemptible.engine.candidates import age
from watcher_preemptible.engine.cloud import Cloud, Instance
from watcher_preemptible.engine.decision import (
    DRAIN,
    HEADROOM,
    LIFETIME,
    REQUEST,
    RequestOutcome,
    Victim,
)
from watcher_preemptible.engine.demand import Request
from watcher_preemptible.engine.headroom import Headroom
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.room import Room
from watcher_preemptible.engine.selection import select
from watcher_preemptible.engine.stock import Stock
from watcher_preemptible.engine.targets import Targets


@dataclass
class Choice:
    """The choice among the candidates: those that are due, then those that the targets need."""

    cloud: Cloud
    parameters: Parameters
    stock: Stock
    request: Request | None
    candidates: list[Instance]
    proven: bool = True
    over_the_cap: list[Instance] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._due = self._find_due()
        self._start_over()

    def _start_over(self) -> None:
        self.headroom = Headroom(self.stock, self.parameters.percentages)
        self.room = Room(self.stock, self.request) if self.request else None
        self._tracked = Targets(self.headroom, self.room)

    def choose(self, cap: int | None) -> list[Victim]:
        due = [each for each in self.candidates if each.id in self._due] if self._due else []
        self._take(due)
        wanted = due + self._select(without(self.candidates, due), self.headroom, self.room)
        chosen = wanted if cap is None or len(wanted) <= cap else self._choose_capped(due, cap)
        if due or chosen is not wanted:
            chosen = without(self.candidates, without(self.candidates, chosen))
            self._start_over()
            self._take(chosen)
        # Serving the request first can meet every target with fewer victims.
        if chosen is not wanted and (without(due, chosen) or not self._tracked.met):
            self.over_the_cap = without(wanted, chosen)[: len(wanted) - len(chosen)]
        return self._explained(chosen)

    def request_outcome(self, before: dict[str, int]) -> RequestOutcome | None:
        if not (self.room and self.request):
            return None
        after = self.room.by_host()
        gaining = tuple(name for name, fits in after.items() if fits > before.get(name, 0))
        count, unit = self.request.count, self.room.unit
        fits_before, fits_after = (
            min(count, sum(fits.values()) * unit) for fits in (before, after)
        )
        return RequestOutcome(
            count, fits_before, fits_after, gaining if fits_after == count else ()
        )

    def _choose_capped(self, due: list[Instance], cap: int) -> list[Instance]:
        """Serve the request whole or not at all, then the rest as far as the cap allows."""
        self._start_over()
        for_request = self._select(self.candidates, None, self.room)
        if len(for_request) > cap:
            for_request = []
        chosen = for_request + without(due, for_request)
        self._start_over()
        self._take(chosen)
        chosen += self._select(without(self.candidates, chosen), self.headroom, None)
        return chosen[:cap]

    def _take(self, instances: Iterable[Instance]) -> None:
        self._tracked.take(self.stock.counted_parts(instances))

    def _select(
        self, candidates: Sequence[Instance], headroom: Headroom | None, room: Room | None
    ) -> list[Instance]:
        if self.parameters.drain_hosts:
            candidates = [each for each in candidates if each.host in self.stock.hosts]
        selection = select(candidates, Targets(headroom, room), self.parameters.victim_selection)
        self.proven &= selection.proven
        return selection.victims

    def _find_due(self) -> dict[str, tuple[str, str]]:
        """Return the cause and reason for each candidate that goes without any pressure."""
        due = {}
        drained, default_age = set(self.parameters.drain_hosts), self.parameters.max_instance_age
        for instance in self.candidates if drained or default_age else ():
            max_age = default_age and (instance.flavor.terms.max_age or default_age)
            if max_age and age(instance, self.cloud.taken_at) > max_age:
                due[instance.id] = (LIFETIME, f"is past its maximum age of {max_age} s")
            elif instance.host in drained:
                due[instance.id] = (DRAIN, f"is on {instance.host}, which is being drained")
        return due

    def _explained(self, chosen: list[Instance]) -> list[Victim]:
        headroom, room, due = self.headroom, self._tracked.room, self._due
        for_request = REQUEST, f"makes room for {self.parameters.request_flavor or 'the request'}"
        has_room = room and room.met
        action_for = cache(self.parameters.action_for)
        for_headroom: dict[object, tuple[str, str]] = {}
        why: tuple[str, str] | None
        victims = []
        for instance in chosen:
            if due and instance.id in due:
                why = due[instance.id]
            elif room and has_room and room.needs(instance):
                why = for_request
            elif not (why := for_headroom.get(kind := headroom.kind(instance))):
                held = dict(zip(headroom.classes, headroom.vector(instance), strict=True))
                reason = explanation.headroom_reason(held, self.parameters.percentages)
                why = for_headroom[kind] = HEADROOM, reason
            victims.append(Victim(instance, action_for(instance.flavor), *why))
        return victims


def without(instances: list[Instance], unwanted: Sequence[Instance]) -> list[Instance]:
    if not unwanted:
        return instances
    ids = {instance.id for instance in unwanted}
    return [instance for instance in instances if instance.id not in ids]


def left_over(candidates: list[Instance], chosen: Iterable[Instance]) -> list[Instance]:
    """Do what :func:`without` does several times faster, for a choice that keeps the order."""
    rest, upcoming = [], iter(chosen)
    next_chosen = next(upcoming, None)
    for instance in candidates:
        if instance is next_chosen:
            next_chosen = next(upcoming, None)
        else:
            rest.append(instance)
    return rest
