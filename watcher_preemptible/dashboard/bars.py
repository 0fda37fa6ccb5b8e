"""Headroom and reclaimable capacity, as shares of what each audit can see."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from watcher_preemptible.clients import Clients, Json
from watcher_preemptible.engine.capacity import Capacity, Usage
from watcher_preemptible.engine.cloud import Cloud
from watcher_preemptible.engine.cpu_time import CPU_TIME
from watcher_preemptible.engine.errors import PreemptibleError
from watcher_preemptible.engine.explanation import number
from watcher_preemptible.engine.parameters import Parameters
from watcher_preemptible.engine.stock import Amount
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.scope import Scope
from watcher_preemptible.records.api import ApiRecords


@dataclass(frozen=True)
class Part:
    label: str
    colour: str
    amount: int | float
    percentage: float


@dataclass(frozen=True)
class Bar:
    usage: Usage
    target: Fraction | None

    @property
    def parts(self) -> list[Part]:
        """From left to right, so that whatever can meet the target starts at the left."""
        usage = self.usage
        parts = (
            ("free", "#2e7d32", usage.free),
            ("leaving", "#81c784", usage.leaving),
            ("reclaimable now", "#1565c0", usage.reclaimable_now),
            ("reclaimable later", "#90caf9", usage.reclaimable_later),
            ("shielded spot", "#f9a825", usage.shielded),
            ("on-demand", "#bdbdbd", usage.on_demand),
        )
        return [
            Part(label, colour, number(amount), self._share(amount))
            for label, colour, amount in parts
            if amount > 0
        ]

    @property
    def free_percentage(self) -> float:
        return self._share(self.usage.free)

    @property
    def target_percentage(self) -> float | None:
        return None if self.target is None else float(self.target)

    @property
    def verdict(self) -> tuple[str, str]:
        """Bootstrap's name for the colour, and the words."""
        usage = self.usage
        missing = (self.target or 0) * usage.capacity / Fraction(100) - usage.free - usage.leaving
        if missing <= 0:
            return "success", "met"
        if missing <= usage.reclaimable_now:
            return "warning", "within reach"
        return "danger", "out of reach"

    def _share(self, amount: Amount) -> float:
        return float(100 * amount / self.usage.capacity)


@dataclass(frozen=True)
class Chart:
    audit: Json | None
    """``None`` stands for the whole cloud."""
    bars: Sequence[Bar] = ()
    error: str | None = None


def charts(clients: Clients, audits: Sequence[Json]) -> list[Chart]:
    """Return a chart for each audit that has percentages, or else one of the whole cloud."""
    reader = LiveReader(clients, ApiRecords(clients))

    @functools.cache
    def read(scope: str) -> Cloud:
        return reader.read(Scope.parse(json.loads(scope)))

    found = [chart for audit in audits if (chart := _chart(audit, read))]
    return found or [Chart(None, _bars(read("[]"), Parameters()))]


def _chart(audit: Json, read: Callable[[str], Cloud]) -> Chart | None:
    try:
        parameters = Parameters.parse(audit["parameters"] or {})
        if not parameters.percentages:
            return None
        return Chart(audit, _bars(read(json.dumps(audit["scope"] or [])), parameters))
    except PreemptibleError as error:
        return Chart(audit, error=str(error))


def _bars(cloud: Cloud, parameters: Parameters) -> list[Bar]:
    targets = parameters.percentages
    return [
        Bar(usage, targets.get(usage.resource_class))
        for usage in Capacity(cloud, parameters).usage(cpu_time=CPU_TIME in targets)
        if usage.capacity and (usage.resource_class in targets or not targets)
    ]
