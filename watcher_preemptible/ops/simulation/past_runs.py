"""Writes the ledger's runs of servers as the rows of a workload."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import flavor_of
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.ops.simulation.columns import FROM_VOLUME, RESOURCE

_SIZE_COLUMNS = {"VCPU": "vcpus", "MEMORY_MB": "ram", "DISK_GB": "disk"}


@dataclass(frozen=True)
class PastRun:
    """A time in which a server held the room of one flavor."""

    server_id: str
    project_id: str
    flavor: Flavor
    on_volume: bool
    started: float
    ended: float | None

    @classmethod
    def parse(cls, sent: Json) -> "PastRun":
        return cls(
            server_id=sent["server_id"],
            project_id=sent["project_id"],
            flavor=flavor_of(sent["flavor"]),
            on_volume=sent["on_volume"],
            started=to_seconds(sent["started"]),
            ended=sent["ended"] and to_seconds(sent["ended"]),
        )

    def row(self, since: float, flavors: Mapping[str, Flavor]) -> dict[str, Any]:
        own, arrival = self.flavor, max(self.started, since)
        # A flavor that was made anew under the same name must not lend the server its size.
        reused = flavor_resources(flavors.get(own.name, own)) != flavor_resources(own)
        held = flavor_resources(replace(own, disk=0) if self.on_volume else own)
        return {
            "arrival": to_text(arrival),
            "duration": None if self.ended is None else max(0, round(self.ended - arrival)),
            "flavor": None if reused else own.name,
            "spot": "yes" if own.preemptible else "no",
            "project": self.project_id,
            "id": self.server_id,
            FROM_VOLUME: "yes" if self.on_volume else "no",
            **dict.fromkeys(_SIZE_COLUMNS.values(), 0),
            **{_SIZE_COLUMNS.get(name, RESOURCE + name): amount for name, amount in held.items()},
        }


def past_runs(spans: Iterable[Json]) -> list[PastRun]:
    """Return them earliest first. A move to another host is no new arrival."""
    # A span that ends between two pages comes twice, the second time with its end.
    latest = {(each["server_id"], each["started"], str(each["flavor"])): each for each in spans}
    runs: list[PastRun] = []
    for run in sorted(map(PastRun.parse, latest.values()), key=lambda r: (r.server_id, r.started)):
        last = runs[-1] if runs else None
        # Equal flavors are one object.
        if last and (last.server_id, last.ended, last.flavor) == (
            run.server_id,
            run.started,
            run.flavor,
        ):
            run = replace(runs.pop(), ended=run.ended)
        runs.append(run)
    return sorted(runs, key=lambda each: (each.started, each.server_id))
