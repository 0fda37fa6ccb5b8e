"""Takes typed values out of parsed JSON, and names the place of whatever is wrong."""

import math
from collections.abc import Collection, Iterable, Mapping, Set
from itertools import repeat
from typing import Any

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.text import plain
from watcher_preemptible.common.times import to_seconds

_REQUIRED: Any = object()
_LARGEST = 2**53
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class Fields:
    """One JSON object. ``null`` stands for an absent optional key."""

    __slots__ = ("_values", "place")

    def __init__(self, values: object, place: str, known: Collection[str] = ()) -> None:
        if not isinstance(values, dict):
            raise InvalidFile(f"{place or 'the file'}: must be an object")
        self._values = values
        self.place = place
        for key in values if known else ():
            if key not in known:
                raise self.error(key, "unknown key")

    def names(self) -> list[str]:
        return list(self._values)

    def error(self, key: str, problem: str) -> InvalidFile:
        return InvalidFile(f"{self._place_of(key)}: {problem}")

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        value = self._values.get(key)
        if type(value) is kind:
            return value
        if value is None and default is not _REQUIRED:
            return default
        raise self._wrong(key, _KINDS[kind])

    def number(self, key: str, default: Any = _REQUIRED) -> Any:
        value: Any = self._values.get(key)
        if value is None and default is not _REQUIRED:
            return default
        if type(value) not in (int, float) or not 0 <= value <= _LARGEST:
            raise self._wrong(key, "a number from 0 to 2^53")
        return value

    def count(self, key: str, default: Any = _REQUIRED) -> Any:
        if (value := self.number(key, default)) and value % 1:
            raise self._wrong(key, "a whole number")
        return None if value is None else int(value)

    def counts(self) -> dict[str, int]:
        return {key: self.count(key) for key in self._values}

    def time(self, key: str, default: Any = _REQUIRED) -> Any:
        text = self.get(key, str, _REQUIRED if default is _REQUIRED else None)
        try:
            return default if text is None else to_seconds(text)
        except (ValueError, OverflowError):
            raise self._wrong(key, "an ISO 8601 time") from None

    def strings(self, key: str, optional: bool = True) -> tuple[str, ...]:
        values = self.get(key, list, () if optional else _REQUIRED)
        if not all(isinstance(value, str) for value in values):
            raise self._wrong(key, "a list of strings")
        return tuple(values)

    def child(self, key: str, known: Collection[str] = (), optional: bool = False) -> "Fields":
        values = self.get(key, dict, {} if optional else _REQUIRED)
        return Fields(values, self._place_of(key), known)

    def children(self, key: str, known: Collection[str], optional: bool = False) -> list["Fields"]:
        place = self._place_of(key)
        values = self.get(key, list, () if optional else _REQUIRED)
        return [Fields(value, f"{place}[{index}]", known) for index, value in enumerate(values)]

    def table(self, key: str, known: Set[str], identifier: str) -> "Table":
        return Table(self.get(key, list), self._place_of(key), known, identifier)

    def _place_of(self, key: str) -> str:
        return f"{self.place}.{plain(key, 60)}" if self.place else plain(key, 60)

    def _wrong(self, key: str, expected: str) -> InvalidFile:
        if key not in self._values:
            return self.error(key, "is missing")
        value = self._values[key]
        found = _KINDS[type(value)] if isinstance(value, dict | list) else plain(repr(value), 40)
        return self.error(key, f"must be {expected}, not {found}")


class Table:
    """A long list of objects, sorted by their identifier and read a column at a time.

    That is several times quicker than :class:`Fields`, which words the error for a bad value.
    """

    def __init__(self, rows: list[Any], place: str, known: Set[str], identifier: str) -> None:
        self._place = place
        self._rows = rows
        if set(map(type, rows)) - {dict} or not (keys := set().union(*rows)) <= known:
            for position, row in enumerate(rows):
                Fields(row, f"{place}[{position}]", known)
        self._keys = keys
        ids = self._values(identifier, str)
        if "" in ids or len(set(ids)) < len(ids):
            by_key(map(self._at, range(len(rows))), identifier)
        self._order = sorted(range(len(rows)), key=ids.__getitem__)
        self.ids = self._sorted(ids)

    def row(self, index: int) -> Fields:
        return self._at(self._order[index])

    def column(self, key: str, kind: type, default: Any = _REQUIRED) -> list[Any]:
        if key not in self._keys and default is not _REQUIRED:
            return [default] * len(self._rows)
        return self._sorted(self._values(key, kind, default))

    def times(self, key: str, default: Any = _REQUIRED) -> list[Any]:
        texts = self.column(key, str, default)
        try:
            return [default if text is None else to_seconds(text) for text in texts]
        except (ValueError, OverflowError):
            return [self.row(index).time(key, default) for index in range(len(texts))]

    def signed_numbers(self, key: str, default: float) -> list[float]:
        if key not in self._keys:
            return [default] * len(self._rows)
        values = [default if (value := row.get(key)) is None else value for row in self._rows]
        for position, value in enumerate(values):
            if type(value) not in (int, float) or not abs(value) < math.inf:
                raise self._at(position).error(key, "must be a number")
        return self._sorted(values)

    def references(self, key: str, targets: Mapping[str, Any]) -> list[Any]:
        """Return what each row's value names."""
        names = self._values(key, str)
        try:
            return self._sorted([targets[name] for name in names])
        except KeyError as error:
            row = self._at(names.index(name := error.args[0]))
            raise row.error(key, f"unknown {key} {plain(name, 60)}") from None

    def _at(self, position: int) -> Fields:
        return Fields(self._rows[position], f"{self._place}[{position}]")

    def _values(self, key: str, kind: type, default: Any = _REQUIRED) -> list[Any]:
        values = list(map(dict.get, self._rows, repeat(key)))
        allowed = {kind} if default is _REQUIRED else {kind, type(None)}
        if not (found := set(map(type, values))) <= allowed:
            for position in range(len(values)):
                self._at(position).get(key, kind, default)
        return values if found == {kind} else [default if v is None else v for v in values]

    def _sorted(self, values: list[Any]) -> list[Any]:
        return [values[position] for position in self._order]


def by_key(objects: Iterable[Fields], key: str) -> dict[str, Fields]:
    """Index objects by a key, whose values must be unique and not empty."""
    found: dict[str, Fields] = {}
    for fields in objects:
        if not (value := fields.get(key, str)):
            raise fields.error(key, "must not be empty")
        if value in found:
            raise fields.error(key, f"{plain(value, 60)} is repeated from {found[value].place}")
        found[value] = fields
    return found
