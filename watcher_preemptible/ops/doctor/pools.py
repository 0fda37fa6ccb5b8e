"""Whether the pools do what their operator will expect."""

import time
from collections.abc import Iterator
from itertools import combinations

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.model.terms import Stance
from watcher_preemptible.ops.doctor.installation import Fault, Installation, listing
from watcher_preemptible.policy.pools import TERM_NAMES, Policy, ResolvedPool
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.records.audits import RESUMPTION_STRATEGY

_SHOW = "'openstack preemptible policy show' says what holds on each host."


def paused(installation: Installation) -> Iterator[Fault]:
    if pause := installation.records.pause():
        yield Fault(f"preemption is paused {pause}", "Run 'openstack preemptible unpause'.")


def surprising(installation: Installation) -> Iterator[Fault]:
    policy = installation.boots.policy
    if not policy.pools:
        return
    states = {audit["uuid"]: audit["state"] for audit in installation.audits}
    if all(states.get(each.pool.id) == "SUSPENDED" for each in policy.pools):
        yield Fault(
            "every pool is suspended, so no headroom is kept, and boots preempt only outside them",
            "Resume one. To stop all preemption, use 'openstack preemptible pause'.",
        )
    for each in policy.pools:
        if each.fault:
            where = "on its hosts" if each.hosts is not None else "outside the other pools"
            yield Fault(
                f"pool {each.name} cannot be resolved, so boots preempt nobody {where}: "
                f"{each.fault}",
                "Correct it, or retire it.",
            )
    yield from _overlaps(policy)
    yield from _never_resumed(installation, policy)
    terms = {host: policy.terms_on(host) for host in policy.places.nodes}
    if loose := [host for host, own in terms.items() if own.stance is Stance.ACTS and not own.pool]:
        yield Fault(
            f"no pool has {listing('host', loose)}, where no pool's terms or exclusions bind boots",
            "Add them to a pool, or exclude them from one, unless nova.conf's terms are meant.",
            is_warning=True,
        )


def _overlaps(policy: Policy) -> Iterator[Fault]:
    for first, second in combinations(policy.pools, 2):
        shared = (first.hosts or frozenset()) & (second.hosts or frozenset())
        if shared and (names := _disagreements(first, second)):
            yield Fault(
                f"pools {first.name} and {second.name} share {listing('host', list(shared))}, "
                f"and disagree on {', '.join(names)}",
                f"Each audit keeps its own terms there, and boots take the safer. {_SHOW}",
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
                f"Add an acting audit of {RESUMPTION_STRATEGY}, or owners must unshelve their own.",
                is_warning=True,
            )
