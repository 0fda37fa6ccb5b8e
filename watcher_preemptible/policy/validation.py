"""Checks parameters against a schema, with one-line errors that name the parameter."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import jsonschema
import os_resource_classes

from watcher_preemptible.common.durations import to_percentage
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.schema_errors import explained, not_valid, suggestion
from watcher_preemptible.common.text import plain
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.policy.schema import PREEMPTION, RESERVATION, RESUMPTION, Schema

_CLASS_OF_PERCENTAGE = {
    "cpu_free_percentage": "VCPU",
    "ram_free_percentage": "MEMORY_MB",
    "disk_free_percentage": "DISK_GB",
    "cpu_time_free_percentage": CPU_TIME,
}
_RULES = {**PREEMPTION["properties"], **RESUMPTION["properties"], **RESERVATION["properties"]}
_PERCENTAGES = {name for name in _RULES if name.endswith("_percentage")}
_VALIDATORS = {name: jsonschema.Draft4Validator(rule) for name, rule in _RULES.items()}


def validated(values: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Return the values as the schema wants them, with its defaults.

    Raises :class:`InvalidParameters`.
    """
    properties = schema["properties"]
    values = {
        name: _read_percentage(name, value) if name in properties.keys() & _PERCENTAGES else value
        for name, value in values.items()
    }
    for name, value in values.items():
        if name not in properties:
            hint = suggestion(name, properties)
            raise InvalidParameters(f"{plain(name, 60)}: no such parameter{hint}")
        for error in _VALIDATORS[name].iter_errors(value):
            raise InvalidParameters(f"{name}: {explained(error, _RULES[name]['description'])[1]}")
    if missing := [name for name in schema.get("required", ()) if name not in values]:
        raise InvalidParameters(f"{missing[0]}: is missing. {_RULES[missing[0]]['description']}")
    for rule in schema.get("allOf", ()):
        if values.keys().isdisjoint(targets := [each["required"][0] for each in rule["anyOf"]]):
            raise InvalidParameters(f"no target: set one of {', '.join(targets)}")
    defaults = {name: rule["default"] for name, rule in properties.items() if "default" in rule}
    return {**defaults, **values}


def _read_percentage(name: str, value: Any) -> Any:
    """Turn ``12.5`` or ``20%`` from text into a number, alone or for each resource class."""
    if _RULES[name]["type"] == "number":
        return _percentage_number(name, value)
    if isinstance(value, dict):
        return {key: _percentage_number(name, each) for key, each in value.items()}
    return value


def _percentage_number(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if (number := to_percentage(value)) is None:
        raise invalid(name, value, "give a percentage from 0 to 100, such as 12.5 or 20%")
    return number


def invalid(name: str, value: object, advice: str) -> InvalidParameters:
    return InvalidParameters(f"{name}: {not_valid(value, advice)}")


def resource_class(name: str, text: str) -> str:
    """Return the resource class that parameter ``name`` spells as ``text``."""
    upper = str(text).strip().upper()
    if upper in os_resource_classes.STANDARDS or re.fullmatch(r"CUSTOM_[A-Z0-9_]+", upper):
        return upper
    raise invalid(name, text, "name a standard resource class, such as VCPU, or a CUSTOM_ one")


def exact(name: str, number: float) -> Fraction:
    """Return the decimal that was typed, not its nearest binary fraction."""
    if not math.isfinite(number):  # NaN passes a schema's minimum and maximum.
        raise invalid(name, number, "must be a number from 0 to 100")
    return Fraction(str(number))


def percentages(values: Mapping[str, Any]) -> dict[str, Fraction]:
    """Return the share to keep free of each class. All targets hold, so the larger of two wins."""
    name = "resource_free_percentage"
    asked = [(resource_class(name, key), exact(name, n)) for key, n in values.get(name, {}).items()]
    asked += [
        (_CLASS_OF_PERCENTAGE[name], exact(name, values[name]))
        for name in _CLASS_OF_PERCENTAGE
        if name in values
    ]
    return dict(sorted(asked))
