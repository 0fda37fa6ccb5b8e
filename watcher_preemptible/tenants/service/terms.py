"""The least that a tenant can count on, over every way in which a server can be preempted."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from watcher_preemptible.model.flavor import DELETE, SHELVE, Flavor
from watcher_preemptible.model.terms import Stance, Terms
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Policy, ResolvedPool
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.records.audits import AuditRecord, pools_among
from watcher_preemptible.records.schedulers import SchedulerOptions


class Way(NamedTuple):
    """The terms of one way to be preempted: an audit's own cycles, a boot, or a drain."""

    terms: Terms
    max_age: int | None = None


_UNKNOWN = Way(Terms(min_instance_age=0, stance=Stance.UNRESOLVED))


@dataclass(frozen=True)
class Guarantee:
    """For one flavor on some hosts. ``None`` is a term that is unknown."""

    flavor: Flavor
    ways: frozenset[Way]

    @property
    def action(self) -> str | None:
        if any(way.terms.action_for(self.flavor) == DELETE for way in self._known):
            return DELETE
        return self.flavor.terms.policy or (SHELVE if self._is_whole else None)

    @property
    def min_age(self) -> int | None:
        ages = (way.terms.min_age_for(self.flavor) for way in self.ways)
        return min(ages) if self._is_whole else self.flavor.terms.min_age

    @property
    def notice(self) -> int | None:
        notices = (way.terms.notice_for(self.flavor) for way in self.ways)
        return min(notices) if self._is_whole else self.flavor.terms.notice

    @property
    def max_age(self) -> int | None:
        """``None`` if no audit ends servers for their age."""
        ages = [self.flavor.terms.max_age or way.max_age for way in self.ways if way.max_age]
        return min(ages, default=None)

    def safe_until(self, born: float, unwarned_at: float) -> float | None:
        """A notice begins only once the server is old enough, and none had at ``unwarned_at``."""
        if self.min_age is None:
            return None
        return min(
            max(born + way.terms.min_age_for(self.flavor), unwarned_at)
            + way.terms.notice_for(self.flavor)
            for way in self.ways or {_UNKNOWN}
        )

    @property
    def _known(self) -> frozenset[Way]:
        return self.ways - {_UNKNOWN}

    @property
    def _is_whole(self) -> bool:
        return bool(self.ways) and _UNKNOWN not in self.ways


class Guarantees:
    """``audits`` are the standing ones of the preemption strategy, event audits included.

    A pause, an exclusion and a pool's watching promise nothing, since each can end at any moment.
    """

    def __init__(
        self,
        audits: Sequence[AuditRecord],
        schedulers: Sequence[SchedulerOptions],
        all_published: bool,
        places: Places,
        now: float,
    ) -> None:
        ways: dict[str, set[Way]] = defaultdict(set)
        # A pool that starts or ends by itself changes the terms without any act of the operator.
        turns = {at for a in audits for at in (a.start, a.end and a.end + 1) if at and at > now}
        continuous = [audit for audit in audits if audit.continuous]
        bases = [each.terms() for each in schedulers if each.enabled]
        bases += [replace(base, overrides=frozenset()) for base in bases or [Parameters()]]  # Drain
        for moment in (now, *turns):
            for base in bases:
                policy = Policy(pools_among(continuous, moment), places, base)
                for hosts in policy.groups():
                    way = _way(policy.terms_on(hosts[0]))
                    for host in hosts:
                        ways[host].add(way)
        for pool in {p.id: p for at in (now, *turns) for p in pools_among(audits, at)}.values():
            resolved = ResolvedPool.of(pool, places)
            if (own := resolved.parameters) and _has_a_target(own):
                way = _way(own, own.max_instance_age)
                for host in resolved.hosts or ():
                    ways[host].add(way)
        self._ways = {
            host: frozenset(some if all_published else some | {_UNKNOWN})
            for host, some in ways.items()
        }
        self.policy = Policy(pools_among(continuous, now), places, Parameters())
        self._in_pool: dict[str | None, set[Way]] = defaultdict(set)
        for host, some in self._ways.items():
            self._in_pool[self.policy.terms_on(host).pool] |= some

    def on(self, flavor: Flavor, hosts: Iterable[str]) -> Guarantee:
        if flavor.terms.movable:  # It may be moved to any host of its pool, and be preempted there.
            pools = {self.policy.terms_on(host).pool for host in hosts}
            return Guarantee(flavor, frozenset().union(*(self._in_pool[pool] for pool in pools)))
        return Guarantee(flavor, frozenset().union(*{self._ways.get(h, ()) for h in hosts}))


def _has_a_target(parameters: Parameters) -> bool:
    return any(parameters.percentages.values()) or not parameters.by_summary


def _way(terms: Terms, max_age: int | None = None) -> Way:
    if terms.stance is Stance.UNRESOLVED:
        return _UNKNOWN
    kept = ("min_instance_age", "preemption_mode", "notice_seconds")
    return Way(Terms(**{name: getattr(terms, name) for name in kept}), max_age)
