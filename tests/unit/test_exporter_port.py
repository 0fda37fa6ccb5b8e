"""The exporter's ports, on loopback."""

import argparse
import io
import re
import socket
from unittest import mock
from urllib.parse import urlsplit

import fixtures
import requests
import testtools

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.ops.exporter import port, service

TABLE = {"prices": []}


def get(url, **headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, headers=headers, timeout=5)


class PortTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.stderr = io.StringIO()
        self.useFixture(fixtures.MonkeyPatch("sys.stderr", self.stderr))

    def serve(self, address="127.0.0.1", number=0, read=lambda: TABLE):
        return port.serve(address, number, {"/prices": port.json_app(read)})

    def test_the_second_port_serves_only_prices(self):
        log = self.useFixture(fixtures.FakeLogger())
        self.patch(service.Fresh, "start", lambda source: None)
        self.patch(service, "PriceBook", lambda *_: mock.Mock(sources=[], document=lambda: TABLE))
        self.patch(service.PriceFile, "load", lambda path: service.PriceFile(1, 1))
        options = argparse.Namespace(
            **dict.fromkeys(("bind", "price_bind"), "127.0.0.1"),
            **dict.fromkeys(("port", "price_port", "min_instance_age"), 0),
            **dict.fromkeys(("refresh", "capacity_refresh", "price_refresh"), 60),
            prices="prices.yaml",
        )
        service.Exporter(mock.MagicMock(), options).start()
        logged = re.search(r"Serving (\S+) and (\S+)\nServing (\S+)\n", log.output)
        metrics, prices, public = logged.groups()

        sample = 'watcher_preemptible_refresh_total{outcome="failure",source="audits"} 0.0'
        for suffix in ("", "/", "?name[]=other"):
            self.assertIn(sample, get(metrics + suffix).text)
        self.assertIn(sample, get(metrics, Accept="application/openmetrics-text").text)
        self.assertEqual([TABLE, TABLE], [get(prices).json(), get(public).json()])
        for url in (public.replace("/prices", "/metrics"), metrics.removesuffix("metrics")):
            self.assertEqual(404, get(url).status_code)
        self.assertEqual("", self.stderr.getvalue())

    def test_no_table_yet(self):
        self.assertEqual(503, get(self.serve(read=lambda: None) + "/prices").status_code)

    def stall(self, url):
        stalled = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=5)
        self.addCleanup(stalled.close)
        stalled.sendall(b"GET /pri")
        return stalled

    def test_a_stalled_client_blocks_nobody(self):
        self.stall(url := self.serve())
        self.assertEqual(TABLE, get(url + "/prices").json())

    def test_a_stalled_client_is_dropped_quietly(self):
        self.patch(port._QuietHandler, "timeout", 0.05)
        self.assertEqual(b"", self.stall(self.serve()).recv(1))
        self.assertEqual("", self.stderr.getvalue())

    def test_a_port_that_is_taken_or_out_of_range(self):
        for number in (urlsplit(self.serve()).port, 70000):
            error = self.assertRaises(InvalidParameters, self.serve, number=number)
            self.assertIn(f"cannot listen on 127.0.0.1 port {number}: ", str(error))

    def test_ipv6(self):
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            self.skipTest("this machine has no IPv6 loopback")
        url = self.serve("::1")
        self.assertRegex(url, r"^http://\[::1\]:\d+$")
        self.assertEqual(TABLE, get(url + "/prices").json())
