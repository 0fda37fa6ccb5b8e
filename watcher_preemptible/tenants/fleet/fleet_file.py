"""The fleet file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from watcher_preemptible.common.documents import DURATION, FileName, load_yaml, mistake
from watcher_preemptible.tenants.pricing.price_file import is_url
from watcher_preemptible.tenants.sections import schema_of
from watcher_preemptible.workflow.guest_notice import ACTION_KEY, TIME_KEY

PACK, SPREAD, CHEAPEST = "pack", "spread", "cheapest"

# Nova takes 65,535 characters of base64.
_MAX_USER_DATA = 49149
# A label goes into a tag, which holds 60 characters and neither a comma nor a slash.
_LABEL = {
    "type": "string",
    "pattern": r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}\Z",
    "description": "use at most 40 letters, digits, dots, hyphens and underscores",
}
_NAME = {"type": "string", "minLength": 1}
_NAMES = {**_NAME, "type": ["array", "string"], "items": _NAME, "uniqueItems": True}
_COUNT = {"type": "integer", "minimum": 0, "maximum": 10_000}
_SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": 86400, **DURATION}
_LIST = {"type": "array", "minItems": 1}
_FLAG = {"type": "boolean"}
_SIZE = r"^0*([1-9][0-9]{0,5}) ?([Gg]([Ii]?[Bb])?|Gi)?\Z"
_GIBIBYTES = {
    "anyOf": [
        {"type": "integer", "minimum": 1, "maximum": 999_999},
        {"type": "string", "pattern": _SIZE},
    ],
    "readAs": {"type": "integer"},
    "description": "give whole GiB, such as 20 or 20G",
}
_METADATA_VALUE = {"type": "string", "maxLength": 255}


@dataclass(frozen=True)
class FleetVolume:
    """Nova makes one for each server, and deletes it with the server."""

    size: Annotated[int, _GIBIBYTES]
    type: Annotated[str | None, _NAME] = None
    boot: Annotated[bool, _FLAG] = False


@dataclass(frozen=True)
class FleetProvider:
    name: Annotated[str, _LABEL]
    flavors: Annotated[tuple[str, ...], {**_NAMES, "minItems": 1}]
    zones: Annotated[tuple[str, ...], _NAMES] = ()
    """Empty leaves the zone to Nova."""
    max_servers: Annotated[int | None, _COUNT] = None


@dataclass(frozen=True, kw_only=True)
class Fleet:
    name: Annotated[str, _LABEL]
    count: Annotated[int, _COUNT]
    image: Annotated[str, _NAME]
    networks: Annotated[tuple[str, ...], _NAMES] = ("auto",)
    key_name: Annotated[str | None, _NAME] = None
    security_groups: Annotated[tuple[str, ...], _NAMES] = ()
    user_data: Annotated[bytes, {"type": "string"}] = b""
    user_data_file: Annotated[str | None, _NAME] = field(default=None, compare=False)
    metadata: Annotated[
        Mapping[str, str], {"type": "object", "additionalProperties": _METADATA_VALUE}
    ] = field(default_factory=dict)
    volumes: Annotated[
        tuple[FleetVolume, ...], {"type": "array", "items": schema_of(FleetVolume)}
    ] = ()
    server_group: Annotated[str | None, _NAME] = None
    placement: Annotated[str, {"enum": [PACK, SPREAD, CHEAPEST]}] = SPREAD
    prices: Annotated[str | None, _NAME] = None
    penalty: Annotated[float, {"type": "number", "minimum": 0, "maximum": 1e12}] = 0
    one_job: Annotated[bool, _FLAG] = False
    return_to_spot: Annotated[bool, _FLAG] = False
    return_seconds: Annotated[float, _SECONDS] = 600
    backoff_seconds: Annotated[tuple[float, ...], {**_LIST, "items": _SECONDS}] = (15, 30, 60, 120)
    young_seconds: Annotated[int, {**_COUNT, "maximum": 86400, **DURATION}] = 300
    build_timeout: Annotated[float, _SECONDS] = 1800
    providers: Annotated[tuple[FleetProvider, ...], {**_LIST, "items": schema_of(FleetProvider)}]
    path: FileName = ""

    @classmethod
    def load(cls, path: FileName) -> "Fleet":
        values = _normalized(load_yaml(path, schema_of(cls)), cls)
        providers = (_normalized(each, FleetProvider) for each in values["providers"])
        values["providers"] = tuple(FleetProvider(**each) for each in providers)
        names = [provider.name for provider in values["providers"]]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise mistake(path, ("providers", index, "name"), f"{name} is used twice")
        if values.get("return_to_spot") and values.get("one_job"):
            problem = (
                "would cut jobs short; with one_job, the fleet returns to spot as its jobs finish"
            )
            raise mistake(path, ["return_to_spot"], problem)
        if "prices" in values and not is_url(values["prices"]):
            values["prices"] = str(_beside(path, values["prices"]))
        values["user_data"] = _user_data(path, values)
        _check_metadata(path, values.get("metadata", {}))
        values["volumes"] = _volumes(path, values.get("volumes", ()))
        return cls(**values, path=path)


def _normalized(values: dict[str, Any], section: type) -> dict[str, Any]:
    """Return the values as the section's fields hold them. One name becomes a list of one."""
    rules = schema_of(section)["properties"]
    result = {}
    for key, value in values.items():
        if rules[key].get("items") is _NAME and isinstance(value, str):
            value = [value]
        elif rules[key] is _GIBIBYTES and isinstance(value, str):
            value = int(re.sub(_SIZE, r"\1", value))
        result[key] = tuple(value) if isinstance(value, list) else value
    return result


def _check_metadata(path: FileName, given: Mapping[str, str]) -> None:
    for key in given:
        if not re.fullmatch(r"[A-Za-z0-9_:. -]{1,255}", key):
            problem = "Nova takes keys of at most 255 letters, digits, spaces and the signs -_:."
            raise mistake(path, ("metadata", key), problem)
        if key in (ACTION_KEY, TIME_KEY):  # Every new server would look preempted.
            raise mistake(path, ("metadata", key), "is kept for the notice of a preemption")


def _volumes(path: FileName, given: Iterable[dict[str, Any]]) -> tuple[FleetVolume, ...]:
    volumes = tuple(FleetVolume(**_normalized(each, FleetVolume)) for each in given)
    roots = [index for index, volume in enumerate(volumes) if volume.boot]
    if len(roots) > 1:
        raise mistake(path, ("volumes", roots[1], "boot"), "a server boots from only one volume")
    return volumes


def _beside(path: FileName, name: str) -> Path:
    return Path(path).parent / Path(name).expanduser()


def _user_data(path: FileName, values: dict[str, Any]) -> bytes:
    key, data = "user_data", str(values.get("user_data", "")).encode()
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
