"""Makes a decision of a selection: a reason for every server, shortfalls and warnings."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter

from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.engine.candidates import Reason, age, in_order_of, notice_owed, without
from watcher_preemptible.engine.decision import (
    DRAIN,
    HEADROOM,
    REQUEST,
    TERMS_BROKEN,
    Decision,
    RequestOutcome,
    Victim,
)
from watcher_preemptible.engine.due import outlived
from watcher_preemptible.engine.gangs import any_grouped
from watcher_preemptible.engine.group_reasons import with_reasons_of_groups
from watcher_preemptible.engine.moving.movers import RUNNING
from watcher_preemptible.engine.selection.gangs.walk import serving
from watcher_preemptible.engine.selection.problem import Choice, Dropped
from watcher_preemptible.engine.targets.headroom import Headroom, Share
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Amount, Usage
from watcher_preemptible.model.cloud import DISK, SOFT_DELETED, Cloud, Instance
from watcher_preemptible.model.flavor import FLAG, MISSPELT_FLAG
from watcher_preemptible.model.flavor_demand import left_to_filters
from watcher_preemptible.model.terms import Governance, Initiator
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters, find_flavor

DISK_NOT_MEASURED = (
    f"{DISK} cannot be measured until Placement has a sharing provider for the hosts' common store."
)
#: What a pool does that closes its hosts, as in "Pool gpu only watches".
POOL_CLOSURES = {
    Reason.POOL_UNRESOLVED: "has invalid parameters",
    Reason.POOL_SUSPENDED: "is suspended",
    Reason.POOL_CANCELLED: "is cancelled",
    Reason.POOL_WATCHES: "only watches",
}


def explain(cloud: Cloud, parameters: Parameters, choice: Choice) -> Decision:
    targets, chosen, due, candidates, dropped, moves, unmoved, kept_from = choice
    (headroom, fit), (going, proven, over_the_cap, fit_after) = targets, chosen
    if due:  # They were taken first, but victims are listed in the candidates' order.
        going = in_order_of(candidates, going)
    spared = without(_left_over(candidates, going), over_the_cap)
    if fit and not fit.met:  # A request that fits already gains nothing, whoever goes.
        fit_after = fit_after or fit.after(going)
    outcome = _outcome(unmoved or fit, fit_after or fit) if fit else None
    may_be_uncounted = due or any_grouped(going)
    shares = headroom.shares(headroom.usage.counted_parts(going) if may_be_uncounted else going)
    dropped = {**dropped, Reason.OVER_THE_CAP: over_the_cap, Reason.NOT_NEEDED: spared}
    warnings = [*_unmeasured(headroom.usage, shares), *_warnings(cloud, dropped)]
    if not proven:
        warnings.append("This set of victims is not proven to be the smallest.")
    if going and (name := parameters.request_flavor):
        for key in left_to_filters(find_flavor(cloud.flavors, name))[:1]:
            warnings.append(
                "Only Placement is checked; Nova's filters may still refuse because of "
                f"{plain(key, 80)}."
            )
    if drained := set(parameters.drain_hosts):
        leaving = [*going, *(each.instance for each in moves)]
        staying = without([each for each in cloud.instances if each.host in drained], leaving)
        if staying:
            warnings.append(f"{counted(len(staying), 'server')} will stay on the drained hosts.")
    passed_over = _preemptible_among(dropped)
    if max_age := parameters.max_instance_age:
        warnings += _overdue(passed_over, cloud.taken_at, max_age)
    if any_grouped(going):
        victims = _victims_in_groups(going, choice, parameters)
    else:
        victims = [*_victims(going, due, parameters, headroom, fit_after)]
    in_force = TermsInForce(cloud, parameters)
    if cloud.policies:
        victims = [_on_its_pools_terms(victim, in_force) for victim in victims]
    if in_force.initiator is Initiator.FORCED_DRAIN:
        victims = [_with_broken_terms(victim, cloud, in_force) for victim in victims]
    if parameters.seeks_moves:
        victims = [
            _with_why_not_moved(victim, cloud, kept_from, headroom, shares) for victim in victims
        ]
    shortfalls = [*_shortfalls(headroom, shares, outcome, len(over_the_cap))]
    if shortfalls:
        shortfalls += _closed_pools(cloud, dropped)
    return Decision(
        victims=victims,
        passed_over=passed_over,
        headroom=shares,
        request=outcome,
        shortfalls=shortfalls,
        warnings=warnings,
        proven=proven,
        moves=moves,
        kept_from=kept_from,
    )


def number(amount: Amount) -> int | float:
    return int(amount) if amount == int(amount) else round(float(amount), 3)


def silent_hosts(names: Sequence[str]) -> str:
    some = ", ".join(map(plain, names[:5]))
    return (
        f"Counting on {counted(len(names), 'host')} that just went down, such as {some}, to come "
        "back."
    )


def _left_over(candidates: list[Instance], going: list[Instance]) -> list[Instance]:
    """Do what :func:`without` does several times faster, for victims that keep the order."""
    rest, upcoming = [], iter(going)
    next_going = next(upcoming, None)
    for instance in candidates:
        if instance is next_going:
            next_going = next(upcoming, None)
        else:
            rest.append(instance)
    return rest


def _victims(
    going: Sequence[Instance],
    due: Mapping[str, tuple[str, str]],
    parameters: Parameters,
    headroom: Headroom,
    fit: RequestFit | None,
) -> Iterator[Victim]:
    reservation = parameters.occurrence and f"reservation {plain(parameters.occurrence.name, 63)}"
    for_request = (
        REQUEST,
        f"makes room for {reservation or parameters.request_flavor or 'the request'}",
    )
    served = fit if fit and fit.met else None
    action_for = cache(parameters.action_for)
    for_headroom: dict[Hashable, tuple[str, str]] = {}
    why: tuple[str, str] | None
    for instance in going:
        if due and instance.id in due:
            why = due[instance.id]
        elif served and served.needs(instance):
            why = for_request
        elif not (why := for_headroom.get(kind := headroom.kind(instance))):
            freed = ", ".join(
                f"{number(amount)} {name} towards {float(parameters.percentages[name]):g}% free"
                for name, amount in zip(headroom.classes, headroom.vector(instance), strict=True)
                if amount
            )
            why = for_headroom[kind] = HEADROOM, f"frees {freed}"
        yield Victim(instance, action_for(instance.flavor), *why)


def _victims_in_groups(
    going: list[Instance], choice: Choice, parameters: Parameters
) -> list[Victim]:
    """Give the reasons of those that go for their own sake, and from those the others'."""
    (headroom, fit), due = choice.targets, [each for each in going if each.id in choice.causes]
    needed = serving(going, choice.targets, due)
    fit_after = fit.after(needed) if fit and not fit.met else None
    own = _victims(needed, choice.causes, parameters, headroom, fit_after)
    return with_reasons_of_groups(going, list(own), choice.candidates, parameters)


