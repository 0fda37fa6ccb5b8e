import math
from pathlib import Path

import fixtures
import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger.risk import Preemption, RiskSample
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.tenants.pricing.catalog import Catalog
from watcher_preemptible.tenants.pricing.cloudkitty import HashmapRule, LiveRates
from watcher_preemptible.tenants.pricing.price import Tariff, check_seed
from watcher_preemptible.tenants.pricing.price_file import Interruption, PriceFile
from watcher_preemptible.tenants.pricing.risk import Risks
from watcher_preemptible.tenants.pricing.table import quotes

NOW = 2_000_000_000
FLAG = {"lifecycle:preemptable": "true"}
STEADY = Flavor("m1.large", 4, 8192, 40, id="42")
SPOT = Flavor("spot.m1.large", 4, 8192, 40, extra_specs=FLAG, id="43")
CATALOG = Catalog([STEADY, SPOT], [], ["a"])


def preemption(ago, zone="a"):
    return Preemption(SPOT.name, zone, NOW - ago)


class PriceFileTest(testtools.TestCase):
    def load(self, text):
        path = Path(self.useFixture(fixtures.TempDir()).path, "prices.yaml")
        path.write_text(text)
        return PriceFile.load(path)

    def test_two_rates_are_enough_and_sections_may_be_empty(self):
        file = self.load("core_rate: 3e-2\nram_rate: 0\nflavors:\ninterruption:\n  families:\n")
        self.assertEqual(PriceFile(0.03, 0, path=file.path), file)

    def test_a_share_may_be_a_percentage(self):
        file = self.load(
            "core_rate: 1\nram_rate: 1\nspot_fraction: 40%\ncurrency: 978\n"
            "interruption: {forecast: 0.7 %, families: {010: '20%'}}"
        )
        self.assertEqual((0.4, "978"), (file.spot_fraction, file.currency))
        self.assertEqual(Interruption(0.007, {"010": 0.2}), file.interruption)

    def test_a_mistake_names_its_key(self):
        for text, key in {
            "": "ram_rate: is missing",
            "ram_rate: 0,005": "ram_rate: '0,005' is not valid",
            "ram_rate: 1\nspot_fraction: 40": "spot_fraction: 40 is not valid",
            "ram_rate: 5%": "ram_rate: '5%' is not valid: must be a number",
            "ram_rate: 1\nspot_fraction: half": "'half' is not valid: give a share such as 0.4 or",
            "ram_rate: 1\nflavors: {m1.large: 0}": "flavors.m1.large: 0 is not valid",
            "ram_rate: 1\ninterruption: {forecast: 0}": "interruption.forecast: 0 is not valid",
        }.items():
            self.assertIn(
                key, str(self.assertRaises(InvalidFile, self.load, f"core_rate: 1\n{text}"))
            )


