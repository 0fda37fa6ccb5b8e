"""What a scheduler has decided for a boot. It is all that the boot's audit holds."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from watcher_preemptible.model.request import AmountsByHost
from watcher_preemptible.records.inputs import ActionInputs

LEASE_SECONDS = 15
"""Nobody goes for a request once its scheduler has not renewed it for this long."""

PlannedAction = tuple[str, ActionInputs]
"""An action's type, and its inputs."""


@dataclass(frozen=True)
class BootPlan:
    servers: Sequence[str]
    resources: Mapping[str, int]
    """What each of the servers needs."""
    hosts: Mapping[str, int]
    """The nominated hosts, with the number of servers that each is to take."""
    provider_ids: Mapping[str, str] = field(default_factory=dict)
    """Of every host that the plan touches."""
    actions: Sequence[PlannedAction] = ()
    """There are none if the room is there, or on its way."""
    filters_need_all: bool = False
    """Whether only Nova's filters can tell if its victims are needed, as with NUMA."""
    summary: str = ""
    indicators: Mapping[str, int] = field(default_factory=dict)
    reserved: AmountsByHost = field(default_factory=dict)
    """The room on its hosts that it leaves to other projects' reservations."""

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> "BootPlan":
        listed = json.loads(zlib.decompress(base64.b64decode(stored["actions"])))
        actions = [(kind, ActionInputs.parse(inputs)) for kind, inputs in listed]
        return cls(**{**stored, "actions": actions})

    def stored(self) -> dict[str, Any]:
        # Written out, a hundred victims would fill the 64 kB that Watcher has for parameters.
        listed = json.dumps([(kind, inputs.stored()) for kind, inputs in self.actions])
        return {**vars(self), "actions": base64.b64encode(zlib.compress(listed.encode())).decode()}

    @property
    def displaced(self) -> list[ActionInputs]:
        """Its victims and its moves."""
        return [inputs for _kind, inputs in self.actions if inputs.resource_id]