def _on_its_pools_terms(victim: Victim, in_force: TermsInForce) -> Victim:
    action = in_force.on(victim.instance.host).action_for(victim.instance.flavor)
    return victim if action == victim.action else victim._replace(action=action)


def _with_broken_terms(victim: Victim, cloud: Cloud, in_force: TermsInForce) -> Victim:
    """Add to a victim's reason which of its terms a forced drain overrides."""
    instance = victim.instance
    terms = replace(in_force.on(instance.host), forced=False)
    broken = []
    min_age = terms.min_age_for(instance.flavor)
    if instance.status != SOFT_DELETED and age(instance, cloud.taken_at) < min_age:
        broken.append(f"its minimum age of {min_age} s")
    if notice := notice_owed(instance, terms):
        broken.append(f"its notice of {notice} s")
    if cloud.policy_on(instance.host).governance is Governance.WATCHES:
        broken.append("its pool's watch mode")
    if not broken:
        return victim
    return victim._replace(reason=f"{victim.reason}; {TERMS_BROKEN}: {', '.join(broken)}")


def _with_why_not_moved(
    victim: Victim,
    cloud: Cloud,
    kept_from: Collection[str],
    headroom: Headroom,
    shares: Sequence[Share],
) -> Victim:
    """Add to the reason of a victim whose flavor asks for a move what stood in the way."""
    instance, mobility = victim.instance, cloud.mobility_of(victim.instance)
    if not (instance.flavor.terms.movable and victim.cause in (DRAIN, REQUEST)):
        return victim
    if victim.goes_along:  # Its place is not needed, so a move would not help.
        return victim
    if mobility.immovable:
        why = plain(mobility.immovable, 100)
    elif instance.status not in RUNNING:
        why = f"it is {plain(instance.status)}, and only a running server can be live-migrated"
    elif victim.cause == REQUEST and _percentages_need(instance, headroom, shares):
        why = "a percentage needs its room too, and a move frees nothing in total"
    elif instance.id in kept_from:
        why = "the move would use up a pool's headroom, and restoring that would cost more"
    elif mobility.refused_by:
        why = (
            f"Nova has refused {counted(len(mobility.refused_by), 'host')}, and no other host can "
            "take it"
        )
    else:
        why = "no host could take it now"
    return victim._replace(reason=f"{victim.reason}; not moved: {why}")


