"""What keeps the spot servers that a request would need."""

from collections.abc import Mapping, Sequence

from watcher_preemptible.engine.candidates import Reason, filter_candidates
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud, Instance
from watcher_preemptible.policy.parameters import Parameters


def hindrances(cloud: Cloud, parameters: Parameters) -> Mapping[Reason, Sequence[Instance]]:
    """Return the spot servers that are no candidates, on the hosts where that costs the room.

    There are none if the candidates suffice, or if not even all spot servers would.
    """
    request = parameters.request(cloud.flavors)
    assert request
    candidates, dropped = filter_candidates(cloud.instances, cloud, parameters)
    usage = Usage(cloud).after([*dropped.pop(Reason.LEAVING, ()), *candidates])
    dropped.pop(Reason.ON_DEMAND, None)
    kept = [each for some in dropped.values() for each in some]
    now, at_best = RequestFit(usage, request), RequestFit(usage.after(kept), request)
    if now.met or not at_best.met:
        return {}
    room_now = now.by_host()
    gaining = {host for host, fits in at_best.by_host().items() if fits > room_now.get(host, 0)}
    in_the_way = {why: [i for i in some if i.host in gaining] for why, some in dropped.items()}
    return {why: some for why, some in in_the_way.items() if some}
