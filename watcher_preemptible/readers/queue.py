"""The requests that come before an audit's own, and the victims that are theirs."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients, concurrently
from watcher_preemptible.engine.demand import Request
from watcher_preemptible.engine.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.readers.servers import is_waiting
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.requests import QueuedRequest


class RequestOver(PreemptibleError):
    """Nothing more may be preempted for a request."""


def still_wanted(clients: Clients, parameters: Parameters, now: float) -> Parameters:
    """Return the parameters for the servers that still wait, or raise :class:`RequestOver`."""
    if parameters.request_expires_at is not None and now >= parameters.request_expires_at:
        raise RequestOver("the request has expired")
    if not parameters.request_servers:
        return parameters
    waiting = sum(map(is_waiting, concurrently(clients.server, parameters.request_servers)))
    if not waiting:
        raise RequestOver("the requesting server no longer waits for room")
    gone = len(parameters.request_servers) - waiting
    return replace(parameters, request_count=max(1, parameters.request_count - gone))


def ahead_of(own: Parameters, queue: Sequence[QueuedRequest]) -> list[QueuedRequest]:
    """Return the other requests, up to this one or to the last that is preempting.

    Those in between count on what the victims before them leave over. Without them, that room
    would seem free, and this request's own victims needless.
    """
    ahead: list[QueuedRequest] = []
    end = None
    for queued in queue:
        if set(queued.parameters.request_servers) & set(own.request_servers):
            end = len(ahead)
            continue
        ahead.append(queued)
        # One whose victims were all spared does not count, or two could wait for each other.
        if end is not None and any(
            action.started_at and (action.unfinished or action.done_at) for action in queued.actions
        ):
            end = len(ahead)
    return ahead[:end]


def unserved(
    ahead: Sequence[QueuedRequest], waiting_ids: Collection[str], flavors: Mapping[str, Flavor]
) -> tuple[list[Request], list[ActionRecord]]:
    """Return the requests whose servers still wait, and their victims that are not yet claimed."""
    requests, planned = [], []
    for queued in ahead:
        count = sum(server in waiting_ids for server in queued.parameters.request_servers)
        with contextlib.suppress(InvalidParameters):  # Its own audit says what is wrong.
            if count and (request := queued.parameters.request(flavors)):
                hosts = frozenset(action.inputs["host"] for action in queued.actions)
                requests.append(replace(request, count=count, planned_hosts=hosts))
                planned += [a for a in queued.actions if a.unfinished and not a.started_at]
    return requests, planned
