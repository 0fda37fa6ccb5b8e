"""The hourly price of a flavor."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from watcher_preemptible.common.documents import mistake
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.tenants.pricing.catalog import Catalog
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates
from watcher_preemptible.tenants.pricing.price_file import PriceFile

_LIVE = "cloudkitty"
_FILE = "file"


class Price(NamedTuple):
    amount: float
    source: str
    basis: str


class Tariff:
    def __init__(self, file: PriceFile, live: LiveRates, catalog: Catalog) -> None:
        self._file = file
        self._live = live
        self.currency = file.currency
        # Only public ones, or the public table would give a private flavor's rate away.
        self._on_demand: dict[Hashable, list[Flavor]] = defaultdict(list)
        for flavor in catalog.public:
            if not flavor.preemptible:
                self._on_demand[_shape(flavor)].append(flavor)

    def price(self, flavor: Flavor, zone: str) -> Price:
        """Return the price. Its amount is 0 for a flavor that has none."""
        if own := self._own(flavor, zone):
            return own
        if not flavor.preemptible:
            return self._by_size(flavor)
        twins = [
            own._replace(basis=twin.name)
            for twin in self._on_demand[_shape(flavor)]
            if (own := self._own(twin, zone))
        ]
        full = max(twins, default=self._by_size(flavor))
        fraction = self._file.spot_fraction
        return Price(full.amount * fraction, full.source, f"{fraction:g} of {full.basis}")

    def _own(self, flavor: Flavor, zone: str) -> Price | None:
        if amount := self._live.own_rate(flavor, zone):
            return Price(amount, _LIVE, "own rate")
        # CloudKitty bills this whatever the file says, and gives a spot flavor no discount on it.
        if amount := self._live.general_rate(flavor, zone):
            by_size = flavor.vcpus * self._live.core_rate + flavor.ram / 1024 * self._live.ram_rate
            return Price(amount + by_size, _LIVE, "general rate")
        if rate := self._file.flavors.get(flavor.name) or self._file.flavors.get(str(flavor.id)):
            return Price(rate, _FILE, "own rate")
        return None

    def _by_size(self, flavor: Flavor) -> Price:
        parts = (
            (flavor.vcpus, self._live.core_rate, self._file.core_rate),
            (flavor.ram / 1024, self._live.ram_rate, self._file.ram_rate),
        )
        amount = sum(size * (live or seed) for size, live, seed in parts)
        sources = {_LIVE if live else _FILE for _size, live, seed in parts if live or seed}
        return Price(amount, "+".join(sorted(sources)), "cores and RAM")


def check_seed(file: PriceFile, catalog: Catalog) -> None:
    """Refuse a file that would leave a flavor without a price while CloudKitty is down."""
    tariff = Tariff(file, LiveRates(), catalog)
    for flavor in catalog.flavors:
        if not tariff.price(flavor, "").amount:
            problem = "has no price; give it one, or set core_rate or ram_rate above 0"
            raise mistake(file.path, ("flavors", flavor.name), problem)


def _shape(flavor: Flavor) -> Hashable:
    specs = {key: v for key, v in flavor.extra_specs.items() if not key.startswith("lifecycle:")}
    sizes = (flavor.vcpus, flavor.ram, flavor.disk, flavor.ephemeral, flavor.swap)
    return sizes, frozenset(specs.items())
