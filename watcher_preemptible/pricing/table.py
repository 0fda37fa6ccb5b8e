"""The price table: a quote for each flavor in each zone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.pricing.price import Tariff
from watcher_preemptible.pricing.risk import Risks


@dataclass(frozen=True)
class Quote:
    """Its fields are the keys of the exporter's JSON."""

    flavor: str
    zone: str
    spot: bool
    price_per_hour: float
    price_source: str
    price_basis: str
    interruption_probability: float
    probability_source: str
    raised_until: str | None

    def effective_cost(self, penalty: float) -> float:
        return _tidy(self.price_per_hour + self.interruption_probability * penalty)


def quotes(
    flavors: Iterable[Flavor], zones: Sequence[str], tariff: Tariff, risks: Risks
) -> list[Quote]:
    """Return the table. A flavor without a price is left out, and never shown as free."""
    table = []
    for flavor in flavors:
        for zone in zones:
            price, risk = tariff.price(flavor, zone), risks.of(flavor, zone)
            if price.amount > 0:
                table.append(
                    Quote(
                        flavor=flavor.name,
                        zone=zone,
                        spot=flavor.preemptible,
                        price_per_hour=_tidy(price.amount),
                        price_source=price.source,
                        price_basis=price.basis,
                        interruption_probability=_tidy(risk.probability),
                        probability_source=risk.source,
                        raised_until=risk.raised_until,
                    )
                )
    return table


def _tidy(number: float) -> float:
    """Drop the noise of binary fractions. Unlike fixed decimals, this never rounds to 0."""
    return float(f"{number:.10g}")
