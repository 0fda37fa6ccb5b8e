"""What Nova's answers hold, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypedDict

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import Flavor

_HOST = "OS-EXT-SRV-ATTR:host"
_VOLUMES = "os-extended-volumes:volumes_attached"


class Aggregate(TypedDict):
    id: int
    name: str
    hosts: list[str]
    availability_zone: str | None
    metadata: dict[str, str]


class ServerGroupListing(TypedDict):
    id: str
    policy: str
    rules: dict[str, int | str]
    members: list[str]


@dataclass(slots=True)
class Server:
    id: str
    name: str
    project_id: str
    host: str | None
    flavor: Flavor
    status: str
    task_state: str | None
    created: float
    updated: float
    metadata: Mapping[str, str]
    locked: bool = False
    image_id: str | None = None
    pinned_zone: str | None = None
    fault: str | None = None
    zone: str | None = None
    node: str | None = None
    host_status: str | None = None
    volumes: tuple[str, ...] = ()
    has_lasting_volume: bool = False
    """Whether a volume of its would outlive it."""
    launched: float = 0
    """When it last started on a new disk: after its build, a resize, an unshelve or a rebuild."""

    @property
    def is_shelved(self) -> bool:
        """Offloaded or not."""
        return self.status.startswith("SHELVED")

    @property
    def is_leaving(self) -> bool:
        return bool(self.task_state and self.task_state.startswith(("deleting", "shelving")))

    @classmethod
    def parse(cls, body: Json) -> "Server":
        if body["status"] == "UNKNOWN" and "name" not in body:
            raise CloudUnreadable(f"the cell of server {body['id']} is down")
        if _HOST not in body or "extra_specs" not in body["flavor"]:
            raise CloudUnreadable("Nova hides servers' hosts or flavors: the admin role is needed")
        volumes = body.get(_VOLUMES, ())
        return cls(
            *(body["id"], body["name"], body["tenant_id"], body[_HOST], flavor_of(body["flavor"])),
            *(body["status"], body["OS-EXT-STS:task_state"]),
            *(to_seconds(body["created"]), to_seconds(body["updated"])),
            metadata=body["metadata"],
            locked=body["locked"],
            image_id=body["image"]["id"] if body["image"] else None,
            pinned_zone=body.get("pinned_availability_zone"),
            fault=body.get("fault", {}).get("message"),
            zone=body.get("OS-EXT-AZ:availability_zone"),
            node=body.get("OS-EXT-SRV-ATTR:hypervisor_hostname"),
            host_status=body.get("host_status"),
            volumes=tuple(each["id"] for each in volumes),
            has_lasting_volume=not all(each["delete_on_termination"] for each in volumes),
            launched=to_seconds(body["OS-SRV-USG:launched_at"] or body["created"]),
        )


@dataclass(frozen=True, slots=True)
class InstanceAction:
    """An order that Nova has carried out, or is carrying out."""

    kind: str
    project_id: str | None
    """Of whoever gave it. Nova's own have none, such as the stop of a guest that it finds off."""
    began: float
    ended: float
    """When its latest step ended, or else when it began."""


@dataclass(frozen=True, slots=True)
class Migration:
    id: str
    """Under it, Placement holds the server's room on the source."""
    number: int
    status: str

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "error", "failed", "cancelled")

    @property
    def has_begun(self) -> bool:
        """Whether its source has started on it, or it is over."""
        return self.status not in ("accepted", "queued")

    @property
    def can_be_aborted(self) -> bool:
        return self.status in ("queued", "preparing", "running")


@dataclass(slots=True)
class ComputeService:
    id: str
    host: str
    zone: str
    enabled: bool
    up: bool
    last_heartbeat: float | None
    """``None`` if it never reported, or if an operator says that it is down."""

    @classmethod
    def parse(cls, body: Json) -> "ComputeService":
        if body["status"] == "UNKNOWN":
            raise CloudUnreadable(f"the cell of host {body['host']} is down")
        heard = None if body["forced_down"] else body["updated_at"]
        enabled, up = body["status"] == "enabled", body["state"] == "up"
        return cls(body["id"], body["host"], body["zone"], enabled, up, heard and to_seconds(heard))


def flavor_of(body: Json) -> Flavor:
    """Read a flavor, or a server's copy of one. Equal ones are mostly the same object."""
    name = body.get("original_name") or body["name"]
    ephemeral = body.get("ephemeral", body.get("OS-FLV-EXT-DATA:ephemeral"))
    sizes = body["vcpus"], body["ram"], body["disk"], ephemeral, body["swap"] or 0
    return _flavor(name, sizes, tuple(body.get("extra_specs", {}).items()), body.get("id"))


@lru_cache(maxsize=4096)
def _flavor(
    name: str,
    sizes: tuple[int, int, int, int, int],
    extra_specs: tuple[tuple[str, str], ...],
    flavor_id: str | None,
) -> Flavor:
    return Flavor(name, *sizes, extra_specs=dict(extra_specs), id=flavor_id)
