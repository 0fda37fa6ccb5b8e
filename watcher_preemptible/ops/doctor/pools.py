"""Whether the pools do what their operator will expect."""

import time
from collections.abc import Iterator
from itertools import combinations

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.terms import TERM_NAMES
from watcher_preemptible.ops.doctor.installation import Fault, Installation, listing
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import PoolState, ResolvedPool
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.records.audits import RESUMPTION_STRATEGY

_MAKE_A_POOL = "Define a pool in an audit file, and run 'openstack preemptible audit apply'."
_SHOW = "'openstack preemptible policy show' says what holds on each host."


def paused(installation: Installation) -> Iterator[Fault]:
    if pause := installation.records.pause():
        yield Fault(f"preemption is paused {pause}", "Run 'openstack preemptible unpause'.")


def surprising(installation: Installation) -> Iterator[Fault]:
    policy = installation.policy
    if not policy.pools:
        yield Fault(
            "there is no pool, so no headroom is kept, and boots preempt nobody",
            _MAKE_A_POOL,
            is_warning=not any(each.enabled for each in installation.schedulers),
        )
        return
    if all(each.pool.state is PoolState.SUSPENDED for each in policy.pools):
        yield Fault(
            "every pool is suspended, so no headroom is kept, and boots preempt nobody",
            "Resume one. To stop all preemption, use 'openstack preemptible pause'.",
        )
    yield from filter(None, map(_broken, policy.pools))
    yield from _overlaps(policy)
    yield from _never_resumed(installation, policy)
    groups = (hosts for hosts in policy.groups() if policy.on(hosts[0]).governance.is_ungoverned)
    if loose := [host for hosts in groups for host in hosts]:
        yield Fault(
            f"no pool governs {listing('host', loose)}, so boots preempt nobody there",
            "Add them to a pool, or exclude them from one if that is intended.",
            is_warning=True,
        )


def _broken(pool: ResolvedPool) -> Fault | None:
    if not pool.fault:
        return None
    return Fault(
        f"pool {pool.name} {pool.effect_of_fault}: {pool.fault}",
        "Correct it, or retire it: remove it from the audit file, or rename it to 'retired:NAME'.",
    )


def _overlaps(policy: Policy) -> Iterator[Fault]:
    for first, second in combinations(policy.pools, 2):
        shared = (first.hosts or frozenset()) & (second.hosts or frozenset())
        if shared and (names := _disagreements(first, second)):
            yield Fault(
                f"pools {first.name} and {second.name} share {listing('host', list(shared))}, "
                f"and disagree on {', '.join(names)}",
                f"The more protective value of each holds there. {_SHOW}",
                is_warning=True,
            )


def _disagreements(first: ResolvedPool, second: ResolvedPool) -> list[str]:
    if not (first.parameters and second.parameters):
        return []
    names = [n for n in TERM_NAMES if first.parameters.value_of(n) != second.parameters.value_of(n)]
    kinds = ("projects", "instances", "instance_metadata")
    if any(first.scope.excluded.get(kind) != second.scope.excluded.get(kind) for kind in kinds):
        names.append("exclusions")
    return [*names, "mode"] if first.pool.acts != second.pool.acts else names


def _never_resumed(installation: Installation, policy: Policy) -> Iterator[Fault]:
    resumed: set[str] = set()
    for audit in installation.records.continuous(RESUMPTION_STRATEGY):
        running = audit.state in ("PENDING", "ONGOING") and audit.in_force(time.time())
        if running and audit.auto_trigger:
            try:
                resumed |= Scope.parse(audit.scope).hosts(*policy.places)
            except PreemptibleError:
                continue  # Its status message says so, which is another check's.
    for each in policy.pools:
        shelves = each.pool.acts and each.parameters and each.parameters.preemption_mode == SHELVE
        if shelves and (hosts := (each.hosts or frozenset()) - resumed):
            yield Fault(
                f"pool {each.name} shelves on {listing('host', list(hosts))}, "
                "and no audit resumes servers there",
                "Give it 'resume: true' in the audit file, or owners must unshelve their own.",
                is_warning=True,
            )
