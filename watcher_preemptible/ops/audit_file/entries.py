"""Reads an audit file, and checks all that can be checked without a cloud."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from watcher_preemptible.common.documents import DURATION, FileName, load_yaml, mistake
from watcher_preemptible.common.errors import InvalidFile, InvalidParameters
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.policy import schema, validation
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.reservations import ReservationParameters
from watcher_preemptible.records.audits import (
    PREEMPTION_STRATEGY,
    RESERVATION_STRATEGY,
    RESUMPTION_STRATEGY,
)

# Watcher sets no minimum, saves a plan at every cycle, and stalls on an interval of 0 or 1.
MIN_INTERVAL = 10
# Watcher takes 63 characters, of which our prefix and the suffix of a replacement need 21.
_LONGEST_NAME = 40
_RESUMPTION_SUFFIX = "-return"

_STRATEGIES: Mapping[str, tuple[schema.Schema, Callable[[Mapping[str, Any]], object]]] = {
    PREEMPTION_STRATEGY: (schema.PREEMPTION, Parameters.parse),
    RESERVATION_STRATEGY: (schema.RESERVATION, ReservationParameters.parse),
    RESUMPTION_STRATEGY: (schema.RESUMPTION, ResumptionParameters.parse),
}


def _mapping(required: tuple[str, ...] = (), **properties: Any) -> schema.Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


_NAME = {"type": "string", "minLength": 1}
# An empty list would mean the whole cloud to Watcher.
_NAMES = {"type": ["array", "string"], "items": _NAME, "minItems": 1, "minLength": 1}
_EXCLUDED = {**_NAMES, "minItems": 0}
_SECONDS = {"type": "integer", **DURATION}
# The strategy checks its own parameters. Here its rules only say how to read them.
_PARAMETERS = {
    name: _SECONDS if name.endswith(("seconds", "_age")) else {"readAs": rule}
    for rules, _check in _STRATEGIES.values()
    for name, rule in rules["properties"].items()
} | {"options": {"readAs": {"properties": {"margin_seconds": _SECONDS}}}}
_ENTRY = _mapping(
    ("name", "interval", "mode", "parameters"),
    name={
        **_NAME,
        "pattern": rf"^[A-Za-z0-9_.-]{{1,{_LONGEST_NAME}}}\Z",
        "description": f"use up to {_LONGEST_NAME} letters, digits, dots, hyphens and underscores",
    },
    strategy={"enum": list(_STRATEGIES)},
    interval={"type": "integer", "minimum": MIN_INTERVAL, "maximum": 7 * 24 * 3600, **DURATION},
    mode={"type": "string", "pattern": r"(?i)^(watch|act)\Z", "description": "use watch or act"},
    scope=_mapping(
        aggregates=_NAMES,
        zones=_NAMES,
        exclude=_mapping(
            aggregates=_EXCLUDED, hosts=_EXCLUDED, projects=_EXCLUDED, servers=_EXCLUDED
        ),
    ),
    parameters={"type": "object", "properties": _PARAMETERS},
    resume={"type": "boolean"},
)
_FILE = _mapping(("audits",), audits={"type": "array", "items": _ENTRY})


@dataclass(frozen=True)
class Entry:
    name: str
    strategy: str
    interval: int
    acts: bool
    included: Mapping[str, list[str]]
    excluded: Mapping[str, list[str]]
    parameters: Mapping[str, Any]
    """With the defaults filled in, as Watcher stores them."""
    file: FileName
    index: int

    @property
    def is_reservation(self) -> bool:
        return self.strategy == RESERVATION_STRATEGY

    def mistake(self, problem: str, *keys: str) -> InvalidFile:
        return mistake(self.file, ("audits", self.index, *keys), problem)


def load_parameters(text: str) -> Any:
    """Return an audit's parameters that were typed by themselves, as a file would give them."""
    return load_yaml("parameters", _ENTRY["properties"]["parameters"], text)


def load_entries(file: FileName, text: str | None = None) -> list[Entry]:
    """Return the file's audits, and after them those that its pools ask for with ``resume``.

    ``text`` stands in for the file's content.
    """
    # Watcher's database does not tell names apart by their case.
    entries: dict[str, Entry] = {}
    resuming_pools = []
    for index, fields in enumerate(load_yaml(file, _FILE, text)["audits"]):
        entry = _entry(file, index, fields)
        if entries.setdefault(entry.name.lower(), entry) is not entry:
            raise entry.mistake(f"{entry.name} is the name of an earlier audit", "name")
        if "aggregates" in entry.included and "aggregates" in entry.excluded:
            problem = "Watcher cannot both include and exclude aggregates; exclude hosts instead"
            raise entry.mistake(problem, "scope", "exclude", "aggregates")
        if fields.get("resume"):
            resuming_pools.append(entry)
    for entry in map(_resumption_of, resuming_pools):
        if (other := entries.setdefault(entry.name.lower(), entry)) is not entry:
            raise entry.mistake(
                f"makes the audit {entry.name}, but audits[{other.index}] has that name; "
                "remove or rename that one",
                "resume",
            )
    return list(entries.values())


def _entry(file: FileName, index: int, fields: Mapping[str, Any]) -> Entry:
    strategy = fields.get("strategy", PREEMPTION_STRATEGY)
    rules, check = _STRATEGIES[strategy]
    try:
        check(fields["parameters"])
    except InvalidParameters as error:
        raise mistake(file, ("audits", index, "parameters"), str(error)) from None
    scope = dict(fields.get("scope", {}))
    excluded = scope.pop("exclude", {})
    return Entry(
        name=fields["name"],
        strategy=strategy,
        interval=fields["interval"],
        acts=fields["mode"].lower() == "act",
        included=_lists(scope),
        excluded=_lists(excluded),
        parameters=validation.validated(fields["parameters"], rules),
        file=file,
        index=index,
    )


def _resumption_of(pool: Entry) -> Entry:
    """Return the audit that resumes a pool's servers, with its scope, mode and percentages."""
    if pool.is_reservation:
        raise pool.mistake("belongs on a pool; put it on the pool of these hosts", "resume")
    if pool.strategy == RESUMPTION_STRATEGY:
        raise pool.mistake("belongs on a pool; this audit resumes servers already", "resume")
    if len(pool.name) > (longest := _LONGEST_NAME - len(_RESUMPTION_SUFFIX)):
        raise pool.mistake(
            f"with resume, use up to {longest} characters, since its resumption audit is named "
            f"NAME{_RESUMPTION_SUFFIX}",
            "name",
        )
    percentages = {k: v for k, v in pool.parameters.items() if k in schema.PERCENTAGE_NAMES}
    # The strategy needs a percentage. It keeps out of the room for a pool's request by itself.
    parameters = validation.validated(percentages or {"cpu_free_percentage": 0}, schema.RESUMPTION)
    name = pool.name + _RESUMPTION_SUFFIX
    return replace(pool, name=name, strategy=RESUMPTION_STRATEGY, parameters=parameters)


def _lists(given: Mapping[str, Any]) -> dict[str, list[str]]:
    """Sort everything, so that another order in the file is no change."""
    return {
        kind: sorted(set(names if isinstance(names, list) else [names]))
        for kind, names in sorted(given.items())
        if names != []
    }
