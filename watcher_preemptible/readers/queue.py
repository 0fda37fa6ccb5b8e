"""The requests that come before an audit's own, and the victims that are theirs."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Operation, Request
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.requests import QueuedRequest


def is_waiting(server: Server, providers: Collection[str], up: Collection[str]) -> bool:
    """Return whether Nova still lacks a host for a server that holds room on those providers.

    The scheduler's claim comes well before the task state changes, and is the end of the wait.
    """
    operation = Operation.of(server.task_state)
    if operation is Operation.EVACUATION:  # It keeps what it holds on its dead host.
        return not any(provider in up for provider in providers)
    return operation not in (None, Operation.MIGRATION) and not providers


def still_waiting(clients: Clients, server_ids: Collection[str]) -> set[str]:
    def waits(server_id: str) -> bool:
        if not (server := clients.nova.server(server_id)):
            return False
        held = clients.placement.allocations_of(server_id)
        evacuating = Operation.of(server.task_state) is Operation.EVACUATION
        hypervisors = filter(None, map(clients.nova.hypervisor, held if evacuating else ()))
        return is_waiting(server, held, [h["id"] for h in hypervisors if h["state"] == "up"])

    answers = clients.concurrently(waits, server_ids)
    return {server_id for server_id, yes in zip(server_ids, answers, strict=True) if yes}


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
            action.inputs.started_at and (action.unfinished or action.done_at)
            for action in queued.actions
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
                hosts = frozenset(str(action.inputs.host) for action in queued.actions)
                kept = queued.boot_plan.reserved if queued.boot_plan else {}
                requests.append(replace(request, count=count, planned_hosts=hosts, reserved=kept))
                planned += [a for a in queued.actions if a.unfinished and not a.inputs.started_at]
    return requests, planned
