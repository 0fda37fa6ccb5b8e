"""The report's months, and its table. ``ledger`` has the tests of its hours."""

import math

import testtools

from tests.unit.ledger.model import flavor_body
from watcher_preemptible.cli import report
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.report.gpus import devices_of, is_gpu
from watcher_preemptible.ops.report.table import ReportTable
from watcher_preemptible.tenants.pricing.catalog import Catalog
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates
from watcher_preemptible.tenants.pricing.price import Tariff
from watcher_preemptible.tenants.pricing.price_file import PriceFile

NOW = to_seconds("2028-03-10")


class PeriodTest(testtools.TestCase):
    def test_a_month_is_whole_unless_it_is_this_one(self):
        for text, days in {"2028-02": 29, " 2028/2 ": 29, "2027-12": 31, "2028-03": 9}.items():
            self.assertEqual(days * 86400, Period.of_month(text, NOW).seconds_of(0, math.inf))

    def test_a_mistake_is_named(self):
        for text in "2028-13", "12-2027", "28-02", "2028-02-01", "0000-01", "":
            error = self.assertRaises(InvalidParameters, Period.of_month, text, NOW)
            self.assertIn("is not a month", str(error))
        error = self.assertRaises(InvalidParameters, Period.of_month, "2028-04", NOW)
        self.assertIn("has not begun", str(error))


class TableTest(testtools.TestCase):
    def table(self, keys, *labels, price=0.5, flavor="spot.large", **options):
        run = {"flavor": "f", "zone": "a", "seconds": 5400, "price_per_hour": price}
        counts = dict.fromkeys(("shelved_seconds", "notices", "notice_seconds", "failed_orders"), 0)
        sums = {"servers": 1, "runs": [run], "events": {}, **counts}
        report = {
            "rows": [{"labels": each, **sums} for each in labels],
            "total": sums,
            "flavors": {"f": flavor_body(flavor)},
            "gaps": [],
            "has_prices": price is not None,
            "currency": "EUR",
        }
        return ReportTable(report, keys, **options)

    def test_several_keys_each_have_an_id_and_a_name(self):
        table = self.table(["project", "zone"], [("2", None), "bb"], [("1", None), "aa"])
        rows = table.rows({"1": "Zoe", "2": "alice"}.get)
        self.assertEqual(
            [
                ["project,zone", "2", "alice", "b", "b", 1, 1.5, 6],
                ["project,zone", "1", "Zoe", "a", "a", 1, 1.5, 6],
                ["total", None, "Total", None, None, 1, 1.5, 6],
            ],
            [list(row.values())[:8] for row in rows],
        )
        self.assertEqual(["Kind", "Project ID", "Project", "Zone ID", "Zone"], list(rows[0])[:5])

    def test_the_cost_is_the_clouds_or_a_files_and_never_a_guess(self):
        def cost(**options):
            table = self.table(["zone"], **options)
            return table.rows(str)[-1].get("Cost", "no column"), list(table.gaps())

        tariff = Tariff(PriceFile(1, 0), LiveRates(), Catalog([], [], []))
        self.assertEqual((0.75, []), cost())
        self.assertEqual((2.4, []), cost(tariff=tariff))
        self.assertEqual(("no column", []), cost(price=None))
        unpriced = "There is no price for spot.large, so their rows have no cost."
        self.assertEqual((None, [unpriced]), cost(price=0))

    def test_owners_are_named_and_only_spot_has_a_cost(self):
        def labels(owners):
            return [(owners, None), ("1", None), (None, "own on-demand")]

        keys = report._keys_in(["owner"])
        table = self.table(keys, labels("1,2"), labels(""), price=0, flavor="ondemand.small")
        nobody, both, _total = table.rows({"1": "physics"}.get)
        self.assertEqual(["owner,project,use", "", "(nobody)"], list(nobody.values())[:3])
        shown = [both[name] for name in ("Owner", "Project", "Use", "Hours Run", "Cost")]
        self.assertEqual(["2, physics", "physics", "own on-demand", 1.5, None], shown)
        self.assertEqual([], list(table.gaps()))

    def test_keys_are_read_as_people_type_them(self):
        for given in ["project", "pool"], ["project,pool"], ["Project,", "pool", "project"]:
            self.assertEqual(["project", "pool"], report._keys_in(given))
        error = self.assertRaises(InvalidParameters, report._keys_in, ["project,host"])
        self.assertIn("'host' is none of project, flavor, pool, zone", str(error))

    def test_gpus_are_guessed_by_name_unless_they_are_named(self):
        specs = {"resources:VGPU": "1", "resources:CUSTOM_A100": "2"}
        specs["pci_passthrough:alias"] = "big-gpu:4, nic:8"
        devices = devices_of(Flavor("f", 1, 1, 1, extra_specs=specs))
        for named, count in ((), 5), (("CUSTOM_A100",), 3):
            self.assertEqual(count, sum(n for name, n in devices.items() if is_gpu(name, named)))
