"""The fleet file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from watcher_preemptible.pricing.price_file import is_url
from watcher_preemptible.yaml_file import FileName, load_yaml, mistake

PACK, SPREAD, CHEAPEST = "pack", "spread", "cheapest"

# Nova takes 65,535 characters of base64.
_MAX_USER_DATA = 49149
# A label goes into a tag, which holds 60 characters and neither a comma nor a slash.
_LABEL = {
    "type": ["string", "integer"],
    "pattern": r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}\Z",
    "description": "use at most 40 letters, digits, dots, hyphens and underscores",
}
_NAME = {"type": ["string", "integer"], "minLength": 1}
_NAMES = {**_NAME, "type": ["array", "string", "integer"], "items": _NAME, "uniqueItems": True}
_COUNT = {"type": "integer", "minimum": 0, "maximum": 10_000}
_SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": 86400}
_PROVIDER: dict[str, Any] = {
    "type": "object",
    "additionalProperties": False,
    "required": ["name", "flavors"],
    "properties": {
        "name": _LABEL,
        "flavors": {**_NAMES, "minItems": 1},
        "zones": _NAMES,
        "max_servers": _COUNT,
    },
}
_SCHEMA: dict[str, Any] = {
    "type": "object",
    "additionalProperties": False,
    "required": ["name", "count", "image", "providers"],
    "properties": {
        "name": _LABEL,
        "count": _COUNT,
        "image": _NAME,
        "networks": _NAMES,
        "key_name": _NAME,
        "security_groups": _NAMES,
        "user_data": {"type": "string"},
        "user_data_file": {"type": "string", "minLength": 1},
        "placement": {"enum": [PACK, SPREAD, CHEAPEST]},
        "prices": {"type": "string", "minLength": 1},
        "penalty": {"type": "number", "minimum": 0, "maximum": 1e12},
        "one_job": {"type": "boolean"},
        "backoff_seconds": {"type": "array", "items": _SECONDS, "minItems": 1},
        "young_seconds": {**_COUNT, "maximum": 86400},
        "build_timeout": _SECONDS,
        "providers": {"type": "array", "items": _PROVIDER, "minItems": 1},
    },
}


@dataclass(frozen=True)
class Provider:
    name: str
    flavors: tuple[str, ...]
    zones: tuple[str, ...] = ()
    """Empty leaves the zone to Nova."""
    max_servers: int | None = None


@dataclass(frozen=True)
class Fleet:
    name: str
    count: int
    image: str
    providers: tuple[Provider, ...]
    networks: tuple[str, ...] = ("auto",)
    key_name: str | None = None
    security_groups: tuple[str, ...] = ()
    user_data: bytes = b""
    placement: str = SPREAD
    prices: str | None = None
    penalty: float = 0
    one_job: bool = False
    backoff_seconds: tuple[float, ...] = (15, 30, 60, 120)
    young_seconds: int = 300
    build_timeout: float = 1800
    path: FileName = ""

    @classmethod
    def load(cls, path: FileName) -> "Fleet":
        values = _normalized(load_yaml(path, _SCHEMA))
        values["providers"] = tuple(Provider(**_normalized(each)) for each in values["providers"])
        names = [provider.name for provider in values["providers"]]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise mistake(path, ("providers", index, "name"), f"{name} is used twice")
        if values.get("placement") == CHEAPEST and "prices" not in values:
            raise mistake(path, ["prices"], "is missing; cheapest needs a price file or URL")
        if "prices" in values and not is_url(values["prices"]):
            values["prices"] = str(_beside(path, values["prices"]))
        values["user_data"] = _user_data(path, values)
        values.pop("user_data_file", None)
        return cls(**values, path=path)


def _normalized(values: dict[str, Any]) -> dict[str, Any]:
    """Names become text, even a flavor's id of 42, and one name becomes a list of one."""
    rules = {**_SCHEMA["properties"], **_PROVIDER["properties"]}
    result = {}
    for key, value in values.items():
        if rules[key].get("items") is _NAME:
            value = tuple(map(str, value if isinstance(value, list) else [value]))
        elif rules[key] in (_NAME, _LABEL):
            value = str(value)
        elif rules[key].get("type") == "integer":
            value = int(value)
        result[key] = tuple(value) if isinstance(value, list) else value
    return result


def _beside(path: FileName, name: str) -> Path:
    return Path(path).parent / Path(name).expanduser()


def _user_data(path: FileName, values: dict[str, Any]) -> bytes:
    key, data = "user_data", values.get("user_data", "").encode()
    if "user_data_file" in values:
        key, file = "user_data_file", _beside(path, values["user_data_file"])
        if data:
            raise mistake(path, [key], "give either it or user_data, not both")
        try:
            with file.open("rb") as stream:
                data = stream.read(_MAX_USER_DATA + 1)
        except OSError as error:
            raise mistake(path, [key], f"{file}: {error.strerror}") from None
    if len(data) > _MAX_USER_DATA:
        raise mistake(path, [key], f"Nova takes at most {_MAX_USER_DATA} bytes")
    return data
