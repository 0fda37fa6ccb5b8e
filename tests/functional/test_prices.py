"""Prices, with a real CloudKitty that is up and then down."""

import json
import math
import signal
import time

import testtools

from tests.functional import cloudkitty_api, manual
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible_sandbox import ledger

PRICE = ("price_per_hour", "price_source")
RISK = ("interruption_probability", "probability_source")


def figures(rows, keys, flavor, zone="zone-a"):
    (row,) = [row for row in rows if (row["flavor"], row["zone"]) == (flavor, zone)]
    return tuple(row[key] for key in keys)


@testtools.skipUnless(cloudkitty_api.INSTALLED, "needs requirements/cloudkitty.txt")
class TestPrices(manual.ManualTestCase):
    def test_prices_and_risks_with_cloudkitty_up_and_then_down(self):
        ranking, exporting, fetching = manual.commands("prices")
        (self.directory / "prices.yaml").write_text(manual.blocks("prices", "yaml")[0])
        billing = self.useFixture(cloudkitty_api.CloudKitty(self.cloud))
        # Eleven servers have run for 20 hours each.
        self.old(3, "spot.small", age=20 * 3600)
        self.old(8, "spot.small", "compute-3", age=20 * 3600)
        self.preempt(cpu_free_percentage=87)
        bob = self.cloud.users["bob"].project_id
        billing.wait_until_up()
        ledger.catch_up(self.cloud.admin)
        self.archive_nova()
        billing.map("vcpus", 0.1)
        billing.map("instance", 3, "flavor_id", value=self.cloud.flavor_id("ondemand.gpu"))
        billing.map("instance", 2, "availability_zone", "rate", value="zone-b")
        billing.map("instance", 9, "flavor_name", value="spot.large", tenant_id=bob)
        billing.map("instance", 9, "flavor_name", value="spot.medium", start="2999-01-01T00:00:00")
        exporter = self.background(
            exporting.replace("9840", "0") + " --port 0 --price-refresh 0.5 --refresh 2"
        )

        rows = json.loads(self.shell(f"{ranking} -f json").stdout)
        self.assertEqual((0.44, "cloudkitty+file"), figures(rows, PRICE, "ondemand.large"))
        self.assertEqual((0.176, "cloudkitty+file"), figures(rows, PRICE, "spot.large"))
        self.assertEqual((0.088, "cloudkitty+file"), figures(rows, PRICE, "spot.medium"))
        self.assertEqual((2.4, "cloudkitty"), figures(rows, PRICE, "spot.gpu", "zone-b"))
        self.assertEqual(["zone-b"], [row["zone"] for row in rows if row["flavor"] == "spot.gpu"])
        self.assertEqual((6, "cloudkitty"), figures(rows, PRICE, "ondemand.gpu", "zone-b"))
        self.assertEqual((0, "on-demand"), figures(rows, RISK, "ondemand.small"))
        self.assertEqual((0.05, "forecast"), figures(rows, RISK, "spot.private"))
        self.assertEqual((0.2, "forecast"), figures(rows, RISK, "spot.gpu", "zone-b"))
        raised, source = figures(rows, RISK, "spot.small")
        self.assertEqual("just preempted", source)
        self.assertAlmostEqual(0.1, raised, delta=0.01)  # Two preemptions in some 20 hours.
        (until,) = figures(rows, ["raised_until"], "spot.small")
        self.assertTrue(300 < to_seconds(until) - time.time() <= 901)
        probability, source = figures(rows, RISK, "spot.small", "zone-b")
        self.assertEqual("measured", source)
        self.assertAlmostEqual(1 - math.exp(-2 / 220), probability, places=4)
        self.assertEqual((0.276,), figures(rows, ["effective_cost"], "spot.large"))
        costs = [row["effective_cost"] for row in rows]
        self.assertEqual(sorted(costs), costs)

        metrics, public = exporter.find(r"Serving (\S+) and .*\n.*Serving (\S+)").groups()

        def table():
            return manual.get(public).json()["prices"]

        billing.map("memory", 0.01)
        self.wait_for(lambda: figures(table(), PRICE, "ondemand.large") == (0.48, "cloudkitty"))
        self.wait_for(lambda: figures(table(), RISK, "spot.small", "zone-b")[1] == "measured")
        self.assertEqual(404, manual.get(public.replace("/prices", "/metrics")).status_code)
        for secret in ("spot.private", bob, self.cloud.users["alice"].project_id):
            self.assertNotIn(secret, manual.get(public).text)

        # A member may read neither CloudKitty nor the history.
        members = self.shell(f"{ranking} -f json", "bob")
        self.assertEqual(
            (0.16, "file"), figures(json.loads(members.stdout), PRICE, "ondemand.large")
        )
        self.assertIn("The probability of preemption cannot be measured", members.stderr)
        gpus = [row["zone"] for row in json.loads(members.stdout) if row["flavor"] == "spot.gpu"]
        self.assertEqual((["zone-b"], False), (gpus, "every zone" in members.stderr))

        billing.map("instance", 1.5, group_id=billing.group("flat"))
        billing.map("instance", 1, "vcpus", value="2", group_id=billing.group("licence"))
        rows = json.loads(self.shell(f"{ranking} -f json").stdout)
        self.assertEqual((1.5 + 0.12, "cloudkitty"), figures(rows, PRICE, "ondemand.small"))
        self.assertEqual((1.5 + 1 + 0.24, "cloudkitty"), figures(rows, PRICE, "spot.medium"))
        self.wait_for(lambda: figures(table(), PRICE, "ondemand.large") == (1.98, "cloudkitty"))

        billing.process.send_signal(signal.SIGSTOP)
        self.assertEqual((1.98, "cloudkitty"), figures(table(), PRICE, "ondemand.large"))
        billing.stop()
        exporter.find(r"prices: not refreshed; the data is \d+ s old: cannot read CloudKitty")
        page = manual.get(metrics).text
        self.assertLess(0, manual.sample(page, "refresh_total", source="prices", outcome="failure"))
        last = manual.sample(page, "refresh_last_success_timestamp_seconds", source="prices")
        self.assertEqual(int(last), to_seconds(manual.get(public).json()["refreshed_at"]))

        fetched = self.shell(fetching.replace("http://127.0.0.1:9840/prices", public), OS_CLOUD="")
        rows = json.loads(fetched.stdout)
        self.assertEqual({"zone-a"}, {row["zone"] for row in rows})
        self.assertEqual((1.98, "cloudkitty"), figures(rows, PRICE, "ondemand.large"))
        self.assertEqual("just preempted", figures(rows, RISK, "spot.small")[1])

        fallback = self.shell(f"{ranking} -f json")
        rows = json.loads(fallback.stdout)
        self.assertEqual((0.6, "file"), figures(rows, PRICE, "spot.gpu", "zone-b"))
        self.assertIn("Prices come from the file: cannot read CloudKitty", fallback.stderr)

        (self.directory / "prices.yaml").write_text("core_rate: 0\nram_rate: 0\n")
        refusal = self.shell(exporting.replace("9840", "0") + " --port 0", fails=True).stderr
        self.assertRegex(refusal, r"prices.yaml: flavors\.\S+: has no price")
