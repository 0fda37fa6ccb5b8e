"""Loads a YAML file that a person wrote. A mistake gets one line that names the file and key.

The library finds the structure. The schema, and not the look of a value, says what the value is:
``007`` is text as a name, and seven as a count.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import jsonschema
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from watcher_preemptible.common import files
from watcher_preemptible.common.durations import to_duration, to_number, to_percentage
from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.schema_errors import explained, not_valid, types_of
from watcher_preemptible.common.text import plain

DURATION = {"duration": True, "description": "give seconds, or a duration such as 90s, 10m or 1h"}
"""Added to the schema of a number of seconds, it lets a file give a unit."""
SHARE = {"share": True, "description": "give a share such as 0.4 or 40%"}
"""Added to the schema of a number from 0 to 1, it lets a file give a percentage."""

_MAX_BYTES = files.MIB
_MAX_VALUES = 100_000  # Counted with aliases expanded: a few lines can stand for billions.
_TOO_MANY = f"holds more than {_MAX_VALUES} values"
_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {
    _TAG + name
    for name in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value")
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

FileName = files.FileName
KeyPath = Iterable[str | int]
_Keys = tuple[str | int, ...]
_Rule = Mapping[str, Any]


class Mistake(InvalidFile):
    """It keeps the parts of its message, for a form that shows each beside its own field."""

    keys: _Keys = ()
    problem = ""


def load_yaml(file: FileName, schema: _Rule, text: str | None = None) -> Any:
    """Return the file's content, checked against a JSON schema (draft 7). Keys are always text.

    A rule's ``description`` is the advice for a value that breaks its ``pattern`` or ``anyOf``.
    Its ``readAs`` is another rule, by which the value is read but not checked.
    Given ``text``, nothing is read, and ``file`` only names it in errors.
    """
    try:
        root = _parsed(file, text)
        for count, _ in enumerate(_checked_nodes(file, root, ())):
            if count > _MAX_VALUES:
                raise mistake(file, (), _TOO_MANY)
        content = _value(file, root, schema, ())
    except RecursionError:
        raise mistake(file, (), "is nested too deeply") from None
    # A misspelt key is also a missing one, and the misspelling is the better message.
    errors = jsonschema.Draft7Validator(schema).iter_errors(content)
    if first := min(errors, key=lambda e: e.validator != "additionalProperties", default=None):
        raise mistake(file, *explained(first))
    return content


def mistake(file: FileName, keys: KeyPath, problem: str) -> Mistake:
    """Return the error for a problem at ``keys``, such as ``("providers", 0, "zones")``."""
    keys = tuple(keys)
    where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    parts = (plain(file), plain(where.removeprefix("."), 100), plain(problem, 300))
    error = Mistake(": ".join(part for part in parts if part))
    error.keys, error.problem = keys, parts[-1]
    return error


class _BoundedComposer(Composer):
    """Stops at the first value too many, since the whole tree of a long list is slow to build."""

    _values = 0

    def compose_node(self, parent: Node | None, index: object) -> Any:
        self._values += index is not None  # A key has no index.
        if self._values > _MAX_VALUES:
            raise InvalidFile(_TOO_MANY)
        return super().compose_node(parent, index)


def _parsed(file: FileName, text: str | None) -> Node:
    """Return the file's tree, in which every value is still as it was written."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _BoundedComposer
    yaml.composer.warn_double_anchors = False  # YAML lets an anchor be set again.
    try:
        with files.naming(file):
            content = files.read_bytes(file, _MAX_BYTES) if text is None else text
            root: Node | None = yaml.compose(content)
    except MarkedYAMLError as error:
        raise mistake(file, (), _syntax_problem(error)) from None
    except ReaderError as error:
        problem = f"not UTF-8 or UTF-16 text, at position {error.position}"
        raise mistake(file, (), problem) from None
    except (ValueError, OverflowError, AssertionError) as error:  # A bad escape or %YAML line.
        raise mistake(file, (), f"not valid YAML: {error}") from None
    if root is None:
        raise mistake(file, (), "is empty")
    return root


def _syntax_problem(error: MarkedYAMLError) -> str:
    mark = error.problem_mark
    problem = f"not valid YAML: {error.problem}"
    if mark and "\N{NO-BREAK SPACE}" in (mark.buffer or ""):  # From a web page, and invisible.
        problem += "; look for no-break spaces"
    elif re.search("undefined alias|alphabetic or numeric|character '@'", str(error.problem)):
        problem += "; put text that starts with * or @ in quotes"
    return f"line {mark.line + 1}: {problem}" if mark else problem


