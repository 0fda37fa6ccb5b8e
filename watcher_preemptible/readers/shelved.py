"""Finds the instances that we shelved, and decides on them with a fresh cloud."""

import time
from collections.abc import Collection
from dataclasses import replace

from watcher_preemptible.clients import Clients, Json, concurrently, reading
from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.decision import LIFETIME
from watcher_preemptible.engine.demand import Demand, flavor_traits
from watcher_preemptible.engine.flavor import SHELVE
from watcher_preemptible.engine.resumption import (
    Resumption,
    ResumptionParameters,
    Shelved,
    decide_resumption,
)
from watcher_preemptible.engine.times import to_seconds
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.readers.servers import TASK_STATE, InstanceBuilder, is_waiting
from watcher_preemptible.records.model import RESUME_TYPE, ActionRecord
from watcher_preemptible.records.requests import queued_requests

_SHOWS_PINNED_ZONE = "2.96"
# How far apart our record and Nova's can be: a slow call, and the clocks of two machines.
_SAME_SHELVE_SECONDS = 120


def plan_resumption(
    reader: LiveReader,
    scope: Scope,
    parameters: ResumptionParameters,
    only: Collection[str] | None = None,
) -> Resumption:
    """Decide whom to resume now. With ``only``, choose among the servers with those ids."""
    clients = reader.clients
    builder = InstanceBuilder({}, scope)
    listed = clients.nova_list(
        "/servers/detail", "servers", _SHOWS_PINNED_ZONE, all_tenants=1, status="SHELVED_OFFLOADED"
    )
    servers = [
        server
        for server in listed
        if builder.flavor_of(server).preemptible
        and not scope.protection(server)
        and (only is None or server["id"] in only or server[TASK_STATE])
    ]
    shelved = [
        _shelved(server, record, builder)
        for server, record in _shelved_by_us(reader, servers)
        # It has had its time; bringing it back would only end it again.
        if record.inputs.get("cause") != LIFETIME
    ]
    if not shelved:
        return Resumption([], [])
    # One that is returning is counted twice once it holds its allocation, which errs safely.
    cloud = (
        reader.read(scope) if CPU_TIME in parameters.percentages else reader.read_capacity(scope)
    )
    shelved = _within(cloud, scope, shelved)
    if _someone_waits(reader):
        return Resumption([], [(each, "an on-demand server waits for room") for each in shelved])
    failed = reader.activity().failed(RESUME_TYPE)
    result = decide_resumption(
        cloud, [each for each in shelved if each.id not in failed], parameters
    )
    given_up = [
        (each, "its resumption failed in the last hour") for each in shelved if each.id in failed
    ]
    return replace(result, passed_over=result.passed_over + given_up)


def _shelved_by_us(reader: LiveReader, servers: list[Json]) -> list[tuple[Json, ActionRecord]]:
    """Pair servers with our record of their last shelve. Nova must name us as its author."""
    with reading("Keystone"):
        us = reader.clients.session.get_user_id()
    last = concurrently(lambda server: _last_shelve(reader.clients, server["id"]), servers)
    moments = {
        server["id"]: to_seconds(shelve["start_time"])
        for server, shelve in zip(servers, last, strict=True)
        if shelve and shelve["user_id"] == us
    }
    if not moments:
        return []
    records = {
        record.server_id: record
        for record in reader.records.actions_since(min(moments.values()) - _SAME_SHELVE_SECONDS)
        if record.action == SHELVE
        and record.server_id in moments
        and abs((record.done_at or 0) - moments[record.server_id]) <= _SAME_SHELVE_SECONDS
        and "resources" in record.inputs
    }
    return [(server, records[server["id"]]) for server in servers if server["id"] in records]


def _last_shelve(clients: Clients, server_id: str) -> Json | None:
    actions = clients.nova_list(f"/servers/{server_id}/os-instance-actions", "instanceActions")
    return next((action for action in actions if action["action"] == "shelve"), None)


def _shelved(server: Json, record: ActionRecord, builder: InstanceBuilder) -> Shelved:
    flavor = builder.flavor_of(server)
    return Shelved(
        id=server["id"],
        name=server["name"],
        flavor=flavor,
        demand=Demand.of_resources(record.inputs["resources"], flavor_traits(flavor)),
        shelved_at=record.done_at or record.updated,
        project_id=server["tenant_id"],
        former_host=record.inputs["host"],
        zone=server["pinned_availability_zone"],
        returning=bool(server[TASK_STATE]),
    )


def _within(cloud: Cloud, scope: Scope, shelved: list[Shelved]) -> list[Shelved]:
    hosts = {host.name for host in cloud.hosts}
    return [each for each in shelved if each.former_host in hosts or not scope.limits_hosts]


def _someone_waits(reader: LiveReader) -> bool:
    queue = queued_requests(reader.records, time.time())
    servers = [server for queued in queue for server in queued.parameters.request_servers]
    return any(map(is_waiting, concurrently(reader.clients.server, servers)))
