"""Whether the flavors' ``lifecycle:`` properties say what was meant."""

from collections.abc import Iterator

from watcher_preemptible.model.flavor import (
    CHOICES,
    FLAG,
    NUMBER_RANGES,
    TERM_KEYS,
    Flavor,
    key_meant_by,
)
from watcher_preemptible.ops.doctor.installation import Fault, Installation


def bad_properties(installation: Installation) -> Iterator[Fault]:
    for name, flavor in sorted(installation.clients.nova.flavors().items()):
        for problem, fix in _problems(flavor):
            yield Fault(
                f"flavor {name} {problem}",
                f"{fix} Existing servers keep the properties that they booted with.",
            )


def _problems(flavor: Flavor) -> Iterator[tuple[str, str]]:
    specs = flavor.extra_specs
    misspelt = {key: meant for key in specs if (meant := key_meant_by(key))}
    for key, meant in sorted(misspelt.items()):
        effect = (
            "so its servers are never preempted" if flavor.preemptible else "which does nothing"
        )
        yield f"has {key}, {effect}", f"Replace it with {meant}."
    if specs.get(FLAG, "true").lower() not in ("true", "false"):
        yield f"has {FLAG}={specs[FLAG]!r}, which counts as false", "Set it to true or false."
    for key in (key for key in flavor.terms.invalid if key not in misspelt):
        if span := NUMBER_RANGES.get(key):
            allowed = f"a whole number from {span[0]} to {span[-1]}"
        else:
            allowed = " or ".join(CHOICES[key])
        yield (
            f"has {key}={specs[key]!r}, so its servers are never preempted",
            f"Set it to {allowed}.",
        )
    if FLAG not in specs and FLAG not in misspelt.values() and specs.keys() & TERM_KEYS:
        yield f"has terms of preemption, but no {FLAG}", f"Set {FLAG} to true or false."
