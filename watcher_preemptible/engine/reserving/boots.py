"""The room that waiting boots will take before any reservation can."""

from collections.abc import Sequence

from watcher_preemptible.engine.taken import with_room_taken
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.request import Request


def after_boots(cloud: Cloud, waiting: Sequence[Request]) -> Cloud:
    """Return a cloud in which those requests have landed that fit without further victims."""
    usage = Usage(cloud).after(each for each in cloud.instances if each.is_going)
    taken = []
    for request in waiting:
        if (fit := RequestFit(usage, request)).met:
            each = dict(zip(fit.classes, fit.amounts, strict=True))
            for host, count in fit.place_all(usage, request.planned_hosts).items():
                taken.append((host, {name: count * amount for name, amount in each.items()}))
    return with_room_taken(cloud, taken)