def _line(node: Node) -> str:
    return f"line {node.start_mark.line + 1}"


def _checked_nodes(file: FileName, node: Node, keys: _Keys) -> Iterator[Node]:
    """Yield every value, once for each alias to it. Refuse tags, and keys that JSON cannot hold."""
    if node.tag not in _KNOWN_TAGS:
        problem = f"{node.tag} is a YAML tag; put text that starts with ! in quotes"
        raise mistake(file, keys, f"{_line(node)}: {problem}")
    yield node
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield from _checked_nodes(file, item, (*keys, index))
    elif isinstance(node, MappingNode):
        seen = set()
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise mistake(file, keys, f"{_line(key)}: a key must be plain text")
            if key.value in seen:
                raise mistake(file, (*keys, key.value), f"is given again on {_line(key)}")
            seen.add(key.value)
            yield from _checked_nodes(file, value, (*keys, key.value))


def _value(file: FileName, node: Node, rule: _Rule, keys: _Keys) -> Any:
    """Return what a node means under its rule. What does not fit stays text, for the check."""
    rule = rule.get("readAs", rule)
    if isinstance(node, SequenceNode):
        item_rule = _subrule(rule.get("items"))
        return [_value(file, item, item_rule, (*keys, n)) for n, item in enumerate(node.value)]
    if isinstance(node, MappingNode):
        known, other = rule.get("properties", {}), _subrule(rule.get("additionalProperties"))
        return {
            key: _value(file, value, known.get(key, other), (*keys, key))
            for key, value in _merged(file, node, keys).items()
        }
    if node.tag == _TAG + "null":
        return None
    try:
        return _scalar(node, rule)
    except ValueError as error:
        raise mistake(file, keys, f"{_line(node)}: {not_valid(node.value, str(error))}") from None


def _subrule(rule: object) -> _Rule:
    """Return the rule for all items or other keys. A schema may have none, or a boolean, there."""
    return rule if isinstance(rule, Mapping) else {}


def _merged(file: FileName, mapping: MappingNode, keys: _Keys) -> dict[str, Node]:
    """Return a mapping's values by key. Its own win over those of ``<<``, and there the first."""
    inherited: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in mapping.value:
        if key.tag != _TAG + "merge":
            own[key.value] = value
            continue
        for source in value.value if isinstance(value, SequenceNode) else [value]:
            if not isinstance(source, MappingNode):
                raise mistake(file, keys, f"{_line(key)}: << takes a mapping, or a list of them")
            inherited = _merged(file, source, keys) | inherited
    return inherited | own


def _scalar(node: Node, rule: _Rule) -> Any:
    """Return a keyword, a boolean, a number or text. Raises ``ValueError`` with advice."""
    text, types = str(node.value), types_of(rule)
    if "enum" in rule:
        return next((word for word in rule["enum"] if word.lower() == text.lower()), text)
    if "string" in types:
        # Where either will do, as in Watcher's parameters, 42 and yes keep their types.
        if node.tag == _TAG + "int" and "integer" in types and re.fullmatch("0|[1-9][0-9]*", text):
            return int(text)
        if "boolean" in types and isinstance(node, ScalarNode) and not node.style:
            return _BOOLEANS.get(text.lower(), text)
        return text
    if "boolean" in types:
        return _BOOLEANS.get(text.lower(), text)
    if "integer" in types or "number" in types:
        return _number(text, rule)
    return text


def _number(text: str, rule: _Rule) -> int | float | str:
    """Return the number, in any form that the rule allows. Raises ``ValueError`` with advice."""
    if re.fullmatch(r"[-+]?[0-9_]+(:[0-9_]+)+(\.[0-9]*)?", text.strip()):
        # 24:00 is a day to one reader, and 24 minutes to another.
        fix = DURATION["description"] if rule.get("duration") else "write a plain number"
        raise ValueError(f"a number cannot have a colon; {fix}")
    number = to_number(text)
    if number is None and rule.get("duration"):
        number = to_duration(text)
    if number is None and rule.get("share") and (percentage := to_percentage(text)) is not None:
        number = float(Decimal(str(percentage)) / 100)  # In binary, 0.7 / 100 is not 0.007.
    if number is None:
        return text
    if not math.isfinite(number):  # NaN passes a schema's limits.
        raise ValueError("must be a finite number")
    is_whole = "number" not in types_of(rule) and number == int(number)
    return int(number) if is_whole else number
