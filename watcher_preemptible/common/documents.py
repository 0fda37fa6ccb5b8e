"""Loads a YAML file that a person wrote. A mistake gets one line that names the file and key."""

import functools
import logging
import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import jsonschema
import yaml

from watcher_preemptible.common.durations import to_duration
from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.schema_errors import explained
from watcher_preemptible.common.text import plain

LOG = logging.getLogger(__name__)

DURATION = {"duration": True, "description": "give seconds, or a duration such as 90s, 10m or 1h"}
"""Added to the schema of a number of seconds, it lets a file give a unit."""

_MAX_BYTES = 1024 * 1024
_MAX_VALUES = 100_000  # Counted with aliases expanded: a few lines can stand for billions.
_TAG = "tag:yaml.org,2002:"

FileName = str | PathLike[str]
KeyPath = Iterable[str | int]


class _Loader(yaml.SafeLoader):
    """Gives only what JSON can hold: a date stays text."""


_Loader.add_constructor(_TAG + "timestamp", lambda _loader, node: node.value)
# YAML 1.1 takes 4e-3 for text.
_Loader.add_implicit_resolver(_TAG + "float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), None)


def load_yaml(file: FileName, schema: Mapping[str, Any]) -> Any:
    """Return the file's content, checked against a JSON schema (draft 7). Keys are always text.

    A rule's ``description`` is the advice for a value that breaks its ``pattern`` or ``anyOf``.
    """
    try:
        with open(file, "rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise mistake(file, (), "is larger than 1 MiB")
        loader = _Loader(data)
        if (root := loader.get_single_node()) is None:
            raise mistake(file, (), "is empty")
        for count, _ in enumerate(_checked_nodes(file, loader, root, ())):
            if count > _MAX_VALUES:
                raise mistake(file, (), f"holds more than {_MAX_VALUES} values")
        content = loader.construct_document(root)
    except OSError as error:
        raise mistake(file, (), error.strerror or str(error)) from None
    except yaml.MarkedYAMLError as error:
        raise mistake(file, (), _syntax_problem(error)) from None
    except yaml.reader.ReaderError as error:
        problem = f"not UTF-8 or UTF-16 text, at position {error.position}"
        raise mistake(file, (), problem) from None
    except RecursionError:
        raise mistake(file, (), "is nested too deeply") from None
    except ValueError as error:
        raise mistake(file, (), f"not valid YAML: {error}") from None
    validator = jsonschema.Draft7Validator(schema)
    for fault in list(validator.iter_errors(content)):
        if fault.path and (meant := _meant(fault)) is not None:
            *parents, key = fault.path
            functools.reduce(operator.getitem, parents, content)[key] = meant
    # A misspelt key is also a missing one, and the misspelling is the better message.
    errors = validator.iter_errors(content)
    if first := min(errors, key=lambda e: e.validator != "additionalProperties", default=None):
        raise mistake(file, *explained(first))
    return content


def mistake(file: FileName, keys: KeyPath, problem: str) -> InvalidFile:
    """Return the error for a problem at ``keys``, such as ``("providers", 0, "zones")``."""
    where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    parts = (plain(file), plain(where.removeprefix("."), 100), plain(problem, 300))
    return InvalidFile(": ".join(part for part in parts if part))


def _checked_nodes(
    file: FileName, loader: _Loader, node: yaml.Node, keys: tuple[str | int, ...]
) -> Iterator[yaml.Node]:
    yield node
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _checked_nodes(file, loader, item, (*keys, index))
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise mistake(file, keys, f"line {line}: a key must be plain text")
            if key.value in seen:
                raise mistake(file, (*keys, key.value), f"is given again on line {line}")
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
            yield from _checked_nodes(file, loader, value, (*keys, key.value))
    elif node.tag in (_TAG + "int", _TAG + "float") and node not in loader.constructed_objects:
        value = loader.construct_object(node)
        if isinstance(value, float) and not math.isfinite(value):
            raise mistake(file, keys, "must be a finite number")  # NaN passes a schema's limits.
        _warn_of_surprise(file, keys, node.value, value)


def _warn_of_surprise(file: FileName, keys: KeyPath, text: str, value: float) -> None:
    """YAML 1.1 counts in base 60 at a colon, and in base 8 after a leading zero."""
    if ":" in text or (re.fullmatch(r"[-+]?0[0-9]+", text) and int(text) != value):
        advice = "write a plain number, put it in quotes, or give a duration as 90s, 10m or 1h"
        LOG.warning("Warning: %s", mistake(file, keys, f"{text} is read as {value}; {advice}"))


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    problem = f"not valid YAML: {error.problem}"
    if mark and "\N{NO-BREAK SPACE}" in (mark.buffer or ""):  # From a web page, and invisible.
        problem += "; look for no-break spaces"
    return f"line {mark.line + 1}: {problem}" if mark else problem


def _meant(error: Any) -> Any:
    """Return what a number in quotes, a duration, or a keyword in another case stands for."""
    text, allowed = error.instance, error.validator_value
    if not isinstance(text, str):
        return None
    if error.validator == "enum":
        return next((word for word in allowed if str(word).lower() == text.lower()), None)
    wants_number = error.validator == "type" and ("number" in allowed or "integer" in allowed)
    if wants_number and error.schema.get("duration") and (seconds := to_duration(text)) is not None:
        return seconds if seconds % 1 else int(seconds)
    if wants_number and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return None
