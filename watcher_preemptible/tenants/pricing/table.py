"""The price table: a quote for each flavor in each zone."""

import time
from dataclasses import dataclass

from watcher_preemptible.ledger.risk import RiskSample
from watcher_preemptible.tenants.pricing.catalog import Catalog
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates
from watcher_preemptible.tenants.pricing.price import Tariff
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.pricing.risk import Risks


@dataclass(frozen=True)
class Quote:
    """Its fields are the keys of the exporter's and the API's JSON."""

    flavor: str
    zone: str
    spot: bool
    price_per_hour: float
    price_source: str
    price_basis: str
    interruption_probability: float
    probability_source: str
    raised_until: str | None
    currency: str | None = None
    sample_preemptions: int | None = None
    sample_server_hours: float | None = None

    def effective_cost(self, penalty: float) -> float:
        return tidy(self.price_per_hour + self.interruption_probability * penalty)


def quotes(
    file: PriceFile,
    catalog: Catalog,
    live: LiveRates | None = None,
    sample: RiskSample | None = None,
) -> list[Quote]:
    """Return the table. A flavor without a price is left out, and never shown as free."""
    tariff = Tariff(file, live or LiveRates(), catalog)
    risks = Risks(file.interruption, sample or RiskSample(), time.time())
    table = []
    for flavor, zone in catalog.offers():
        if (price := tariff.price(flavor, zone)).amount > 0:
            risk, sampled = risks.of(flavor, zone), risks.sample(flavor) or (None, None)
            cost = tidy(price.amount), price.source, price.basis
            chance = tidy(risk.probability), risk.source, risk.raised_until
            offer = flavor.name, zone, flavor.preemptible
            table.append(Quote(*offer, *cost, *chance, file.currency, *sampled))
    return table


def tidy(number: float) -> float:
    """Drop the noise of binary fractions. Unlike fixed decimals, this never rounds to 0."""
    return float(f"{number:.10g}")
