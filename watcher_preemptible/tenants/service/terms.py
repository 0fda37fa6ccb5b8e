"""The least that a tenant can count on: the policy, which binds every preemption."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from watcher_preemptible.model.flavor import DELETE, SHELVE, Flavor
from watcher_preemptible.model.terms import NO_PROTECTION, Governance, HostPolicy, Terms
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import PoolState
from watcher_preemptible.records.audits import AuditRecord, pools_among


class HostTerms(NamedTuple):
    """What binds every preemption on a host, now or once a pool has begun or ended."""

    terms: Terms
    max_age: int | None = None
    is_known: bool = True


_UNKNOWN = HostTerms(NO_PROTECTION, is_known=False)


@dataclass(frozen=True)
class Guarantee:
    """For one flavor on some hosts. ``None`` is a term that is unknown."""

    flavor: Flavor
    cases: frozenset[HostTerms]

    @property
    def action(self) -> str | None:
        if any(each.terms.action_for(self.flavor) == DELETE for each in self.cases - {_UNKNOWN}):
            return DELETE
        return self.flavor.terms.policy or (SHELVE if self._is_whole else None)

    @property
    def min_age(self) -> int | None:
        ages = (each.terms.min_age_for(self.flavor) for each in self.cases)
        return min(ages) if self._is_whole else self.flavor.terms.min_age

    @property
    def notice(self) -> int | None:
        notices = (each.terms.notice_for(self.flavor) for each in self.cases)
        return min(notices) if self._is_whole else self.flavor.terms.notice

    @property
    def max_age(self) -> int | None:
        """``None`` if no pool ends servers for their age."""
        own = self.flavor.terms
        return min(
            (own.seconds("max_age", c.max_age) for c in self.cases if c.max_age), default=None
        )

    def safe_until(self, born: float, unwarned_at: float) -> float | None:
        """A notice begins only once the server is old enough, and none had at ``unwarned_at``."""
        if self.min_age is None:
            return None
        return min(
            max(born + each.terms.min_age_for(self.flavor), unwarned_at)
            + each.terms.notice_for(self.flavor)
            for each in self.cases or {_UNKNOWN}
        )

    @property
    def _is_whole(self) -> bool:
        return bool(self.cases) and _UNKNOWN not in self.cases


class Guarantees:
    """``audits`` are the continuous ones of the preemption strategy, begun or not.

    A pause, an exclusion and a pool's watching promise nothing, since each can end at any moment.
    """

    def __init__(self, policy: Policy, audits: Sequence[AuditRecord], now: float) -> None:
        self.policy = policy
        # A pool that starts or ends by itself changes the terms without any act of the operator.
        turns = {at for a in audits for at in (a.start, a.end and a.end + 1) if at and at > now}
        cases: dict[str, set[HostTerms]] = defaultdict(set)
        for then in (policy, *(policy.with_pools(pools_among(audits, at)) for at in turns)):
            for hosts in then.groups():
                case = _host_terms(then, hosts[0])
                for host in hosts:
                    cases[host].add(case)
        self._in_place = {host: frozenset(some) for host, some in cases.items()}
        # A server may be moved to any host that has the same policy, and be preempted there.
        alike: dict[HostPolicy, list[str]] = defaultdict(list)
        for hosts in policy.groups():
            alike[policy.on(hosts[0])] += hosts
        self._after_moves: dict[str, frozenset[HostTerms]] = {}
        for hosts in alike.values():
            anywhere = frozenset().union(*{self._in_place[host] for host in hosts})
            self._after_moves |= dict.fromkeys(hosts, anywhere)

    def on(self, flavor: Flavor, hosts: Iterable[str]) -> Guarantee:
        cases = self._after_moves if flavor.terms.movable else self._in_place
        return Guarantee(flavor, frozenset().union(*{cases.get(host, ()) for host in hosts}))


def _host_terms(policy: Policy, host: str) -> HostTerms:
    own = policy.on(host)
    if own.governance is Governance.INVALID:
        return _UNKNOWN
    running = (each for each in policy.covering(host) if each.pool.state is not PoolState.CANCELLED)
    ages = (each.parameters.max_instance_age for each in running if each.parameters)
    return HostTerms(own.terms, min(filter(None, ages), default=None))
