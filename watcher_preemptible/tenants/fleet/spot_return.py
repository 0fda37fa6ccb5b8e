"""Which on-demand servers to replace with spot ones, and when.

The spot server comes first, and a tag of its own names the server that it replaces. So a return
outlasts the process that began it. While both are alive the spot one is on trial, beyond the count.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from watcher_preemptible.tenants.fleet.blueprint import Blueprint
from watcher_preemptible.tenants.fleet.member import ALIVE, Member, State
from watcher_preemptible.tenants.fleet.placement import Search, better_on_spot

# The fleet pays for both servers of a trial, and they take its quota.
_MAX_TRIALS = 10


@dataclass(frozen=True)
class Trial:
    new: Member
    old: Member


def trials(servers: Mapping[str, Member]) -> list[Trial]:
    alive = {key: server for key, server in servers.items() if server.state in ALIVE}
    return [
        Trial(new, alive[new.replaces])
        for new in alive.values()
        if new.spot and new.replaces in alive
    ]


def counted(servers: Mapping[str, Member]) -> list[Member]:
    """Return the servers that make up the fleet's count."""
    on_trial = {trial.new.id for trial in trials(servers)}
    return [each for each in servers.values() if each.state in ALIVE and each.id not in on_trial]


def is_replaceable(server: Member) -> bool:
    """One that its owner has stopped, suspended or locked is left alone."""
    return server.state is State.RUNNING and not server.spot and not server.locked


def next_return(blueprint: Blueprint, servers: Mapping[str, Member], now: float) -> Search | None:
    """Return the search for a spot server in place of the oldest that is due, if any is."""
    taken = {trial.old.id for trial in trials(servers)}
    if len(taken) >= _MAX_TRIALS:
        return None
    for old in sorted(filter(is_replaceable, servers.values()), key=lambda each: each.created):
        due = old.id not in taken and now - old.created >= blueprint.fleet.return_seconds
        if due and (better := better_on_spot(blueprint, old.provider)):
            return Search(refused=frozenset(blueprint.offers) - better, replaces=old.id)
    return None
