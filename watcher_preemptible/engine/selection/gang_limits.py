"""Holds gangs to the limits. Of a gang that they do not allow whole, only the needed members go."""

from watcher_preemptible.engine.candidates import in_order_of, without
from watcher_preemptible.engine.gangs import Gang, gangs_of, members_of, with_their_gangs
from watcher_preemptible.engine.selection.cap import VictimLimits, within_limits
from watcher_preemptible.engine.selection.gangs.walk import needed_gangs, serving
from watcher_preemptible.engine.selection.select import Method, Selection, select
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.model.cloud import Instance


def gangs_within_limits(
    wanted: Selection,
    limits: VictimLimits,
    candidates: list[Instance],
    targets: Targets,
    method: Method,
    due: list[Instance],
) -> Selection:
    """Return a selection that the limits allow, with the wanted victims that they hold back."""
    if limits.allow(wanted.victims):
        return wanted

    def serves_request(option: Selection) -> bool:
        return bool(targets.reached_by(option.victims).fit)

    def merit(option: Selection) -> tuple[bool, ...]:
        # Where neither is enough, a gang that the next plan can take whole is left for that.
        takes_due = bool(in_order_of(due, option.victims))
        return serves_request(option), not option.over_the_cap, takes_due, bool(option.victims)

    # 1. Whole gangs, as many as are allowed.
    best = within_limits(wanted, limits, candidates, targets, method, due)

    # 2. The needed members of the wanted gangs.
    singly = method._replace(has_groups=False)
    if best.over_the_cap:
        needed = in_order_of(candidates, serving(wanted.victims, targets, due))
        parts = within_limits(
            Selection(needed, wanted.proven), limits, needed, targets, singly, due
        )
        best = max(best, parts, key=merit)

    # 3. Anybody: no group may cost a request the room that it would get without groups.
    if serves_request(wanted) and not serves_request(best):
        counted = in_order_of(candidates, [*targets.headroom.usage.on_hosts(candidates), *due])
        anybody = select(counted, targets, singly, due)
        best = max(best, within_limits(anybody, limits, counted, targets, singly, due), key=merit)

    victims = whole_or_as_needed(best.victims, limits, candidates, targets, due)
    # Gangs that go in part are outside any proof.
    is_whole = len(with_their_gangs(victims, candidates)) == len(victims)
    proven = best.proven and (is_whole or method.name != "fewest")
    return Selection(victims, proven, without(list(best.over_the_cap), victims))


def whole_or_as_needed(
    victims: list[Instance],
    limits: VictimLimits,
    candidates: list[Instance],
    targets: Targets,
    due: list[Instance],
) -> list[Instance]:
    """Complete each of their gangs that the limits allow, and spare whom that makes needless."""
    reach, due = targets.reached_by(victims), in_order_of(due, victims)
    while True:
        parts: list[Gang] = []
        for gang in gangs_of(in_order_of(candidates, with_their_gangs(victims, candidates))):
            if limits.allow(completed := [*victims, *without(gang, victims)]):
                victims = completed
                parts.append(gang)
            else:
                parts += [[each] for each in in_order_of(gang, victims)]
        fixed = members_of(part for part in parts if in_order_of(part, due))
        left = reach.after(reach.headroom.usage.counted_parts(fixed))
        needed = needed_gangs([part for part in parts if not in_order_of(part, due)], left)
        kept = in_order_of(candidates, [*fixed, *members_of(needed)])
        # Whoever is spared leaves more of the limit, which may now allow another whole gang.
        if len(kept) == len(victims):
            return kept
        victims = kept
