"""The price file: the seed and fallback of the rates, and the forecast of the risk."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from watcher_preemptible.yaml_file import FileName, load_yaml

_RATE = {"type": "number", "minimum": 0, "maximum": 1e12}
_POSITIVE = {"type": "number", "exclusiveMinimum": 0, "maximum": 1e12}
_SHARE = {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
_NAME = {"type": "string", "minLength": 1}


def _section(**properties: Any) -> dict[str, Any]:
    # A section whose lines are all commented out is null.
    return {"type": ["object", "null"], "additionalProperties": False, "properties": properties}


_SCHEMA = {
    **_section(
        core_rate=_RATE,
        ram_rate=_RATE,
        spot_fraction=_SHARE,
        flavors={"type": ["object", "null"], "additionalProperties": _POSITIVE},
        interruption=_section(
            forecast=_SHARE,
            families={"type": ["object", "null"], "additionalProperties": _SHARE},
            history_days={**_POSITIVE, "maximum": 366},
            min_server_hours=_POSITIVE,
            raised_seconds={"type": "integer", "minimum": 0, "maximum": 86400},
        ),
        cloudkitty=_section(
            flavor_service=_NAME,
            core_service=_NAME,
            ram_service=_NAME,
            ram_unit={"enum": ["GiB", "MiB"]},
            period={"type": "integer", "minimum": 1},
        ),
    ),
    "type": "object",
    "required": ["core_rate", "ram_rate"],
}


@dataclass(frozen=True)
class Interruption:
    forecast: float = 0.05
    families: Mapping[str, float] = field(default_factory=dict)
    history_days: float = 7
    min_server_hours: float = 100
    raised_seconds: int = 900

    @property
    def history_seconds(self) -> float:
        return self.history_days * 86400

    @property
    def reach_seconds(self) -> float:
        """How far back a preemption can matter."""
        return max(self.history_seconds, self.raised_seconds)


@dataclass(frozen=True)
class HashmapNames:
    """Where the rates stand in CloudKitty. A cloud's own ``metrics.yml`` chooses these."""

    flavor_service: str = "instance"
    core_service: str = "vcpus"
    ram_service: str = "memory"
    ram_unit: str = "GiB"
    period: int = 3600


@dataclass(frozen=True)
class PriceFile:
    core_rate: float
    ram_rate: float
    spot_fraction: float = 0.4
    flavors: Mapping[str, float] = field(default_factory=dict)
    interruption: Interruption = Interruption()
    cloudkitty: HashmapNames = HashmapNames()
    path: FileName = ""

    @classmethod
    def load(cls, path: FileName) -> "PriceFile":
        values = _given(load_yaml(path, _SCHEMA))
        values["interruption"] = Interruption(**_given(values.get("interruption", {})))
        values["cloudkitty"] = HashmapNames(**values.get("cloudkitty", {}))
        return cls(**values, path=path)


def is_url(location: str) -> bool:
    """Return whether prices come from an exporter, and not from a file."""
    return location.startswith(("http://", "https://"))


def _given(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}