def _percentages_need(victim: Instance, headroom: Headroom, shares: Sequence[Share]) -> bool:
    """Return whether a percentage would fall short, or further short, if the victim stayed."""
    freed = dict(zip(headroom.classes, headroom.vector(victim), strict=True))
    return any(
        replace(share, free_after=share.free_after - freed.get(share.resource_class, 0)).shortfall
        > share.shortfall
        for share in shares
    )


def _outcome(before: RequestFit, after: RequestFit) -> RequestOutcome:
    count, had = before.need * before.unit, before.by_host()
    has = after.by_host()
    gaining = tuple(name for name, fits in has.items() if fits > had.get(name, 0))
    fits_before, fits_after = (min(count, each.fits * each.unit) for each in (before, after))
    room = {name: units * after.unit for name, units in has.items()}
    return RequestOutcome(count, fits_before, fits_after, gaining if after.met else (), room)


def _shortfalls(
    headroom: Headroom, shares: Sequence[Share], request: RequestOutcome | None, held_back: int
) -> Iterator[str]:
    if not headroom.usage.hosts:
        yield "No host in scope is enabled and up."
    if request and not request.met:
        wanted = counted(request.count, "server")
        yield f"No room can be made for {wanted} ({request.fits_after} would fit)."
    for share in shares:
        if shortfall := share.shortfall:
            yield f"Short by {number(shortfall)} {share.resource_class}."
    if held_back:
        yield f"A limit on preemptions holds back {counted(held_back, 'victim')}."


def _closed_pools(cloud: Cloud, dropped: Dropped) -> Iterator[str]:
    for reason, words in POOL_CLOSURES.items():
        for instance in dropped.get(reason, ())[:1]:
            yield f"Pool {plain(cloud.policy_on(instance.host).pool, 63)} {words}."


def _overdue(passed_over: Dropped, now: float, max_age: int) -> Iterator[str]:
    on_their_way = (Reason.LEAVING, Reason.LEAVING_LATE, Reason.STUCK, Reason.OVER_THE_CAP)
    staying = [
        (instance, why)
        for why, some in passed_over.items()
        for instance in some
        if why not in on_their_way and outlived(instance, now, max_age)
    ]
    for instance, why in staying[:1]:
        yield (
            f"Cannot preempt {counted(len(staying), 'server')} past the maximum age, "
            f"such as {plain(instance.id)}: {why.about(instance)}."
        )


def _unmeasured(usage: Usage, shares: Sequence[Share]) -> Iterator[str]:
    for share in shares:
        if share.resource_class == DISK and not usage.can_measure_disk(usage.hosts):
            yield DISK_NOT_MEASURED
        elif not share.capacity:
            yield f"No host that is in scope, enabled and up has any {share.resource_class}."


def _warnings(cloud: Cloud, dropped: Dropped) -> Iterator[str]:
    if stuck := dropped.get(Reason.STUCK):
        some = ", ".join(plain(instance.id) for instance in stuck[:3])
        yield f"{counted(len(stuck), 'server')} stuck being deleted or shelved, such as {some}."
    in_use = map(attrgetter("flavor"), dropped.get(Reason.ON_DEMAND, ()))
    unflagged = (each for each in {*cloud.flavors.values(), *in_use} if not each.preemptible)
    for name in sorted({each.name for each in unflagged if MISSPELT_FLAG in each.extra_specs}):
        yield f"Flavor {plain(name)} has {MISSPELT_FLAG}, which has no effect; use {FLAG}."


def _preemptible_among(dropped: Dropped) -> Dropped:
    spot = {**dropped, Reason.ON_DEMAND: ()}
    for reason in dropped.keys() & (Reason.LEAVING, Reason.LEAVING_LATE, Reason.STUCK):
        spot[reason] = [each for each in dropped[reason] if each.flavor.preemptible]
    return {reason: spot[reason] for reason in Reason if spot.get(reason)}
