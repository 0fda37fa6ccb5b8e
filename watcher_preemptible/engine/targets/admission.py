"""Whether a spot server would eat headroom that is to stay free."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Summary
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Policy, Pool, ResolvedPool


def eats_headroom(
    summary: Summary,
    asked: Mapping[str, int],
    percentages: Mapping[str, Fraction],
    hosts: Collection[str] | None = None,
) -> str | None:
    """Return how it would, over those hosts or else over all."""
    if hosts is not None:
        summary = replace(summary, hosts=[host for host in summary.hosts if host.name in hosts])
    usage = Usage(summary)
    for name in sorted(asked.keys() & percentages.keys()):
        capacity, free = usage.totals(name)
        if percentages[name] and (free - asked[name]) * 100 < percentages[name] * capacity:
            return f"less than {float(percentages[name]):g}% of {name} would be free"
    return None


def guarded_classes(pool: Pool) -> set[str]:
    """Return the classes of which a pool keeps something free."""
    with contextlib.suppress(InvalidParameters):  # Its audit then keeps nothing free either.
        percentages = Parameters.parse(pool.parameters).percentages if pool.acts else {}
        return {name for name, share in percentages.items() if share}
    return set()


def pools_without_room(
    summary: Summary, asked: Mapping[str, int], policy: Policy
) -> Iterator[tuple[ResolvedPool, str]]:
    """Yield the acting pools whose audits would pay for it with an older server, and why."""
    for each in policy.pools:
        percentages = each.parameters.percentages if each.parameters and each.pool.acts else {}
        if why := eats_headroom(summary, asked, percentages, each.hosts):
            yield each, why
