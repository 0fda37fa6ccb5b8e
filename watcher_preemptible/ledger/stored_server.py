"""A server as the ledger keeps it: Nova's own answer, and what the follower has noted."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_seconds

_LAUNCHED, _TERMINATED = "OS-SRV-USG:launched_at", "OS-SRV-USG:terminated_at"
_KEPT_KEYS = (
    *("id", "name", "tenant_id", "flavor", "status", "created", "updated", "locked"),
    *("OS-EXT-SRV-ATTR:host", "OS-EXT-AZ:availability_zone", "OS-EXT-STS:task_state"),
    *("os-extended-volumes:volumes_attached", _LAUNCHED, _TERMINATED),
)
# While one of these is under way, Nova may show the new host with the old flavor, or the like.
_CHANGING_TASKS = ("resize_", "migrating", "shelving", "unshelving", "spawning", "rebuild")
_STUCK_SECONDS = 3600


@dataclass(frozen=True)
class Notes:
    """The names are stored keys."""

    mark: list[object] | None = None
    """The server's ``mark`` when its spans were last brought up to date."""
    created: float | None = None
    last_order: str | None = None
    """The request id of the last order that its spans allow for."""
    resumed: float | None = None
    resized: float | None = None
    shelved_by_other_at: float | None = None
    """When it was last shelved, unless its owner did that."""
    shelved_by_owner_at: float | None = None
    """The same, if its owner did."""
    was_watched: bool = True
    """False if it has changed while the ledger was not following the cloud."""
    vanished: list[float] | None = None
    """If Nova has archived it unseen: when it was last known to be there, and first missed."""
    group: Json | None = None
    """Its server group's id, name and project_id. Empty if it has none; ``None`` until asked."""


@dataclass(frozen=True)
class StoredServer:
    body: Json
    notes: Notes = field(default_factory=Notes)

    @staticmethod
    def trimmed(body: Json) -> Json:
        """Return what is kept of Nova's answer. Raises ``CloudUnreadable`` for a down cell's."""
        server = Server.parse(body)
        kept = {key: body[key] for key in _KEPT_KEYS if key in body}
        kept["image"] = server.image_id and {"id": server.image_id}
        # Metadata can hold secrets. Only an exclusion from preemption and the rank need it.
        is_candidate = server.flavor.preemptible and server.status != "DELETED"
        kept["metadata"] = server.metadata if is_candidate else {}
        if not server.host:
            kept["pinned_availability_zone"] = server.pinned_zone
        if server.fault:
            kept["fault"] = {key: body["fault"][key] for key in ("message", "created")}
        return kept

    @cached_property
    def server(self) -> Server:
        return Server.parse(self.body)

    @cached_property
    def flavor_hash(self) -> str:
        text = json.dumps(self.body["flavor"], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @property
    def has_run(self) -> bool:
        return bool(self.body[_LAUNCHED])

    @property
    def ended(self) -> float | None:
        """When it was deleted. Of one that has vanished, only the earliest time is known."""
        if self.notes.vanished:
            return self.notes.vanished[0]
        if self.server.status != "DELETED":
            return None
        return to_seconds(self.body[_TERMINATED] or self.body["updated"])

    @property
    def mark(self) -> list[object]:
        """What changes whenever there may be something to write down."""
        server = self.server
        state = [self.flavor_hash, server.host, server.is_shelved, server.status == "ERROR"]
        return [server.created, self.body[_LAUNCHED], self.ended, *state]

    @property
    def is_pending(self) -> bool:
        """Whether its spans have yet to allow for its present state."""
        return self.notes.mark != self.mark

    def is_changing(self, now: float) -> bool:
        """Return whether Nova is halfway through an order that would end its span."""
        is_busy = (self.server.task_state or "").startswith(_CHANGING_TASKS)
        return is_busy and not self.ended and now - self.server.updated < _STUCK_SECONDS
