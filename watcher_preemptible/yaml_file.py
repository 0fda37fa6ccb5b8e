"""Loads a YAML file that a person wrote. A mistake gets one line that names the file and key."""

import difflib
import functools
import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import jsonschema
import yaml

from watcher_preemptible.engine.errors import InvalidFile
from watcher_preemptible.engine.text import plain

_MAX_BYTES = 1024 * 1024
_MAX_VALUES = 100_000  # Counted with aliases expanded: a few lines can stand for billions.
_TAG = "tag:yaml.org,2002:"
_TYPE_WORDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "empty",
    "number": "a number",
    "object": "a mapping of keys to values",
    "string": "text",
}
_RULE_WORDS = {
    "minimum": "be at least {}",
    "exclusiveMinimum": "be more than {}",
    "maximum": "be at most {}",
    "minItems": "list at least {}",
    "maxItems": "list at most {}",
    "minLength": "have a length of at least {}",
    "maxLength": "have a length of at most {}",
    "uniqueItems": "list nothing twice",
}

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
        raise mistake(file, *_explained(first))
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
    elif node.tag == _TAG + "float" and not math.isfinite(loader.construct_object(node)):
        raise mistake(file, keys, "must be a finite number")  # NaN passes a schema's limits.


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    problem = f"not valid YAML: {error.problem}"
    if mark and "\N{NO-BREAK SPACE}" in (mark.buffer or ""):  # From a web page, and invisible.
        problem += "; look for no-break spaces"
    return f"line {mark.line + 1}: {problem}" if mark else problem


def _meant(error: Any) -> Any:
    """Return what a number in quotes, or a keyword in another letter case, stands for."""
    text, allowed = error.instance, error.validator_value
    if not isinstance(text, str):
        return None
    if error.validator == "enum":
        return next((word for word in allowed if str(word).lower() == text.lower()), None)
    wants_number = error.validator == "type" and ("number" in allowed or "integer" in allowed)
    if wants_number and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return None


def _explained(error: Any) -> tuple[KeyPath, str]:
    keys, rule, limit = list(error.absolute_path), error.validator, error.validator_value
    if rule == "additionalProperties":
        known = list(error.schema.get("properties", ()))
        key = next(key for key in error.instance if key not in known)
        close = difflib.get_close_matches(key.lower(), known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
        return [*keys, key], f"no such key; {hint}"
    if rule == "required":
        return [*keys, next(key for key in limit if key not in error.instance)], "is missing"
    if rule == "type":
        types = [limit] if isinstance(limit, str) else limit
        advice = "must be " + " or ".join(_TYPE_WORDS[name] for name in types)
    elif rule == "enum":
        advice = "must be one of " + ", ".join(map(str, limit))
    elif rule in _RULE_WORDS:
        advice = "must " + _RULE_WORDS[rule].format(limit)
    else:
        advice = error.schema.get("description", error.message)
    given = "an empty value" if error.instance is None else plain(repr(error.instance), 60)
    return keys, f"{given} is not valid: {advice}"
