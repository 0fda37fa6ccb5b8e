"""The command's and the exporter's price tables, from a cloud that partly answers."""

from unittest import mock

import fixtures
import testtools

from watcher_preemptible.common.errors import CloudUnreadable, InvalidFile
from watcher_preemptible.ledger.risk import RiskSample
from watcher_preemptible.ops.exporter.prices import PriceBook
from watcher_preemptible.tenants.client import TenantApi
from watcher_preemptible.tenants.ledger_client import LedgerApi
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.pricing.sources import read_table

FILE = PriceFile(1, 0, flavors={"misspelt": 1})


def flavor(name, public):
    return {
        "id": name,
        "name": name,
        "vcpus": 5,
        "ram": 1024,
        "disk": 1,
        "swap": 0,
        "OS-FLV-EXT-DATA:ephemeral": 0,
        "os-flavor-access:is_public": public,
        "extra_specs": {"lifecycle:preemptable": "true"},
    }


class PriceTablesTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())
        lists = {
            "flavors": [flavor("open", True), flavor("secret", False)],
            "availabilityZoneInfo": [{"zoneName": "a"}, {"zoneName": "b"}],
        }
        self.clients = clients = mock.Mock()
        clients.nova.listing.side_effect = lambda path, key, **query: lists[key]
        clients.together.side_effect = CloudUnreadable("Placement is closed to members")
        clients.adapter().get_endpoint.side_effect = CloudUnreadable("Keystone is down")
        self.offers = self.useFixture(fixtures.MockPatchObject(TenantApi, "offers")).mock
        self.offers.return_value = [
            {"name": "open", "zones": ["a"]},
            {"name": "secret", "zones": ["b"]},
        ]
        self.patch(LedgerApi, "risk_sample", lambda *_: RiskSample([], {"open": 1000}))
        self.clients.absent = ()

    def test_the_command_lists_private_flavors_and_does_without_cloudkitty(self):
        table = read_table(FILE, self.clients)
        self.assertEqual(
            [("open", "a", 2, "file", "measured"), ("secret", "b", 2, "file", "forecast")],
            [
                (q.flavor, q.zone, q.price_per_hour, q.price_source, q.probability_source)
                for q in table
            ],
        )
        self.assertIn("Prices come from the file", self.log.output)
        self.assertIn("flavors.misspelt: these credentials see no such flavor", self.log.output)

    def test_without_the_service_a_member_is_told_that_the_zones_are_a_guess(self):
        self.offers.side_effect = CloudUnreadable("the spot API is down")
        self.assertEqual(4, len(read_table(FILE, self.clients)))
        self.assertIn("every flavor is listed in every zone", self.log.output)

    def test_the_exporter_lists_public_flavors_and_measures_only_with_a_sample(self):
        book = PriceBook(FILE, self.clients, 60, 60)
        for sources, evidence in (([], "forecast"), (book.sources, "measured")):
            for source in sources:
                source.refresh()
            (row,) = book.document()["prices"]
            self.assertEqual(("open", evidence), (row["flavor"], row["probability_source"]))

    def test_the_exporter_starts_without_nova_but_not_with_an_unpriced_flavor(self):
        self.assertRaises(InvalidFile, PriceBook, PriceFile(0, 0), self.clients, 60, 60)
        self.clients.nova.listing.side_effect = CloudUnreadable("Nova is down")
        self.assertIsNone(PriceBook(FILE, self.clients, 60, 60).document())
