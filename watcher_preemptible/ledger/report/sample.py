"""Takes the sample from which the risk of a preemption is measured."""

from collections import Counter
from collections.abc import Iterator, Sequence

from watcher_preemptible.ledger import queries
from watcher_preemptible.ledger.present import ACTIONS, SERVERS
from watcher_preemptible.ledger.report.gaps import unknown_times
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.risk import Preemption, RiskSample
from watcher_preemptible.ledger.store import Ledger
from watcher_preemptible.ledger.tables import FOREVER

# As long as a price file can let a preemption raise the risk.
_RAISED_SECONDS = 86400


def take_sample(ledger: Ledger, seconds: float) -> RiskSample:
    """Return that of the last ``seconds``. A gap counts with neither its hours nor its victims."""
    end = int(ledger.as_of(SERVERS, ACTIONS)) + 1
    period, progress = Period(end - int(seconds), end), ledger.progress()
    with ledger.reading() as connection:
        known = list(_without(period, unknown_times(connection, progress, period)))
        parts = (queries.run_seconds(connection, each.start, each.end) for each in known)
        run_seconds = sum(parts, Counter[str]())
        orders = queries.orders(connection, min(period.start, end - _RAISED_SECONDS), FOREVER)

    def has_hours(moment: float) -> bool:
        return moment >= end or any(moment in each for each in known)

    preemptions = [
        Preemption(each.record.inputs.flavor, each.record.inputs.zone, each.at, has_hours(each.at))
        for each in orders
        if each.record.action
    ]
    return RiskSample(preemptions, {name: total / 3600 for name, total in run_seconds.items()})


def _without(period: Period, gaps: Sequence[Period]) -> Iterator[Period]:
    start = period.start
    for gap in gaps:
        if start < gap.start:
            yield Period(start, gap.start)
        start = max(start, gap.end)
    if start < period.end:
        yield Period(start, period.end)
