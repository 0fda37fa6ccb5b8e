"""What production has, and the sandbox lacks: shared stores and routed networks."""

import types

import testtools

from tests.unit.engine.clouds import decided, host, provider, snapshot, spot, victims, vm
from watcher_preemptible.engine.capacity import Capacity
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.shared_disk import hosts_sharing_a_store
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of
from watcher_preemptible.scheduler.addresses import Addresses


def sharing(*disks):
    """Each is a host's total, what its servers were given, and what is really available."""
    keys = "local_gb", "local_gb_used", "disk_available_least"
    listed = {
        name: dict(zip(keys, disk, strict=True))
        for name, disk in zip("abcdef", disks, strict=False)
    }
    return "".join(sorted(hosts_sharing_a_store(listed)))


class SharedStoreTest(testtools.TestCase):
    def test_hosts_share_one_if_they_have_one_total_and_hold_each_others_data(self):
        self.assertEqual("abcdef", sharing(*[(1000, 157, 60)] * 6))
        self.assertEqual("ab", sharing((90000, 900, 40000), (89900, 9000, 40010), (900, 100, 780)))

    def test_identical_local_disks_are_not_taken_for_one(self):
        for disks in (
            [(1000, 157, 820)] * 6,
            [(8000, 0, 7500)] * 2,
            [(1000, 2000, -1000)] * 2,
            [(1000, 100, 0)] * 2,
            [(1000, 100, None)] * 2,
            [(1000, 100, 200), (1000, 100, 880), (2000, 100, 200)],
        ):
            self.assertEqual("", sharing(*disks), disks)

    def ceph(self, *more):
        hosts = (
            host(f"h{n}", vm(f"s{n}", spot(1, 0, 157)), VCPU=8, DISK_GB=1000, shares_disk=True)
            for n in range(6)
        )
        return snapshot_of(parse_snapshot(snapshot(*hosts, *more)))

    def test_its_figure_is_never_shown_and_nobody_goes_for_it(self):
        for percentage in 10, 90:
            decision = decided(self.ceph(), disk_free_percentage=percentage)
            self.assertEqual([], victims(decision))
            self.assertIn("DISK_GB cannot be measured until Placement has a", decision.summary())
            self.assertNotIn("free:", decision.summary())
        for by in "cloud", "host":
            rows = Capacity(parse_snapshot(anonymized(self.ceph()))).usage(by)
            self.assertEqual({"VCPU"}, {row.resource_class for row in rows})

    def test_with_a_sharing_provider_it_counts_once(self):
        document = self.ceph(provider("store", *(f"h{n}" for n in range(6)), DISK_GB=1000))
        decision = decided(document, disk_free_percentage=10)
        self.assertEqual(["s0"], victims(decision))
        self.assertIn("DISK_GB free: 5.8% to 21.5%", decision.summary())
        row = Capacity(parse_snapshot(document)).usage()[0]
        self.assertEqual(("DISK_GB", 1000, 58), (row.resource_class, row.capacity, row.free))


class RoutedNetworkTest(testtools.TestCase):
    def hosts(self, left, **members):
        """Return where two ports get addresses, or the network that has too few."""
        aggregates = [
            {"name": f"Neutron segment id {key}", "hosts": h} for key, h in members.items()
        ]
        addresses = Addresses(
            types.SimpleNamespace(
                neutron=types.SimpleNamespace(addresses_left=lambda network, _count: left[network]),
                nova=types.SimpleNamespace(aggregates=lambda: aggregates),
            )
        )
        return addresses.exhausted_network(dict.fromkeys(left, 2)) or addresses.hosts()

    def test_only_the_hosts_of_a_segment_with_enough_count(self):
        racks = {"one": ["a", "b"], "two": ["c"], "three": ["b", "c"]}
        self.assertEqual({"c"}, self.hosts({"net": {"one": 1, "two": 2}}, **racks))
        self.assertEqual("net", self.hosts({"net": {"one": 1, "two": 1}}, **racks))
        two_networks = {"net": {"one": 9}, "plain": {None: 2}, "other": {"three": 9}}
        self.assertEqual({"b"}, self.hosts(two_networks, **racks))
        self.assertEqual("other", self.hosts({"net": {"one": 9}, "other": {"two": 9}}, **racks))

    def test_without_the_segments_aggregates_each_must_have_enough(self):
        self.assertIsNone(self.hosts({"net": {"one": 2, "two": 2}}))
        self.assertEqual("net", self.hosts({"net": {"one": 1, "two": 2}}))
