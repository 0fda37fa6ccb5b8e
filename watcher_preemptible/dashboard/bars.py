"""Headroom and reclaimable capacity, as shares of what each audit can see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from cachetools import cached

from watcher_preemptible.common.errors import InvalidParameters, PreemptibleError
from watcher_preemptible.dashboard.audits import AuditView
from watcher_preemptible.engine.capacity import Capacity, CapacityRow
from watcher_preemptible.engine.explanation import number
from watcher_preemptible.engine.targets.usage import Amount
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.cpu_time import CPU_TIME
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import CLOSED_BY_FAULT
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.readers.reclaimable import read_reclaimable


@dataclass(frozen=True)
class Part:
    label: str
    colour: str
    amount: int | float
    percentage: float


@dataclass(frozen=True)
class Bar:
    row: CapacityRow
    target: Fraction | None

    @property
    def parts(self) -> list[Part]:
        """From left to right, so that whatever can meet the target starts at the left."""
        row = self.row
        parts = (
            ("free", "#2e7d32", row.free),
            ("leaving", "#81c784", row.leaving),
            ("reclaimable now", "#1565c0", row.reclaimable_now),
            ("reclaimable later", "#90caf9", row.reclaimable_later),
            ("protected spot", "#f9a825", row.shielded),
            ("on-demand", "#bdbdbd", row.on_demand),
        )
        return [
            Part(label, colour, number(amount), self._share(amount))
            for label, colour, amount in parts
            if amount > 0
        ]

    @property
    def free_percentage(self) -> float:
        return self._share(self.row.free)

    @property
    def target_percentage(self) -> float | None:
        return None if self.target is None else float(self.target)

    @property
    def verdict(self) -> tuple[str, str]:
        """Bootstrap's name for the colour, and the words."""
        row = self.row
        missing = (self.target or 0) * row.capacity / Fraction(100) - row.free
        if missing <= 0:
            return "success", "met"
        if missing <= row.leaving:
            return "info", "not met until the victims have left"
        if missing <= row.leaving + row.reclaimable_now:
            return "warning", "not met, but within reach"
        return "danger", "not met, and out of reach"

    def _share(self, amount: Amount) -> float:
        return float(100 * amount / self.row.capacity)


@dataclass(frozen=True)
class HeadroomChart:
    audit: AuditView | None
    """``None`` stands for the whole cloud."""
    bars: Sequence[Bar] = ()
    error: str | None = None


def charts(reader: LiveReader, audits: Sequence[AuditView]) -> list[HeadroomChart]:
    """Return a chart for each audit that has percentages, or else one of the whole cloud."""
    read = cached({}, key=lambda *asked: repr(asked))(reader.report)
    found = [chart for audit in audits if (chart := _chart(audit, read))]
    return found or [HeadroomChart(None, _bars(*read_reclaimable(reader)))]


def _chart(audit: AuditView, read: Callable[[Scope, str], Cloud]) -> HeadroomChart | None:
    try:
        parameters = audit.record.preemption()
        if not parameters.percentages:
            return None
        cloud = read(Scope.parse(audit.record.scope), parameters.preemption_mode)
        return HeadroomChart(audit, _bars(cloud, parameters))
    except InvalidParameters as error:
        effect = f"It {CLOSED_BY_FAULT}. To mend: " if audit.is_pool else ""
        return HeadroomChart(audit, error=f"{effect}{error}")
    except PreemptibleError as error:
        return HeadroomChart(audit, error=str(error))


def _bars(cloud: Cloud, parameters: Parameters) -> list[Bar]:
    targets = parameters.percentages
    return [
        Bar(row, targets.get(row.resource_class))
        for row in Capacity(cloud, parameters).usage(cpu_time=CPU_TIME in targets)
        if row.capacity and (row.resource_class in targets or not targets)
    ]
