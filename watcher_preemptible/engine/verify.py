"""Whether a plan may still run, on a cloud that has been read afresh."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from dataclasses import replace

from watcher_preemptible.engine.candidates import Reason, filter_candidates, without
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.decision import DRAIN, REQUEST, Decision, Move
from watcher_preemptible.engine.gangs import Gang, any_grouped, gangs_of
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.engine.moving.movers import movers_among
from watcher_preemptible.engine.moving.plan import after_moves
from watcher_preemptible.engine.moving.rescue import pack
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.selection.cap import VictimLimits
from watcher_preemptible.engine.selection.reserve import reserve
from watcher_preemptible.engine.selection.select import Method
from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.policy.parameters import Parameters

NOT_NEEDED = str(Reason.NOT_NEEDED.value)
_NO_ROOM = "its destination can no longer take it"
_ANOTHER_STAYS = "another server in its plan must stay, so the whole plan is given up"
_TOO_LITTLE = "this plan would no longer free enough room for the request"
_CAN_MOVE = "it can now be live-migrated instead"
_MUST_NOT_MOVE = "moving it would now cause more preemption than it avoids"


def verify_each(
    cloud: Cloud, parameters: Parameters, victims: Collection[str], routes: Mapping[str, str]
) -> dict[str, str]:
    """Return those of an audit's victims and moves that are to be spared, each with the reason.

    A percentage or a drain gains from any one of them, so the others may still go.
    """
    # Whoever spared these would warn others in the next cycle, and the boot would turn to those.
    if awaited := _awaited_by_boots(cloud, parameters, victims):
        cloud = cloud.with_leaving(awaited)
        victims = set(victims) - {each.id for each in awaited}
    decision = _decide_among(cloud, parameters, victims, routes)
    reasons = {i.id: why.about(i) for why, some in decision.passed_over.items() for i in some}
    spared = {*victims, *routes} - decision.displaced_ids
    drained = {each.id for each in cloud.instances if each.host in parameters.drain_hosts}
    reasons = dict.fromkeys(drained.intersection(routes), _NO_ROOM) | reasons
    found = {server_id: reasons.get(server_id, NOT_NEEDED) for server_id in spared}
    return found | _in_the_wrong_role(cloud, parameters, decision)


def _decide_among(
    cloud: Cloud, parameters: Parameters, victims: Collection[str], routes: Mapping[str, str]
) -> Decision:
    """Decide again, with only a plan's victims and moves to choose from.

    If they now make only a part of a reservation's room, and the rest can be made, that part is
    made. To warn them all again would make all of it late.
    """

    def for_count(count: int) -> Decision:
        return decide(cloud, replace(parameters, request_count=count), only=victims, routes=routes)

    decision = for_count(parameters.request_count)
    if decision.satisfied or not (parameters.occurrence and decide(cloud, parameters).satisfied):
        return decision
    counts = range(1, parameters.request_count)
    served = bisect_left(counts, True, key=lambda count: not for_count(count).satisfied)
    return for_count(served) if served else decision


def _awaited_by_boots(
    cloud: Cloud, parameters: Parameters, victims: Collection[str]
) -> list[Instance]:
    """Return the victims of a standing request or a reservation that waiting boots count on."""
    if not (cloud.waiting and parameters.has_request) or parameters.request_servers:
        return []
    candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
    going = in_order([each for each in candidates if each.id in victims], parameters, cloud)
    reserved = {host: each for request in cloud.waiting for host, each in request.reserved.items()}
    usage = Usage(with_room_taken(cloud, reserved.items())).after(dropped.get(Reason.LEAVING, ()))
    method = Method(parameters.victim_selection, Budget(), any_grouped(going))
    awaited, _usage = reserve(cloud.waiting, going, usage, method)
    return awaited if VictimLimits(cloud, parameters).allow(going) else []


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
    present = [each for each in cloud.instances if each.id in planned]
    # The scheduler has allowed for the notice, and waits for it.
    parameters = replace(parameters, request_expires_at=None)
    request = parameters.request(cloud.flavors)
    assert request
    hosts = parameters.request_hosts
    candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
    reasons = {i.id: why.about(i) for why, some in dropped.items() for i in some if i.id in planned}

    def spare_all(why: str) -> dict[str, str]:
        return {server_id: reasons.get(server_id, why) for server_id in planned}

    # 1. Each may still go. One that is gone, or leaving anyway, has done its part.
    leaving = dropped.get(Reason.LEAVING, [])
    going = [each for each in candidates if each.id in victims]
    movers = [i for i in movers_among(candidates, dropped, cloud, parameters) if i.id in routes]
    staying = without(present, [*leaving, *going, *movers])
    # A member of a gang protects no other, as long as the room can be made without it.
    on_its_hosts = [each for each in staying if each.host in hosts]
    may_stay_alone = all(each.goes_with and each.id in victims for each in staying)
    if not may_stay_alone or (filters_need_all and on_its_hosts):
        return spare_all(_ANOTHER_STAYS)
    if not VictimLimits(cloud, parameters).allow(going):
        return spare_all(Reason.OVER_THE_CAP.value)

    # 2. Together they make the room.
    usage = Usage(cloud).after(leaving)
    found = movers and pack(movers, Destinations(cloud, usage, movers, routes=routes), Budget())
    moves = [Move(mover, destination, REQUEST, "") for mover, destination in found or ()]
    fit = RequestFit(after_moves(usage, moves).after(going), request)
    if len(moves) < len(movers) or not fit.met:
        return spare_all(_ANOTHER_STAYS if staying else _TOO_LITTLE)

    # 3. The request still needs each mover, and each gang.
    def is_needed(gang: Gang) -> bool:
        only_went_along = gang[0].goes_with and all(i.host not in hosts for i in gang)
        return (filters_need_all and not only_went_along) or not fit.after(()).try_to_spare(gang)

    if not all(map(is_needed, [*gangs_of(going), *([each] for each in movers)])):
        return spare_all(NOT_NEEDED)
    return {each.id: reasons[each.id] for each in (*leaving, *staying) if each.id in planned}
