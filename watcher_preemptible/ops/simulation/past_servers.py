"""Writes Nova's records of its servers, deleted ones too, as the rows of a workload."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova import NovaApi
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.ops.simulation.row_flavors import FROM_VOLUME, RESOURCE

_SIZE_COLUMNS = {"VCPU": "vcpus", "MEMORY_MB": "ram", "DISK_GB": "disk"}


@dataclass(frozen=True)
class PastServer:
    server: Server
    launched: bool
    ended: float | None
    """When it gave up its room."""

    @classmethod
    def parse(cls, body: Json) -> "PastServer":
        server, ended = Server.parse(body), None
        if server.status in ("DELETED", "SHELVED_OFFLOADED"):
            terminated = body["OS-SRV-USG:terminated_at"]
            ended = to_seconds(terminated) if terminated else server.updated
        return cls(server, bool(body["OS-SRV-USG:launched_at"]), ended)

    def row(self, since: float, flavors: Mapping[str, Flavor]) -> dict[str, Any]:
        server, own = self.server, self.server.flavor
        arrival = max(server.created, since)
        # A flavor that was made anew under the same name must not lend the server its size.
        reused = flavor_resources(flavors.get(own.name, own)) != flavor_resources(own)
        held = flavor_resources(own if server.image_id else replace(own, disk=0))
        return {
            "arrival": to_text(arrival),
            "duration": None if self.ended is None else max(0, round(self.ended - arrival)),
            "flavor": None if reused else own.name,
            "spot": "yes" if own.preemptible else "no",
            "project": server.project_id,
            "id": server.id,
            FROM_VOLUME: "no" if server.image_id else "yes",
            **dict.fromkeys(_SIZE_COLUMNS.values(), 0),
            **{_SIZE_COLUMNS.get(name, RESOURCE + name): amount for name, amount in held.items()},
        }


def listed_since(nova: NovaApi, since: float, *more: Json) -> dict[str, Json]:
    """Return by id the servers that are there, match one ``more`` query, or changed since then."""
    # Those that are there come first: one that is deleted meanwhile is then among the changes.
    queries: tuple[Json, ...] = {}, *more, {"changes-since": to_text(since)}
    return {
        body["id"]: body
        for query in queries
        for body in nova.listing("/servers/detail", "servers", all_tenants=1, **query)
    }


def past_servers(nova: NovaApi, since: float) -> list[PastServer]:
    """Return the servers that were there at some time since then, oldest first."""
    found = map(PastServer.parse, listed_since(nova, since).values())
    recent = (each for each in found if each.ended is None or each.ended >= since)
    return sorted(recent, key=lambda each: (each.server.created, each.server.id))
