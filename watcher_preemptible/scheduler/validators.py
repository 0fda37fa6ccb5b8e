"""Lets Nova refuse a bad ``lifecycle:`` property on a flavor, from microversion 2.86."""

from nova.api.validation.extra_specs.base import ExtraSpecValidator

from watcher_preemptible.model import flavor

_NUMBERS = {
    flavor.NOTICE: "Seconds of warning that a server gets before it is preempted.",
    flavor.PRIORITY: "Servers with a lower priority are preempted first.",
    flavor.MIN_AGE: "Seconds before a server may be preempted.",
    flavor.MAX_AGE: "Seconds after which a server is preempted even if its room is not needed.",
}
_WORDS = {
    flavor.FLAG: "Whether servers of this flavor may be preempted.",
    flavor.MIGRATE: (
        "Whether a server is live-migrated instead of preempted, where that is possible."
    ),
    flavor.POLICY: "What a preemption does to a server.",
    flavor.GROUP: "Whether the members of a server group are preempted together, or apart.",
}
_CHOICES = {flavor.FLAG: ("true", "false"), **flavor.CHOICES}


def register() -> list[ExtraSpecValidator]:
    numbers = [
        ExtraSpecValidator(key, _NUMBERS[key], {"type": int, "min": span[0], "max": span[-1]})
        for key, span in flavor.NUMBER_RANGES.items()
    ]
    words = [
        ExtraSpecValidator(key, about, {"type": str, "pattern": f"(?i:{'|'.join(_CHOICES[key])})"})
        for key, about in _WORDS.items()
    ]
    # Nova refuses every key of a namespace that no validator matches.
    others = ExtraSpecValidator(
        "lifecycle:{key}",
        "A property that another tool reads.",
        {"type": str},
        parameters=[{"name": "key", "pattern": ".*"}],
    )
    return [*numbers, *words, others]
