"""The requests that come before an audit's own, and the victims that are theirs."""

import contextlib
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients, concurrently
from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.demand import Request
from watcher_preemptible.engine.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.readers.servers import is_waiting
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.requests import QueuedRequest


class RequestOver(PreemptibleError):
    """Nothing more may be preempted for a request."""


def check_expiry(parameters: Parameters) -> None:
    if parameters.request_expires_at is not None and time.time() >= parameters.request_expires_at:
        raise RequestOver("the request has expired")


def still_wanted(clients: Clients, parameters: Parameters, just_read: Cloud | None) -> Parameters:
    """Return the parameters for the servers that still wait, or raise :class:`RequestOver`."""
    check_expiry(parameters)
    if not parameters.request_servers:
        return parameters
    seen = just_read.unplaced_ids if just_read else ()
    unseen = [server for server in parameters.request_servers if server not in seen]
    gone = sum(not is_waiting(server) for server in concurrently(clients.server, unseen))
    if gone == len(parameters.request_servers):
        raise RequestOver("the requesting server no longer waits for room")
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
