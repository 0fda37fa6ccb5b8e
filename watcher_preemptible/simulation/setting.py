"""One way of running the cloud: its audits, and what the scheduler does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from watcher_preemptible.engine import schema
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.resumption import ResumptionParameters

_RESUMING = schema.RESUMPTION["properties"].keys() - schema.PERCENTAGE_NAMES
# Stands in where a schema wants a target, and none is needed.
_ANY_TARGET = {"cpu_free_percentage": 0}


@dataclass(frozen=True)
class Setting:
    """``None`` turns a part off, so the default is a cloud without preemption."""

    audit: Parameters | None = None
    interval: int = 300
    at_boot: Parameters | None = None
    boot_time_limit: int = 0
    headroom_filter: bool = False
    resumption: ResumptionParameters | None = None

    @classmethod
    def parse(
        cls,
        values: Mapping[str, Any],
        *,
        interval: int = 300,
        boot_time_limit: int | None = None,
        headroom_filter: bool = False,
        resume: bool = False,
    ) -> "Setting":
        """Share the parameters out between the two strategies and the scheduler."""
        if not resume and (stray := _RESUMING & values.keys()):
            raise InvalidParameters(f"{min(stray)}: needs --resume")
        preempting = {name: value for name, value in values.items() if name not in _RESUMING}
        has_target = not preempting.keys().isdisjoint(schema.TARGET_NAMES)
        audit = at_boot = resumption = None
        if has_target or boot_time_limit is None:
            audit = Parameters.parse(preempting)
        if boot_time_limit is not None:
            targets = {*schema.TARGET_NAMES, *schema.REQUEST_NAMES}
            conduct = {name: value for name, value in preempting.items() if name not in targets}
            parsed = Parameters.parse({"victim_selection": "fewest", **conduct, **_ANY_TARGET})
            at_boot = replace(parsed, percentages={})
        if resume:
            names = values.keys() & schema.RESUMPTION["properties"].keys()
            resuming = {name: values[name] for name in names}
            resumption = ResumptionParameters.parse(
                _ANY_TARGET | resuming if names <= _RESUMING else resuming
            )
        return cls(audit, interval, at_boot, boot_time_limit or 0, headroom_filter, resumption)
