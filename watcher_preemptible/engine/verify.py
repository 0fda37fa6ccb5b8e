"""Whether a plan may still run, on a cloud that has been read afresh."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from watcher_preemptible.engine.candidates import Reason, filter_candidates
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import DRAIN, REQUEST, Decision, Move
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.engine.moving.movers import movers_among
from watcher_preemptible.engine.moving.plan import after_moves
from watcher_preemptible.engine.moving.rescue import pack
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.policy.parameters import Parameters

NOT_NEEDED = str(Reason.NOT_NEEDED.value)
_NO_ROOM = "its destination can no longer take it"
_CAN_MOVE = "it can be moved now"
_MUST_NOT_MOVE = "its move would now cost more than it saves"


def verify_each(
    cloud: Cloud, parameters: Parameters, victims: Collection[str], routes: Mapping[str, str]
) -> dict[str, str]:
    """Return those of an audit's victims and moves that are to be spared, each with the reason.

    A percentage or a drain gains from any one of them, so the others may still go.
    """
    decision = decide(cloud, parameters, only=victims, routes=routes)
    reasons = {i.id: why.about(i) for why, some in decision.passed_over.items() for i in some}
    spared = {*victims, *routes} - decision.displaced_ids
    drained = {each.id for each in cloud.instances if each.host in parameters.drain_hosts}
    reasons = dict.fromkeys(drained.intersection(routes), _NO_ROOM) | reasons
    found = {server_id: reasons.get(server_id, NOT_NEEDED) for server_id in spared}
    return found | _in_the_wrong_role(cloud, parameters, decision)


def _in_the_wrong_role(cloud: Cloud, parameters: Parameters, planned: Decision) -> dict[str, str]:
    """Return the victims that a new plan would move, and a drain's movers that it would preempt.

    Room may have come or gone since the plan was made, or Nova may have refused one of its moves.
    """
    victims = {each.instance.id for each in planned.victims if each.instance.flavor.terms.movable}
    movers = {each.instance.id for each in planned.moves if each.cause == DRAIN}
    if not (parameters.seeks_moves and (victims or movers)):
        return {}
    anew = decide(cloud, parameters)
    return {
        **{each.instance.id: _CAN_MOVE for each in anew.moves if each.instance.id in victims},
        **{each.instance.id: _MUST_NOT_MOVE for each in anew.victims if each.instance.id in movers},
    }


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
    found = movers and pack(movers, Destinations(cloud, usage, movers, routes=routes), Budget())
    moves = [Move(mover, destination, REQUEST, "") for mover, destination in found or ()]
    fit = RequestFit(after_moves(usage, moves).after(going), request)
    if len(moves) < len(movers) or not fit.met:
        return spare_all("its set no longer makes the room")

    # 3. The request still needs each of them.
    if not (filters_need_all or all(map(fit.needs, going + movers))):
        return spare_all(NOT_NEEDED)
    return {each.id: reasons[each.id] for each in leaving if each.id in planned}
