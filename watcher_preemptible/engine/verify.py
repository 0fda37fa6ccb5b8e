"""Whether a plan may still run, on a cloud that has been read afresh."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from watcher_preemptible.engine.candidates import Reason, filter_candidates
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import REQUEST, Move
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.engine.moving.movers import movers_among
from watcher_preemptible.engine.moving.plan import after_moves, rescue
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.policy.parameters import Parameters

NOT_NEEDED = str(Reason.NOT_NEEDED.value)


def verify_each(
    cloud: Cloud, parameters: Parameters, victims: Collection[str], routes: Mapping[str, str]
) -> dict[str, str]:
    """Return those of an audit's victims and moves that are to be spared, each with the reason.

    A percentage or a drain gains from any one of them, so the others may still go.
    """
    decision = decide(cloud, parameters, only=victims, routes=routes)
    reasons = {i.id: why.about(i) for why, some in decision.passed_over.items() for i in some}
    spared = {*victims, *routes} - decision.displaced_ids
    return {server_id: reasons.get(server_id, NOT_NEEDED) for server_id in spared}


def verify_whole(
    cloud: Cloud,
    parameters: Parameters,
    victims: Collection[str],
    routes: Mapping[str, str],
    filters_need_all: bool = False,
) -> dict[str, str]:
    """Do the same for a boot, whose set goes whole or is spared whole.

    With ``filters_need_all``, Nova needs each of them gone, whatever room Placement has.
    """
    planned = {*victims, *routes}
    present = planned.intersection(each.id for each in cloud.instances)
    # The scheduler has allowed for the notice, and waits for it.
    parameters = replace(parameters, request_expires_at=None)
    request = parameters.request(cloud.flavors)
    assert request
    candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
    reasons = {i.id: why.about(i) for why, some in dropped.items() for i in some if i.id in planned}

    def spare_all(why: str) -> dict[str, str]:
        return {server_id: reasons.get(server_id, why) for server_id in planned}

    # 1. Each may still go. One that is gone, or leaving anyway, has done its part.
    leaving = dropped.get(Reason.LEAVING, [])
    going = [each for each in candidates if each.id in victims]
    movers = [i for i in movers_among(candidates, dropped, cloud, parameters) if i.id in routes]
    if present - {each.id for each in (*leaving, *going, *movers)}:
        return spare_all("another server of its set must stay")
    if not VictimLimits(cloud, parameters).allow(going):
        return spare_all(Reason.OVER_THE_CAP.value)

    # 2. Together they make the room.
    usage = Usage(cloud).after(leaving)
    found = rescue(movers, Destinations(cloud, usage, movers, (), routes)) if movers else []
    moves = [Move(mover, destination, REQUEST, "") for mover, destination in found]
    fit = RequestFit(after_moves(usage, moves).after(going), request)
    if len(moves) < len(movers) or not fit.met:
        return spare_all("its set no longer makes the room")

    # 3. The request still needs each of them.
    if not (filters_need_all or all(map(fit.needs, going + movers))):
        return spare_all(NOT_NEEDED)
    return {each.id: reasons[each.id] for each in leaving if each.id in planned}
