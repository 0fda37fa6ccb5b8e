"""A host that has only just missed its heartbeats causes no preemption."""

import testtools

from tests.unit.engine.clouds import HOUR, ago, decided, flavor, host, snapshot, spot, victims, vm
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of

SILENT = {"up": False, "lately_up": True}
ROOM = {"request_resources": {"VCPU": 2}}


def cloud(*others):
    """Two full hosts, with two servers each, beside the others."""
    full = [host(ids, *(vm(id_, spot(2)) for id_ in ids), VCPU=4) for ids in ("ab", "cd")]
    return snapshot(*full, *others)


def two_empty(**state):
    return cloud(host("x", VCPU=4, **state), host("y", VCPU=4, **state))


class SilentHostsTest(testtools.TestCase):
    def test_its_free_share_still_counts(self):
        decision = decided(two_empty(**SILENT), cpu_free_percentage=50)
        self.assertEqual([], victims(decision))
        self.assertIn("2 hosts that just went down, such as x, y", decision.summary())

    def test_a_request_that_would_fit_there_takes_nobody(self):
        for method in ("preference", "fewest"):
            decision = decided(two_empty(**SILENT), victim_selection=method, **ROOM)
            self.assertEqual([], victims(decision))

    def test_verification_spares_the_planned_victims(self):
        for target in (ROOM, {"cpu_free_percentage": 50}):
            self.assertEqual([], victims(decided(two_empty(**SILENT), only={"a", "b"}, **target)))

    def test_a_host_that_is_long_down_or_disabled_counts_for_nothing(self):
        for state in ({"up": False}, {**SILENT, "enabled": False}):
            decision = decided(two_empty(**state), cpu_free_percentage=50)
            self.assertEqual((["a", "b"], []), (victims(decision), decision.warnings))

    def test_a_shortage_that_it_would_not_mend_is_served(self):
        document = cloud(host("x", VCPU=2, **SILENT))
        for target in ({**ROOM, "request_count": 2}, {"cpu_free_percentage": 40}):
            self.assertEqual(["a"], victims(decided(document, **target)))
            self.assertEqual(["a"], victims(decided(document, only={"a"}, **target)))

    def test_the_victim_is_the_one_that_would_go_if_it_were_up(self):
        busy = host("h", vm("a", spot(1)), vm("b", spot(7)), VCPU=8)
        document = snapshot(busy, host("x", VCPU=2, **SILENT))
        self.assertEqual(["a"], victims(decided(document, cpu_free_percentage=30)))

    def test_nobody_goes_for_a_request_that_cannot_do_without_it(self):
        document = cloud(host("x", VCPU=2, **SILENT))
        for only in (None, set("abcd")):
            self.assertEqual([], victims(decided(document, only, request_count=5, **ROOM)))

    def test_a_full_one_adds_no_victim(self):
        document = cloud(host("x", vm("e", flavor(8)), VCPU=8, **SILENT))
        decision = decided(document, cpu_free_percentage=25)
        self.assertEqual((["a"], True), (victims(decision), decision.satisfied))

    def test_drains_and_lifetimes_go_on_but_not_there(self):
        document = cloud(host("x", vm("e", spot(2), created=ago(200 * HOUR)), VCPU=16, **SILENT))
        drain = {"drain_hosts": "ab,x", "cpu_free_percentage": 60}
        self.assertEqual(["a", "b"], victims(decided(document, **drain)))
        self.assertEqual(list("abcd"), victims(decided(document, max_instance_age=HOUR)))

    def test_a_snapshot_has_the_key_only_where_it_is_true(self):
        written = snapshot_of(parse_snapshot(two_empty(**SILENT)))
        self.assertEqual(["x", "y"], [h["name"] for h in written["hosts"] if "lately_up" in h])
        self.assertEqual([], victims(decided(anonymized(written), cpu_free_percentage=50)))
