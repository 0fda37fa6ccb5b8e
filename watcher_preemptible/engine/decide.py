"""The one function that decides."""

from collections.abc import Collection, Sequence

from watcher_preemptible.engine import explanation
from watcher_preemptible.engine.candidates import Reason, screen
from watcher_preemptible.engine.choice import Choice, left_over, without
from watcher_preemptible.engine.cloud import Cloud, Instance
from watcher_preemptible.engine.decision import Decision, Victim
from watcher_preemptible.engine.demand import Request
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.order import in_order
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.room import Room
from watcher_preemptible.engine.selection import select
from watcher_preemptible.engine.stock import Stock
from watcher_preemptible.engine.targets import Targets
from watcher_preemptible.engine.text import counted, plain


def decide(
    cloud: Cloud, parameters: Parameters, *, only: Collection[str] | None = None
) -> Decision:
    """Choose whom to preempt. With ``only``, choose among the instances with those ids."""
    _check_hosts(cloud, parameters)
    request = parameters.request(cloud.flavors)
    screening = screen(cloud.instances, cloud, parameters)
    dropped = screening.dropped
    candidates = in_order(screening.candidates, parameters.preference, cloud)
    stock = Stock(cloud)
    stock.release(dropped.get(Reason.LEAVING, ()))

    others = candidates
    if only is not None:
        others = [instance for instance in candidates if instance.id not in only]
        candidates = [instance for instance in candidates if instance.id in only]
    dropped[Reason.HELD_FOR_ANOTHER] = held = _serve_earlier(
        cloud.waiting, others, stock, parameters
    )
    candidates = without(candidates, held)

    choice = Choice(cloud, parameters, stock, request, candidates)
    fits_before = choice.room.by_host() if choice.room else {}
    victims = choice.choose(_cap(cloud, parameters))
    outcome = choice.request_outcome(fits_before)
    going = [victim.instance for victim in victims]
    shares = choice.headroom.shares(stock.counted_parts(going) if parameters.drain_hosts else going)

    dropped[Reason.OVER_THE_CAP] = choice.over_the_cap
    dropped[Reason.NOT_NEEDED] = without(left_over(candidates, going), choice.over_the_cap)
    shortfalls = [*explanation.shortfalls(shares, outcome)]
    if not stock.hosts:
        shortfalls.insert(0, "No host in scope is enabled and up.")
    if choice.over_the_cap:
        shortfalls.append(f"The limit holds back {counted(len(choice.over_the_cap), 'victim')}.")
    warnings = [*explanation.warnings(cloud, shares, dropped)]
    if not choice.proven:
        warnings.append("This set of victims is not proven to be the smallest.")
    if staying := _staying_on_drained(cloud, parameters, victims):
        warnings.append(f"The drained hosts keep {counted(staying, 'instance')}.")
    return Decision(
        victims=victims,
        passed_over=_preemptible_among(dropped),
        headroom=shares,
        request=outcome,
        shortfalls=shortfalls,
        warnings=warnings,
        proven=choice.proven,
    )


def _check_hosts(cloud: Cloud, parameters: Parameters) -> None:
    if parameters.drain_hosts:
        unknown = set(parameters.drain_hosts).difference(host.name for host in cloud.hosts)
        if unknown:
            raise InvalidParameters(
                f"drain_hosts: no host in scope is named {plain(min(unknown), 80)}"
            )


def _serve_earlier(
    waiting: Sequence[Request], candidates: list[Instance], stock: Stock, parameters: Parameters
) -> list[Instance]:
    """Give each earlier request its room, and return the candidates that they still need."""
    held: list[Instance] = []
    if waiting:
        candidates = [instance for instance in candidates if instance.host in stock.hosts]
    for request in waiting:
        room = Room(stock, request)
        need = room.need
        victims = select(candidates, Targets(None, room), parameters.victim_selection).victims
        if room.fits < need:
            continue
        stock.release(victims)
        held += victims
        candidates = without(candidates, victims)
        fits = room.by_host()
        planned_first = sorted(fits, key=lambda name: name not in request.planned_hosts)
        for host in [name for name in planned_first for _ in range(fits[name])][:need]:
            room.place(host, stock)
    return held


def _cap(cloud: Cloud, parameters: Parameters) -> int | None:
    caps = [] if parameters.max_preemptions is None else [parameters.max_preemptions]
    if parameters.max_preemptions_per_hour is not None:
        caps.append(max(0, parameters.max_preemptions_per_hour - cloud.preemptions_last_hour))
    return min(caps, default=None)


def _staying_on_drained(cloud: Cloud, parameters: Parameters, victims: Sequence[Victim]) -> int:
    if not (drained := set(parameters.drain_hosts)):
        return 0
    going = sum(victim.instance.host in drained for victim in victims)
    return sum(instance.host in drained for instance in cloud.instances) - going


def _preemptible_among(dropped: dict[Reason, list[Instance]]) -> dict[Reason, list[Instance]]:
    for reason in (Reason.LEAVING, Reason.LEAVING_LATE, Reason.STUCK):
        dropped[reason] = [each for each in dropped.get(reason, ()) if each.flavor.preemptible]
    return {why: dropped[why] for why in Reason if why is not Reason.ON_DEMAND and dropped.get(why)}
