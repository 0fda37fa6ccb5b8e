"""Pools, and the one policy that they give each host."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.terms import Stance, Terms
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Places, Scope

#: For each term on which overlapping pools compete, how much a value protects.
_PROTECTION: Mapping[str, Callable[[Any], Any]] = {
    "min_instance_age": int,
    "preemption_mode": lambda mode: mode == SHELVE,
    "notice_seconds": int,
    "shutdown_seconds": int,
    "skip_locked": bool,
    "max_preemptions": lambda cap: (cap is not None, -(cap or 0)),
    "max_preemptions_per_hour": lambda cap: (cap is not None, -(cap or 0)),
}
_PREFERENCE = "preemption_preference"
TERM_NAMES = (*_PROTECTION, _PREFERENCE)


@dataclass(frozen=True)
class Pool:
    """A continuous preemption audit that is in force, as Watcher stores it."""

    id: str
    name: str
    acts: bool
    created: float
    parameters: Mapping[str, Any]
    scope: Sequence[Any]


@dataclass(eq=False)
class ResolvedPool:
    """What could not be resolved is ``None``, and ``fault`` says why."""

    pool: Pool
    scope: Scope = field(default_factory=Scope)
    hosts: frozenset[str] | None = None
    parameters: Parameters | None = None
    fault: str | None = None
    size: int = 0
    """Its compute services. Whoever reads only a few hosts can count those too."""

    @classmethod
    def of(cls, pool: Pool, places: Places) -> "ResolvedPool":
        resolved = cls(pool)
        try:
            resolved.scope = Scope.parse(pool.scope)
            resolved.hosts = frozenset(resolved.scope.hosts(*places).intersection(places.nodes))
            resolved.size = len(resolved.scope.hosts(places.zones, places.aggregates, {}))
            resolved.parameters = Parameters.parse(pool.parameters)
        except PreemptibleError as error:
            resolved.fault = str(error)
        return resolved

    @property
    def name(self) -> str:
        return self.pool.name


class Policy:
    """What binds a boot or a drain on each host.

    ``base`` has the terms for hosts in no pool. Its ``overrides`` win over a pool's terms too.
    """

    def __init__(self, pools: Sequence[Pool], places: Places, base: Parameters) -> None:
        self.base, self.places = base, places
        # The first of a host's pools governs it.
        self.pools = sorted(
            (ResolvedPool.of(pool, places) for pool in pools),
            key=lambda r: (r.size, not r.pool.acts, r.pool.created, r.pool.id),
        )
        self._anywhere = [each for each in self.pools if each.hosts is None]
        self._pools_on: dict[str, tuple[ResolvedPool, ...]] = defaultdict(tuple)
        self._excluded_by: dict[str, str] = {}
        for each in self.pools:
            for host in each.hosts or ():
                self._pools_on[host] += (each,)
            if each.hosts is not None:
                self._excluded_by |= dict.fromkeys(each.scope.excluded_hosts(*places), each.name)
        self._merged = {pools: self._merge(pools) for pools in set(self._pools_on.values())}

    def pools_on(self, host: str) -> tuple[ResolvedPool, ...]:
        return self._pools_on.get(host, ())

    def terms_on(self, host: str) -> Terms:
        if pools := self.pools_on(host):
            return self._merged[pools]
        if host in self._excluded_by:
            return Terms(stance=Stance.EXCLUDED, pool=self._excluded_by[host])
        if self._anywhere:  # The host may be one of that pool's.
            return Terms(stance=Stance.UNRESOLVED, pool=self._anywhere[0].name)
        return self.base

    def giver(self, host: str, name: str) -> ResolvedPool | None:
        """Return the pool that gives a term there, unless that is overridden."""
        return _giver(self.pools_on(host), name)

    def protection(
        self, host: str, server_id: str, project_id: str, metadata: Mapping[str, str]
    ) -> str | None:
        """Return why a pool excludes a server, if one does."""
        for each in (*self.pools_on(host), *self._anywhere):
            if why := each.scope.protection(server_id, project_id, metadata, f"pool {each.name}"):
                return why
        return None

    def groups(self) -> list[list[str]]:
        """Return all hosts, in groups that have one policy."""
        groups = defaultdict(list)
        for host in sorted(self.places.nodes):
            groups[self.pools_on(host) or self._excluded_by.get(host)].append(host)
        return list(groups.values())

    def _merge(self, pools: tuple[ResolvedPool, ...]) -> Terms:
        for each in pools:
            if each.fault:  # Its terms might have been the most protective.
                return Terms(stance=Stance.UNRESOLVED, pool=each.name)
        stance = Stance.ACTS if pools[0].pool.acts else Stance.WATCHES
        terms = Terms(stance=stance, pool=pools[0].name)
        for name in TERM_NAMES:
            giver = None if name in (self.base.overrides or ()) else _giver(pools, name)
            key = "preference" if name == _PREFERENCE else name
            terms = replace(terms, **{key: getattr(giver.parameters if giver else self.base, key)})
        return terms


def pooled_terms(policy: Policy | None, hosts: Iterable[str]) -> dict[str | None, Terms]:
    """Return the terms of those hosts on which a pool has a say."""
    found = ((host, policy.terms_on(host)) for host in hosts) if policy and policy.pools else ()
    return {host: terms for host, terms in found if terms.pool}


def _giver(pools: Sequence[ResolvedPool], name: str) -> ResolvedPool | None:
    known = [each for each in pools if each.parameters]
    if name == _PREFERENCE:
        return next(iter(known), None)
    return max(known, key=lambda r: _PROTECTION[name](getattr(r.parameters, name)), default=None)
