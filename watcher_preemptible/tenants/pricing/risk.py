"""The chance that a server is preempted within an hour."""

import math
from collections import Counter, defaultdict
from operator import itemgetter
from typing import NamedTuple

from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger.risk import RiskSample
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.tenants.pricing.price_file import Interruption

_USUAL_WEIGHT_HOURS = 20
"""Beside the last minutes' preemptions, the usual risk counts as a sample of that size."""


class Risk(NamedTuple):
    probability: float
    source: str
    raised_until: str | None = None


class Sample(NamedTuple):
    preemptions: int
    server_hours: float


class Risks:
    def __init__(
        self,
        settings: Interruption,
        sample: RiskSample,
        now: float,
    ) -> None:
        self._settings = settings
        self._server_hours = sample.server_hours
        start = now - settings.history_seconds
        sampled = (each for each in sample.preemptions if each.has_hours and each.at >= start)
        self._counts = Counter(each.flavor for each in sampled)
        self._lately: dict[tuple[str | None, str | None], list[float]] = defaultdict(list)
        for each in sample.preemptions:
            if each.at > now - settings.raised_seconds:
                self._lately[each.flavor, each.zone].append(each.at)

    def of(self, flavor: Flavor, zone: str) -> Risk:
        if not flavor.preemptible:
            return Risk(0.0, "on-demand")
        usual, settings = self._usual(flavor.name), self._settings
        if not (times := self._lately.get((flavor.name, zone))) or usual.probability == 1:
            return usual
        share = settings.raised_seconds / settings.history_seconds
        hours = _USUAL_WEIGHT_HOURS + share * self._server_hours.get(flavor.name, 0)
        expected = -math.log1p(-usual.probability) * _USUAL_WEIGHT_HOURS
        probability = -math.expm1(-(expected + len(times)) / hours)
        until = to_text(math.ceil(max(times) + settings.raised_seconds))
        return max(usual, Risk(probability, "just preempted", until), key=itemgetter(0))

    def sample(self, flavor: Flavor) -> Sample | None:
        """Return what a measured risk rests on, or would if it were enough."""
        if not (flavor.preemptible and self._server_hours):
            return None
        return Sample(self._counts[flavor.name], round(self._server_hours.get(flavor.name, 0), 1))

    def _usual(self, name: str) -> Risk:
        settings = self._settings
        if (hours := self._server_hours.get(name, 0)) >= settings.min_server_hours:
            # A quiet history shows that the risk is small, never that there is none.
            return Risk(-math.expm1(-max(self._counts[name], 1) / hours), "measured")
        families = [
            family
            for family in settings.families
            if name.startswith(family) and not name[len(family) :][:1].isalnum()
        ]
        forecast = settings.families[max(families, key=len)] if families else settings.forecast
        return Risk(forecast, "forecast")
