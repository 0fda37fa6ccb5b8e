"""Puts a JSON schema's errors into words, for files and parameters alike."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from watcher_preemptible.common.text import plain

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
    "minimum": "must be at least {}",
    "exclusiveMinimum": "must be more than {}",
    "maximum": "must be at most {}",
    "minItems": "must list at least {}",
    "maxItems": "must list at most {}",
    "minLength": "must have a length of at least {}",
    "maxLength": "must have a length of at most {}",
    "uniqueItems": "must list nothing twice",
}


def explained(error: Any, description: str | None = None) -> tuple[list[str | int], str]:
    """Return the keys that lead to the fault, and the problem.

    ``description`` is the advice for any fault but a broken limit.
    """
    keys, rule, limit = list(error.absolute_path), error.validator, error.validator_value
    if rule == "additionalProperties":
        known = list(error.schema.get("properties", ()))
        key = next(key for key in error.instance if key not in known)
        hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
        return [*keys, key], f"no such key{hint}"
    if rule == "required":
        return [*keys, next(key for key in limit if key not in error.instance)], "is missing"
    if rule in _RULE_WORDS:
        advice = _RULE_WORDS[rule].format(limit)
    elif rule == "type" and not (description or error.schema.keys() & {"duration", "share"}):
        advice = "must be " + " or ".join(_TYPE_WORDS[name] for name in types_of(error.schema))
    elif rule == "enum":
        advice = "must be one of " + ", ".join(map(str, limit))
    else:
        advice = description or error.schema.get("description", error.message)
    return keys, not_valid(error.instance, advice)


def types_of(rule: Mapping[str, Any]) -> list[str]:
    """Return the types that a rule names. A schema gives one, or a list."""
    types = rule.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def not_valid(value: object, advice: str) -> str:
    return f"{'an empty value' if value is None else plain(repr(value), 60)} is not valid: {advice}"


def suggestion(misspelt: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(misspelt).lower(), known, n=1)
    return f"; did you mean {close[0]}?" if close else ""
