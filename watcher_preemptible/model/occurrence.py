"""One occurrence of a reservation: the room that is promised from one start until its end."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from watcher_preemptible.common.text import bare_id
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import Terms


class OccurrenceId(NamedTuple):
    reservation_id: str
    name: str
    start: float


class CreatedServer(NamedTuple):
    """An on-demand server that may count towards a reservation."""

    flavor_name: str
    project_id: str
    created: float


@dataclass(frozen=True)
class Occurrence:
    id: OccurrenceId
    end: float
    flavor: Flavor
    project_id: str | None
    request: Request
    """For the servers that have yet to come, on the hosts that they may use."""
    clearing_from: float
    """The earliest time at which a victim may have to be warned."""
    terms: Terms
    """The most protective of its hosts' pools."""

    @property
    def start(self) -> float:
        return self.id.start

    def for_count(self, count: int) -> "Occurrence":
        """Return it for that many servers."""
        return replace(self, request=replace(self.request, count=count))

    def overlaps(self, other: "Occurrence") -> bool:
        """Return whether both last at some moment."""
        return self.start < other.end and other.start < self.end

    def keeps_out(self, flavor: Flavor, project_id: str | None, now: float) -> bool:
        """Return whether a server of that flavor and project is kept from its room now."""
        if flavor.preemptible:  # Any that comes later would be too young to go in time.
            return now >= self.clearing_from - self.terms.min_age_for(flavor)
        return now >= self.clearing_from and not self._is_for(project_id)

    def shares_room_with(self, own: "Occurrence", now: float) -> bool:
        """Return whether it has a claim on what is free, in the eyes of one that it overlaps."""
        return self.start <= own.start or self.clearing_from <= now

    def is_taken_up_by(self, server: CreatedServer) -> bool:
        is_during = self.start <= server.created < self.end
        return (
            is_during and server.flavor_name == self.flavor.name and self._is_for(server.project_id)
        )

    def _is_for(self, project_id: str | None) -> bool:
        return self.project_id is None or bare_id(self.project_id) == bare_id(project_id)


def still_to_come(
    occurrences: Sequence[Occurrence], servers: Iterable[CreatedServer]
) -> list[Occurrence]:
    """Return the occurrences without the servers that have come. Each server counts once."""
    # One for any project is last to get a server, since another project's would do for it too.
    in_turn = sorted(occurrences, key=lambda each: each.project_id is None)
    left = Counter({each.id: each.request.count for each in occurrences})
    for server in sorted(servers, key=lambda each: each.created):
        if taker := next((o for o in in_turn if left[o.id] and o.is_taken_up_by(server)), None):
            left[taker.id] -= 1
    return [each.for_count(left[each.id]) for each in occurrences if left[each.id]]


def overlapping(own: OccurrenceId, occurrences: Sequence[Occurrence]) -> list[Occurrence]:
    """Return one of them and its rivals, if it has any, in order.

    Rivals share time and hosts. A rival's rivals count too, since they leave it less choice.
    """
    found = [each for each in occurrences if each.id == own]
    for known in found:  # It grows meanwhile.
        hosts = frozenset(known.request.hosts or ())
        in_time = (each for each in occurrences if each.overlaps(known) and each not in found)
        found += [each for each in in_time if not hosts.isdisjoint(each.request.hosts or ())]
    return [each for each in occurrences if each in found] if len(found) > 1 else []


def simultaneous(occurrences: Sequence[Occurrence]) -> Iterator[list[Occurrence]]:
    """Yield each largest set of them that last at one moment. They must be in order of start.

    The rooms of such a set add up. Those that follow each other can have the same room.
    """
    lasting: list[Occurrence] = []
    for occurrence in occurrences:
        if any(each.end <= occurrence.start for each in lasting):
            yield lasting
        lasting = [*(each for each in lasting if each.end > occurrence.start), occurrence]
    if lasting:
        yield lasting
