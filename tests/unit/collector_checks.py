"""The collector's model is Watcher's own, and is filled when it is first used."""

import copy

import fixtures
import testtools
from watcher.decision_engine.model.model_root import ModelRoot

from tests.unit.engine.clouds import host, snapshot, spot, vm
from watcher_preemptible.plugin import collector
from watcher_preemptible.readers.snapshot import parse_snapshot

A, B = (f"00000000-0000-4000-8000-00000000000{digit}" for digit in "12")
CLOUD = parse_snapshot(
    snapshot(
        host("full", vm(A, spot(2)), vm(B, spot(1), protected="excluded"), VCPU=4),
        host("empty", VCPU=8),
    )
)


class AllocationModelTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        # Watcher 15's lock is not reentrant, so a mistake would hang.
        self.useFixture(fixtures.Timeout(30, gentle=True))
        self.model = collector.AllocationModel(CLOUD)

    def test_the_cloud_alone_builds_nothing(self):
        built = self.useFixture(fixtures.MockPatchObject(collector, "_instance")).mock
        model = collector.AllocationModel(CLOUD)
        self.assertIsInstance(model, ModelRoot)
        self.assertTrue(model)
        self.assertIs(CLOUD, model.cloud)
        built.assert_not_called()

    def test_any_first_use_finds_it_whole(self):
        for use, expected in (
            (len, 4),
            (lambda model: A in model, True),
            (lambda model: sorted(model.edges), [(A, "full"), (B, "full")]),
            (lambda model: sorted(ModelRoot.get_all_compute_nodes(model)), ["empty", "full"]),
            (lambda model: model.get_node_by_instance_uuid(A).hostname, "full"),
            (lambda model: model.get_instance_by_uuid(A).allocations, {"VCPU": 2}),
            (lambda model: model.get_instance_by_uuid(B).watcher_exclude, True),
            (lambda model: model.to_string().count("Instance "), 2),
        ):
            self.assertEqual(expected, use(collector.AllocationModel(CLOUD)))

    def test_a_copy_is_whole_and_its_own(self):
        other = copy.deepcopy(self.model)
        nodes = other.get_all_compute_nodes()
        other.migrate_instance(other.get_instance_by_uuid(A), nodes["full"], nodes["empty"])
        for model, free in ((other, 3), (self.model, 1), (copy.deepcopy(other), 3)):
            node = model.get_node_by_uuid("full")
            self.assertEqual(free, model.get_node_free_resources(node)["vcpu"])

    def test_a_failed_filling_leaves_no_empty_model(self):
        with fixtures.MockPatchObject(collector, "_instance", side_effect=ValueError):
            self.assertRaises(ValueError, len, self.model)
        self.assertEqual(4, len(self.model))
