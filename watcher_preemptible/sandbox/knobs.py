"""Knobs that make fake guests slow or faulty. They are kept in a file, which the driver reads."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.sandbox.settings import Settings, replace_file

EVERYWHERE = "*"


@dataclass(frozen=True)
class Knobs:
    """Delays are in seconds. ``math.inf`` hangs, until the knob is turned down again."""

    spawn_delay: float = 0
    destroy_delay: float = 0
    snapshot_delay: float = 0
    #: How long the guest takes to shut down when asked; Nova's own time limit cuts it short.
    shutdown_delay: float = 0
    #: How long a resize, a cold migration or a live migration takes.
    migration_delay: float = 0
    spawn_fails: bool = False
    destroy_fails: bool = False
    snapshot_fails: bool = False


def turn(settings: Settings, target: str, **values: Any) -> None:
    """Set knobs for a server's id, a host's name, or EVERYWHERE."""
    dataclasses.replace(Knobs(), **values)  # Refuses a misspelt knob.
    stored = _stored(settings)
    stored.setdefault(target, {}).update(values)
    replace_file(settings.data("knobs.json"), json.dumps(stored))


def clear(settings: Settings) -> None:
    settings.data("knobs.json").unlink(missing_ok=True)


def read(settings: Settings, host: str, server_id: str) -> Knobs:
    stored = _stored(settings)
    return Knobs(**stored.get(EVERYWHERE, {}) | stored.get(host, {}) | stored.get(server_id, {}))


def _stored(settings: Settings) -> dict[str, dict[str, Any]]:
    try:
        return json.loads(settings.data("knobs.json").read_bytes())
    except FileNotFoundError:
        return {}
