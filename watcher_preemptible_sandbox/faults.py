"""Make the fake hypervisor slow, hang or fail. It reads its faults from a file."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from watcher_preemptible_sandbox.settings import Settings, replace_file

EVERYWHERE = "*"


@dataclass(frozen=True)
class Faults:
    """Delays are in seconds. ``math.inf`` hangs, until the delay is set lower."""

    spawn_delay: float = 0
    destroy_delay: float = 0
    snapshot_delay: float = 0
    #: How long the guest takes to shut down when asked; Nova's own time limit cuts it short.
    shutdown_delay: float = 0
    #: How long a resize, a cold migration or a live migration takes.
    migration_delay: float = 0
    #: Whether the destination refuses a live migration.
    precheck_fails: bool = False
    spawn_fails: bool = False
    destroy_fails: bool = False
    snapshot_fails: bool = False


def set_faults(settings: Settings, target: str, **values: Any) -> None:
    """Set faults for a server's id, a host's name, or EVERYWHERE."""
    dataclasses.replace(Faults(), **values)  # Refuses a misspelt fault.
    stored = _stored(settings)
    stored.setdefault(target, {}).update(values)
    replace_file(settings.data("faults.json"), json.dumps(stored))


def clear(settings: Settings) -> None:
    settings.data("faults.json").unlink(missing_ok=True)


def read(settings: Settings, host: str, server_id: str) -> Faults:
    stored = _stored(settings)
    return Faults(**stored.get(EVERYWHERE, {}) | stored.get(host, {}) | stored.get(server_id, {}))


def _stored(settings: Settings) -> dict[str, dict[str, Any]]:
    try:
        return dict(json.loads(settings.data("faults.json").read_bytes()))
    except FileNotFoundError:
        return {}
