"""Clears hosts of their spot servers, on the terms of each host's pool."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.common.clock import REAL_CLOCK, Clock
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.candidates import Reason, age, filter_candidates, notice_owed
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.moving.movers import MOVE_WAIT_SECONDS
from watcher_preemptible.engine.selection.cap import without_caps
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.live import EVERYTHING, LiveReader
from watcher_preemptible.readers.obstacles import OUTAGES
from watcher_preemptible.readers.servers import read_servers_on
from watcher_preemptible.records.activity import HOUR, POSTPONED, POSTPONED_SECONDS, SHUNNED
from watcher_preemptible.records.audits import DRAIN_PREFIX
from watcher_preemptible.records.clearing import Clearing
from watcher_preemptible.records.history import PreemptionRow
from watcher_preemptible.records.model import MIGRATE
from watcher_preemptible.records.pause import PAUSED
from watcher_preemptible.records.runner import AuditRunner

# While it waits, owners may delete their servers, and an operator may change the terms.
_LOOK_SECONDS = 60
_ONCE = {
    Reason.ON_DEMAND: "never; migrate it",
    Reason.STUCK: "once its host is repaired",
    Reason.HOST_NOT_COUNTED: "once its host is up",
    Reason.MOVING: "once that has ended",
    Reason.BUSY: "once its task has ended",
    Reason.LOCKED: "once it is unlocked",
    Reason.CANNOT_SHELVE: "once its state allows a shelve",
    Reason.SOFT_DELETED: "once Nova reclaims it",
    Reason.POOL_WATCHES: "once its pool acts",
    Reason.POOL_SUSPENDED: "once its pool is resumed",
    Reason.POOL_UNRESOLVED: "once that pool is corrected",
    Reason.LEAVING: "now",
}


@dataclass(frozen=True)
class Remaining:
    """A server that is still on one of the hosts."""

    instance: Instance
    action: str | None
    """What a drain would do to it now, if anything."""
    reason: str
    could_go: str
    ready_at: float | None = None
    """When it can go, if it has only to wait for that."""
    may_be_spot: bool = False
    """Whether it may come back as a spot server, whatever it is now."""

    @property
    def is_spot(self) -> bool:
        return self.may_be_spot or self.instance.flavor.preemptible


class HostDrain:
    def __init__(
        self,
        reader: LiveReader,
        hosts: Sequence[str],
        force: bool = False,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._reader, self._hosts, self._clock = reader, sorted(set(hosts)), clock
        for host in set(hosts) - reader.places().nodes.keys():
            raise InvalidParameters(f"no compute host is named {plain(host, 80)}")
        self._initiator = Initiator.FORCED_DRAIN if force else Initiator.DRAIN
        self._values = {"drain_hosts": self._hosts}
        self._parameters = replace(Parameters.parse(self._values), initiator=self._initiator)
        self.enabled: list[str] = []
        """Those of the hosts on which new servers can still land, as of the last look."""

    def remaining(self) -> list[Remaining]:
        """Return the servers that are on the hosts now, and what a drain would do to each."""
        cloud = self._reader.read(EVERYTHING, self._parameters)
        paused = self._reader.records.pause()
        self.enabled = [h.name for h in cloud.hosts if h.name in self._hosts and h.enabled]
        in_force = TermsInForce(cloud, self._parameters)
        # A cap on one plan only spreads the victims over several.
        decision = decide(*without_caps(cloud, self._parameters))
        going = {victim.instance.id: victim for victim in decision.victims}
        routes = {move.instance.id: move.destination for move in decision.moves}
        elsewhere = (each.instance for each in going.values())
        along = Counter(each.goes_with for each in elsewhere if each.host not in self._hosts)
        reasons = {i.id: why for why, some in decision.passed_over.items() for i in some}

        def describe_one(instance: Instance) -> Remaining:
            if instance.id not in going and instance.id not in routes:
                return self._staying(instance, reasons.get(instance.id, Reason.ON_DEMAND), cloud)
            if paused:
                return Remaining(instance, None, PAUSED, "once preemption is unpaused")
            if instance.id in routes:
                return Remaining(instance, MIGRATE, f"{routes[instance.id]} has room for it", "now")
            victim, notice = going[instance.id], notice_owed(instance, in_force.on(instance.host))
            when = f"after a notice of {notice} s" if notice else "now"
            others = along[instance.goes_with]
            more = f"; takes {counted(others, 'member')} of its group along" if others else ""
            return Remaining(instance, victim.action, victim.reason + more, when)

        there = {i.id: describe_one(i) for i in cloud.instances if i.host in self._hosts}
        # After the hosts, so that one that leaves in between is in at least one of the two.
        return [*there.values(), *self._revertible(there)]

    def run_and_wait(
        self, show: Callable[[PreemptionRow], None], say: Callable[[str], None]
    ) -> Iterator[PreemptionRow]:
        """Do as :meth:`run`, and again whenever one that was too young has come of age."""
        # Only for those that are there now, or new spot servers could keep it going for ever.
        waiting = {each.instance.id: each.ready_at for each in self.remaining()}
        announced = None
        yield from self.run(show)
        while waiting:
            there = [each for each in self.remaining() if each.instance.id in waiting]
            has_come_of_age = any(each.action and waiting[each.instance.id] for each in there)
            waiting = {each.instance.id: each.ready_at for each in there if each.ready_at}
            if has_come_of_age:
                yield from self.run(show)
            elif waiting:
                due = min(filter(None, waiting.values()))
                if due != announced:
                    say(
                        f"{counted(len(waiting), 'server')} cannot go yet; waiting until "
                        f"{to_text(due)}."
                    )
                announced = due
                self._clock.sleep(min(max(due - self._clock.now(), 1), _LOOK_SECONDS))

    def run(self, show: Callable[[PreemptionRow], None]) -> Iterator[PreemptionRow]:
        """Run plans for as long as they take somebody, and yield their victims and moves."""
        clients, name = self._reader.clients, f"{DRAIN_PREFIX}{self._hosts[0][:40]}"
        audits = AuditRunner(clients, self._initiator)
        spot = sum(server.flavor.preemptible for server in read_servers_on(clients, self._hosts))
        yield from Clearing(audits, name, self._values, show=show, clock=self._clock).run(spot)

    def _revertible(self, listed: Collection[str]) -> Iterator[Remaining]:
        """Yield the servers that have left by a resize or a cold migration that can be reverted."""
        nova = self._reader.clients.nova
        for host in self._hosts:
            for server_id, was_resized in nova.revertible_from(host).items():
                if server_id not in listed and (server := nova.server(server_id)):
                    instance = Instance(
                        server.id,
                        server.name,
                        host,
                        server.flavor,
                        frozenset(),
                        server.created,
                        server.updated,
                    )
                    reason = (
                        f"is on {server.host}, but reverting its resize or migration brings it back"
                    )
                    # Nova does not show the flavor to which a resize would be reverted.
                    yield Remaining(
                        instance, None, reason, "once that is confirmed", may_be_spot=was_resized
                    )

    def _staying(self, instance: Instance, why: Reason, cloud: Cloud) -> Remaining:
        now, terms = cloud.taken_at, TermsInForce(cloud, self._parameters).on(instance.host)
        reason = why.about(instance)
        if why is Reason.MOVED_LATELY:
            at = int(cloud.mobility_of(instance).moved_at or now) + MOVE_WAIT_SECONDS + 1
            return Remaining(instance, None, reason, to_text(at), at)
        if why is Reason.TOO_YOUNG:
            at = int(now - age(instance, now) + terms.min_age_for(instance.flavor)) + 1
            then = filter_candidates([instance], replace(cloud, taken_at=at), self._parameters)
            return Remaining(instance, None, reason, to_text(at), at if then.candidates else None)
        hourly_cap = why is Reason.OVER_THE_CAP and terms.max_preemptions_per_hour
        if (hourly_cap and terms.max_preemptions != 0) or instance.protected in SHUNNED:
            return Remaining(instance, None, reason, f"by {to_text(int(now) + HOUR)}")
        if instance.protected in POSTPONED:
            return Remaining(instance, None, reason, f"by {to_text(int(now) + POSTPONED_SECONDS)}")
        if instance.protected in OUTAGES:
            return Remaining(instance, None, reason, "once that is repaired")
        return Remaining(instance, None, reason, _ONCE.get(why, "not on these terms; migrate it"))
