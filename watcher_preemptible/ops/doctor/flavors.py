"""Whether the flavors' ``lifecycle:`` properties say what was meant."""

import difflib
from collections.abc import Iterator

from watcher_preemptible.model.flavor import (
    DELETE,
    FLAG,
    MIGRATE,
    NUMBER_RANGES,
    POLICY,
    SHELVE,
    Flavor,
)
from watcher_preemptible.ops.doctor.installation import Fault, Installation

_TERMS = (POLICY, MIGRATE, *NUMBER_RANGES)
_KEYS = (FLAG, *_TERMS)
_NAMESPACE = "lifecycle:"
_SIMILARITY = 0.85


def bad_properties(installation: Installation) -> Iterator[Fault]:
    for name, flavor in sorted(installation.clients.nova.flavors().items()):
        for problem, fix in _problems(flavor):
            yield Fault(f"flavor {name} {problem}", f"{fix} Servers keep what they booted with.")


def _problems(flavor: Flavor) -> Iterator[tuple[str, str]]:
    specs = flavor.extra_specs
    misspelt = {key: meant for key in specs if key not in _KEYS and (meant := _meant_by(key))}
    for key, meant in sorted(misspelt.items()):
        yield f"has {key}, which does nothing", f"Replace it with {meant}."
    if specs.get(FLAG, "true").lower() not in ("true", "false"):
        yield f"has {FLAG}={specs[FLAG]!r}, which counts as false", "Set it to true or false."
    for key in flavor.terms.invalid:
        span = NUMBER_RANGES.get(key)
        words = "true or false" if key == MIGRATE else f"{DELETE} or {SHELVE}"
        allowed = f"a whole number from {span[0]} to {span[-1]}" if span else words
        yield f"has {key}={specs[key]!r}, so its servers are spared", f"Set it to {allowed}."
    if FLAG not in specs and FLAG not in misspelt.values() and specs.keys() & _TERMS:
        yield f"has terms of preemption, but no {FLAG}", f"Set {FLAG} to true or false."


def _meant_by(key: str) -> str | None:
    spelt = key.lower() if ":" in key else _NAMESPACE + key.lower()
    return next(iter(difflib.get_close_matches(spelt, _KEYS, 1, _SIMILARITY)), None)
