"""Checks a request's query against the OpenAPI description, which is thus always true."""

import re
from collections.abc import Iterable
from importlib import resources
from typing import Any

import jsonschema
import yaml

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.schema_errors import explained, not_valid, suggestion
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_end, to_seconds

DESCRIPTION: Json = yaml.safe_load(
    resources.files(__package__).joinpath("openapi.yaml").read_text()
)
_LAST_MOMENT = to_seconds("9999-01-01")


def parse_query(path: str, pairs: Iterable[tuple[str, str]]) -> Json:
    """Return the values with their defaults, and times as seconds."""
    known = DESCRIPTION["components"]["parameters"]
    names = [p["$ref"].rpartition("/")[2] for p in DESCRIPTION["paths"][path]["get"]["parameters"]]
    schemas = {name: known[name]["schema"] for name in names if known[name]["in"] == "query"}
    values: Json = {}
    for name, text in pairs:
        if name not in schemas:
            hint = suggestion(name, schemas) or f"; this route takes {', '.join(schemas) or 'none'}"
            raise InvalidParameters(f"{plain(name, 60)}: no such parameter{hint}")
        if name in values:
            raise InvalidParameters(f"{name}: is given twice")
        values[name] = _value(name, text, schemas[name])
    return {name: s["default"] for name, s in schemas.items() if "default" in s} | values


def _value(name: str, text: str, schema: Json) -> Any:
    value: Any = text
    if schema["type"] == "integer" and re.fullmatch(r"-?[0-9]+", text):
        value = int(text)
    elif schema["type"] == "boolean":
        value = {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    elif schema["type"] == "array":
        value = text.split(",")
    for error in jsonschema.Draft202012Validator(schema).iter_errors(value):
        raise InvalidParameters(f"{name}: {explained(error)[1]}")
    if schema.get("format") == "date-time":
        try:
            # In a query, an offset's plus sign that was not escaped arrives as a space.
            read = to_end if name == "until" else to_seconds
            moment = read(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", text.strip()))
        except (ValueError, OverflowError):
            advice = "write a time such as 2026-01-31T12:00:00Z"
            raise InvalidParameters(f"{name}: {not_valid(text, advice)}") from None
        return min(max(moment, 0), _LAST_MOMENT)
    return text.lower() if schema.get("format") == "uuid" else value