class TariffTest(testtools.TestCase):
    def price(self, flavor, own=(), mappings=(), catalog=CATALOG):
        file = PriceFile(0.5, 0.25, flavors=dict(own))
        return Tariff(file, LiveRates(flavor_mappings=mappings), catalog).price(flavor, "a")

    def test_the_order_of_the_rules(self):
        self.assertEqual((4, "file", "cores and RAM"), self.price(STEADY))
        self.assertEqual((1.6, "file", "0.4 of cores and RAM"), self.price(SPOT))
        self.assertEqual((4, "file", "0.4 of m1.large"), self.price(SPOT, {"42": 10}))
        self.assertEqual((3, "file", "own rate"), self.price(SPOT, {"42": 10, SPOT.name: 3}))
        live = [HashmapRule("flavor_id", "42", None, True, 7)]
        self.assertEqual((7, "cloudkitty", "own rate"), self.price(STEADY, {"42": 10}, live))

    def test_a_private_twin_gives_no_price_away(self):
        catalog = Catalog([SPOT], [STEADY], ["a"])
        self.assertEqual(1.6, self.price(SPOT, {"42": 10}, catalog=catalog).amount)

    def test_what_cloudkitty_bills_for_any_flavor_outranks_the_file(self):
        flat = [HashmapRule(None, None, None, True, 1.5), HashmapRule("flavor", "x", None, True, 9)]
        by_vcpus = [HashmapRule("vcpus", count, None, True, int(count) / 4) for count in "24"]
        for mappings, amount in (flat, 1.5), (by_vcpus, 1):
            for flavor in STEADY, SPOT:
                price = self.price(flavor, {"42": 10}, mappings)
                self.assertEqual((amount, "cloudkitty", "general rate"), price)
        self.assertEqual((4, "file", "cores and RAM"), self.price(STEADY, mappings=by_vcpus[:1]))

    def test_mappings_add_up_as_in_cloudkitty(self):
        general = [
            HashmapRule(None, None, None, True, 1),
            HashmapRule("vcpus", "4", "licence", True, 5),
        ]
        self.assertEqual(1 + 5, self.price(STEADY, mappings=general).amount)
        own = [
            HashmapRule("flavor_name", STEADY.name, None, True, 3),
            HashmapRule("availability_zone", "a", None, False, 2),
            HashmapRule("availability_zone", "b", None, False, 100),
        ]
        self.assertEqual(3 * 2 + 5, self.price(STEADY, mappings=general + own).amount)

    def test_a_flavor_is_never_free(self):
        free = [HashmapRule("flavor_id", "42", None, True, 0)]
        self.assertEqual(4, self.price(STEADY, mappings=free).amount)
        file = PriceFile(0, 0, flavors={SPOT.name: 1e-12}, path="p.yaml")
        error = self.assertRaises(InvalidFile, check_seed, file, CATALOG)
        self.assertIn("p.yaml: flavors.m1.large: has no price", str(error))
        table = quotes(file, CATALOG)
        self.assertEqual([(SPOT.name, 1e-12)], [(q.flavor, q.price_per_hour) for q in table])


class RiskTest(testtools.TestCase):
    def risk(self, history=(), hours=0, **options):
        return Risks(Interruption(**options), RiskSample(history, {SPOT.name: hours}), NOW).of(
            SPOT, "a"
        )

    def test_the_longest_whole_family_gives_the_forecast(self):
        families = {"spot": 0.1, "spot.m1": 0.2, "spot.m1.l": 0.3}
        self.assertEqual((0.2, "forecast", None), self.risk(hours=99, families=families))

    def test_history_replaces_it_once_there_is_enough(self):
        history = [preemption(8 * 86400), *[preemption(5000)] * 20]
        probability, source, _until = self.risk(history, hours=100)
        self.assertEqual("measured", source)
        self.assertAlmostEqual(1 - math.exp(-0.2), probability)

    def test_a_preemption_raises_it_in_its_zone_for_a_time(self):
        probability, *rest = self.risk([preemption(899)])
        self.assertEqual(["just preempted", to_text(NOW + 1)], rest)
        self.assertAlmostEqual(1 - 0.95 * math.exp(-1 / 20), probability)
        self.assertLess(0.9, self.risk([preemption(899)] * 50).probability)
        self.assertEqual(0.05, self.risk([preemption(900), preemption(1, "b")]).probability)

    @settings(derandomize=True, max_examples=50, deadline=None, database=None)
    @given(st.lists(st.integers(0, 10**6), max_size=20), st.floats(0, 1e12))
    def test_spot_is_never_safe_and_on_demand_always(self, agos, hours):
        history = [preemption(ago) for ago in sorted(agos, reverse=True)]
        hours = {SPOT.name: hours, STEADY.name: hours}
        risks = Risks(Interruption(min_server_hours=1e-3), RiskSample(history, hours), NOW)
        self.assertTrue(0 < risks.of(SPOT, "a").probability <= 1)
        self.assertEqual(0, risks.of(STEADY, "a").probability)
