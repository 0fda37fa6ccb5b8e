"""One pass over a fleet: see what has happened, clear away, fill the gaps, return to spot."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from watcher_preemptible.model.refusal import OVER_QUOTA
from watcher_preemptible.tenants.fleet.backoff import FULL, OVER_SPOT_QUOTA
from watcher_preemptible.tenants.fleet.blueprint import Blueprint, Offer
from watcher_preemptible.tenants.fleet.journal import Event, Memory, Sighting
from watcher_preemptible.tenants.fleet.member import Member, State
from watcher_preemptible.tenants.fleet.nova import FleetServers, Refused
from watcher_preemptible.tenants.fleet.placement import Search, next_offer, surplus
from watcher_preemptible.tenants.fleet.spot_return import (
    Trial,
    counted,
    is_replaceable,
    next_return,
    trials,
)
from watcher_preemptible.tenants.fleet.stored_names import provider_of

LOST = "lost"
REFUSED = "refused"
CREATED = "created"

# A full provider answers every request with a server in ERROR, so ask for a few at a time.
_MAX_BUILDS = 10


@dataclass(frozen=True)
class _Attempt:
    offer: Offer
    search: Search


class Reconciler:
    """Nova's tags say which servers there are. ``memory`` only tells what is new about them."""

    def __init__(
        self,
        blueprint: Blueprint,
        nova: FleetServers,
        memory: Memory,
        report: Callable[[Event], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.blueprint = blueprint
        self.servers: dict[str, Member] = {}
        self._nova = nova
        self._memory = memory
        self._report = report
        self._clock = clock
        self._attempts: dict[str, _Attempt] = {}
        self._searches: list[Search] = []
        self._refused_returns: frozenset[Offer] = frozenset()
        self._undeletable: set[str] = set()
        self._shelved: set[str] = set()
        self._waiting = False

    def tend(self) -> None:
        seen = self._memory.servers
        expected = [key for key, sighting in seen.items() if not sighting.written_off]
        providers = [provider.name for provider in self.blueprint.fleet.providers]
        self.servers = {
            server.id: replace(server, provider=provider_of(server.provider, providers))
            for server in self._nova.read(expected)
        }
        for server_id in seen.keys() - self.servers.keys():
            self._lose(seen.pop(server_id), "gone")
            self._attempts.pop(server_id, None)
        self._undeletable &= self.servers.keys()
        for server in list(self.servers.values()):
            self._observe(server)
        self._shelved = {key for key, each in self.servers.items() if each.state is State.SHELVED}
        for trial in trials(self.servers):
            self._judge(trial)
        for server in surplus(self.blueprint.fleet, counted(self.servers)):
            self._remove(server, "the fleet has more servers than its count")
        self._fill()
        self._begin_return()

    def count(self, *states: State) -> int:
        return sum(server.state in states for server in self.servers.values())

    def _observe(self, server: Member) -> None:
        fleet, age = self.blueprint.fleet, self._clock() - server.created
        sighting = self._sighting(server)
        backoff = self._memory.backoffs[server.provider]
        if server.state is State.BUILDING and age > fleet.build_timeout:
            server = replace(server, state=State.REFUSED, detail=f"not built after {age:.0f} s")
            self.servers[server.id] = server
        if sighting.building and server.state in (State.RUNNING, State.STOPPED):
            sighting.building = False
            backoff.built(sighting.created)
            self._attempts.pop(server.id, None)
            self._report(Event("running", server.provider, server.name))

        if server.state is State.REFUSED:
            self._refused_late(server, sighting)
            self._delete(server)
        elif server.state is State.STOPPED and fleet.one_job and not server.frozen:
            if self._write_off(sighting, "finished", "powered off"):
                backoff.lived(server.created)
                self._searches.append(Search(spot_first=True))
            self._delete(server)
        elif server.state in (State.LEAVING, State.SHELVED, State.DEAD):
            self._lose(sighting, server.detail)
            # A shelved server has its work on its disk, unless that was one job, now given up.
            if server.state is State.DEAD or (server.state is State.SHELVED and fleet.one_job):
                self._delete(server)
        elif sighting.written_off:
            was_shelved = server.id in self._shelved
            kind, detail = (
                ("returned", "unshelved") if was_shelved else ("spared", "it stays after all")
            )
            self._report(Event(kind, server.provider, server.name, detail))
            sighting.written_off = None
        elif server.state is State.RUNNING and age >= fleet.young_seconds:
            backoff.lived(server.created)

    def _sighting(self, server: Member) -> Sighting:
        building = server.state is State.BUILDING
        first = Sighting(server.name, server.provider, server.created, building)
        first.by_return = bool(server.replaces)
        return self._memory.servers.setdefault(server.id, first)

    def _refused_late(self, server: Member, sighting: Sighting) -> None:
        attempt = self._attempts.pop(server.id, None)  # A restart forgets them.
        detail = f"{attempt.offer}: {server.detail}" if attempt else server.detail
        if not self._write_off(sighting, REFUSED, detail):
            return
        search = attempt and self._go_on(attempt.search, attempt.offer, server.detail)
        if search and search.replaces:
            self._refused_returns = search.refused
        elif search:
            self._searches.append(search)
        elif server.replaces:
            self._put_off_returns()

    def _write_off(self, sighting: Sighting, kind: str, detail: str) -> bool:
        """Report a server's end, and return whether it is news."""
        if sighting.written_off:
            return False
        sighting.written_off = kind
        self._report(Event(kind, sighting.provider, sighting.name, detail))
        return True

    def _lose(self, sighting: Sighting, detail: str) -> None:
        fleet, now = self.blueprint.fleet, self._clock()
        if not self._write_off(sighting, LOST, detail):
            return
        age, backoff = now - sighting.created, self._memory.backoffs[sighting.provider]
        if sighting.by_return:
            self._memory.returns.lost(now, fleet.return_seconds, age)
        if age < fleet.young_seconds and backoff.died_young(now, fleet.backoff_seconds):
            self._report_rest(sighting.provider, "unstable")

    def _remove(self, server: Member, why: str) -> None:
        if self._delete(server):
            self._write_off(self._sighting(server), "removed", why)

    def _delete(self, server: Member) -> bool:
        try:
            self._nova.delete(server)
        except Refused as refusal:  # Locked, most likely.
            if server.id not in self._undeletable:
                self._report(Event("error", server.provider, server.name, str(refusal)))
            self._undeletable.add(server.id)
            return False
        if server.state is not State.REFUSED:
            self.servers[server.id] = replace(server, state=State.LEAVING)
        return True

    def _fill(self) -> None:
        searches, self._searches = self._searches, []
        missing = self.blueprint.fleet.count - len(counted(self.servers))
        wanted = min(missing, _MAX_BUILDS - self.count(State.BUILDING))
        started = [self._start(searches.pop(0) if searches else Search()) for _ in range(wanted)]
        if not all(started) and not self._waiting:
            self._report(Event("waiting", detail="every provider is full or at its max_servers"))
        self._waiting = not all(started)

    def _begin_return(self) -> None:
        """One build at a time, and only in a fleet that is whole: a gap needs the room more."""
        fleet, now = self.blueprint.fleet, self._clock()
        refused, self._refused_returns = self._refused_returns, frozenset()
        whole = len(counted(self.servers)) == fleet.count and not self.count(State.BUILDING)
        if not (fleet.return_to_spot and whole) or now < self._memory.returns.until:
            return
        search = next_return(self.blueprint, self.servers, now)
        if search and not self._start(replace(search, refused=search.refused | refused)):
            self._put_off_returns()

    def _judge(self, trial: Trial) -> None:
        fleet, new = self.blueprint.fleet, trial.new
        if not (fleet.return_to_spot and is_replaceable(trial.old)) or new.state is State.STOPPED:
            self._remove(new, f"{trial.old.name} stays after all")
            self._put_off_returns()
        elif new.state is State.RUNNING and self._clock() - new.launched >= fleet.young_seconds:
            self._remove(trial.old, f"replaced on spot by {new.name}")

    def _put_off_returns(self) -> None:
        self._memory.returns.refused(self._clock(), self.blueprint.fleet.return_seconds)

    def _start(self, search: Search) -> bool:
        """Ask for one server, through as many offers as Nova refuses at once."""
        while offer := next_offer(self.blueprint, search, self.servers.values(), self._resting()):
            try:
                server = self._nova.create(self.blueprint.request, offer, search.replaces)
            except Refused as refusal:
                self._report(Event(REFUSED, offer.provider, detail=f"{offer}: {refusal}"))
                search = self._go_on(search, offer, str(refusal))
                continue
            self.servers[server.id] = server
            self._sighting(server)
            self._attempts[server.id] = _Attempt(offer, search)
            self._report(Event(CREATED, offer.provider, server.name, str(offer)))
            return True
        return False

    def _go_on(self, search: Search, offer: Offer, refusal: str) -> Search:
        """Return the search after a refusal, and rest each provider that has now refused all."""
        offers, fleet = self.blueprint.offers, self.blueprint.fleet
        rest = search.after(offer, refusal, offers)
        if search.replaces:  # It tries only some offers, and must not keep a gap from the rest.
            return rest
        why = OVER_SPOT_QUOTA if OVER_QUOTA in refusal else FULL
        before, after = ({o.provider for o in each.left(offers)} for each in (search, rest))
        for provider in sorted(before - after - self._resting()):
            self._memory.backoffs[provider].found_full(self._clock(), fleet.backoff_seconds, why)
            self._report_rest(provider, FULL)
        return rest

    def _resting(self) -> set[str]:
        now = self._clock()
        return {name for name, backoff in self._memory.backoffs.items() if backoff.resting(now)}

    def _report_rest(self, provider: str, kind: str) -> None:
        backoff = self._memory.backoffs[provider]
        detail = f"not tried again for {round(backoff.until - backoff.since, 3):g} s"
        self._report(Event(kind, provider, detail=detail))
