"""Puts a decision's reasons, shortfalls and warnings into words."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from operator import attrgetter

from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.cloud import Cloud, Instance
from watcher_preemptible.engine.decision import RequestOutcome
from watcher_preemptible.engine.flavor import FLAG, MISSPELT_FLAG
from watcher_preemptible.engine.headroom import Share
from watcher_preemptible.engine.stock import Amount
from watcher_preemptible.engine.text import counted, plain


def number(amount: Amount) -> int | float:
    return int(amount) if amount == int(amount) else round(float(amount), 3)


def headroom_reason(held: Mapping[str, Amount], percentages: Mapping[str, Fraction]) -> str:
    return "frees " + ", ".join(
        f"{number(amount)} {name} towards {float(percentages[name]):g}% free"
        for name, amount in held.items()
        if amount
    )


def shortfalls(shares: Sequence[Share], request: RequestOutcome | None) -> Iterator[str]:
    if request and request.fits_after < request.count:
        wanted = counted(request.count, "server")
        yield f"No room can be made for {wanted} ({request.fits_after} would fit)."
    for share in shares:
        if share.shortfall:
            yield f"Short by {number(share.shortfall)} {share.resource_class}."


def warnings(
    cloud: Cloud, shares: Sequence[Share], dropped: Mapping[Reason, Sequence[Instance]]
) -> Iterator[str]:
    for share in shares:
        if not share.capacity:
            yield f"No counted host has any {share.resource_class}."
    if stuck := dropped.get(Reason.STUCK):
        some = ", ".join(plain(instance.id) for instance in stuck[:3])
        yield f"{counted(len(stuck), 'instance')} stuck while leaving, such as {some}."
    flavors = {
        *cloud.flavors.values(),
        *map(attrgetter("flavor"), dropped.get(Reason.ON_DEMAND, ())),
    }
    for name in sorted(
        {f.name for f in flavors if MISSPELT_FLAG in f.extra_specs and not f.preemptible}
    ):
        yield f"Flavor {plain(name)} has {MISSPELT_FLAG}, which does not count; use {FLAG}."
