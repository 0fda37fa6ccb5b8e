"""The price file: the seed and fallback of the rates, and the forecast of the risk."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from watcher_preemptible.common.documents import DURATION, SHARE, FileName, load_yaml
from watcher_preemptible.tenants.sections import schema_of

_RATE = {"type": "number", "minimum": 0, "maximum": 1e12}
_POSITIVE = {"type": "number", "exclusiveMinimum": 0, "maximum": 1e12}
_SECONDS = {"type": "integer", **DURATION}
_SHARE = {"type": "number", "exclusiveMinimum": 0, "maximum": 1, **SHARE}
_NAME = {"type": "string", "minLength": 1}
# A section whose lines are all commented out is null.
_SECTION = {"type": ["object", "null"]}
_SHARES = {**_SECTION, "additionalProperties": _SHARE}
_PRICES = {**_SECTION, "additionalProperties": _POSITIVE}


@dataclass(frozen=True)
class Interruption:
    forecast: Annotated[float, _SHARE] = 0.05
    families: Annotated[Mapping[str, float], _SHARES] = field(default_factory=dict)
    history_days: Annotated[float, {**_POSITIVE, "maximum": 366}] = 7
    min_server_hours: Annotated[float, _POSITIVE] = 100
    raised_seconds: Annotated[int, {**_SECONDS, "minimum": 0, "maximum": 86400}] = 900

    @property
    def history_seconds(self) -> float:
        return self.history_days * 86400


@dataclass(frozen=True)
class HashmapNames:
    """Where the rates stand in CloudKitty. A cloud's own ``metrics.yml`` chooses these."""

    flavor_service: Annotated[str, _NAME] = "instance"
    core_service: Annotated[str, _NAME] = "vcpus"
    ram_service: Annotated[str, _NAME] = "memory"
    ram_unit: Annotated[str, {"enum": ["GiB", "MiB"]}] = "GiB"
    period: Annotated[int, {**_SECONDS, "minimum": 1}] = 3600


@dataclass(frozen=True)
class PriceFile:
    core_rate: Annotated[float, _RATE]
    ram_rate: Annotated[float, _RATE]
    spot_fraction: Annotated[float, _SHARE] = 0.4
    flavors: Annotated[Mapping[str, float], _PRICES] = field(default_factory=dict)
    interruption: Annotated[Interruption, schema_of(Interruption, **_SECTION)] = Interruption()
    cloudkitty: Annotated[HashmapNames, schema_of(HashmapNames, **_SECTION)] = HashmapNames()
    path: FileName = ""
    currency: Annotated[str | None, {**_NAME, "maxLength": 32}] = None

    @classmethod
    def load(cls, path: FileName) -> "PriceFile":
        values = _given(load_yaml(path, schema_of(cls)))
        values["interruption"] = Interruption(**_given(values.get("interruption", {})))
        values["cloudkitty"] = HashmapNames(**values.get("cloudkitty", {}))
        return cls(**values, path=path)


def is_url(location: str) -> bool:
    """Return whether prices come from an exporter, and not from a file."""
    return location.startswith(("http://", "https://"))


def _given(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}
