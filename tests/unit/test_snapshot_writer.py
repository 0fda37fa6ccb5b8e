import json
from dataclasses import replace

import testtools

from tests.unit.engine.clouds import ago, decided, flavor, host, provider, snapshot, spot, vm
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of

CLOUD = snapshot(
    host(
        "secret-b",
        vm("secret-2", spot(2, specs={"secret": "x"}), project_id="secret-p", created=ago(9000)),
        vm("secret-10", spot(2), name="secret", created=ago(9000), resumed=ago(8000)),
        vm("secret-3", spot(1), allocations={"secret-b": {"VCPU": 1}, "secret-card": {"VGPU": 1}}),
        vm("secret-4", spot(1), leaves_at=ago(-30), locked=True),
        VCPU={"total": 5, "reserved": 1, "allocation_ratio": 2.0},
        zone="secret-zone",
        aggregates=["secret-rack"],
        traits=["CUSTOM_SECRET"],
    ),
    host("secret-a", VCPU=2, cpu_used_ratio=1.5),
    provider("secret-card", "secret-b", VGPU=1),
    flavors={"secret-big": flavor(4, specs={"trait:CUSTOM_SECRET": "required"})},
    other_allocations={"secret-b": {"VCPU": 2}},
    waiting=[{"resources": {"VCPU": 1}, "hosts": ["secret-b"], "traits": ["CUSTOM_SECRET"]}],
    preemptions_last_hour=3,
)


def written(document):
    return json.loads(json.dumps(snapshot_of(parse_snapshot(document))))


class SnapshotWriterTest(testtools.TestCase):
    def test_a_cloud_comes_back_whole(self):
        before, after = parse_snapshot(CLOUD), parse_snapshot(written(CLOUD))
        for part in ("taken_at", "hosts", "providers", "waiting", "preemptions_last_hour"):
            self.assertEqual(getattr(before, part), getattr(after, part))
        for old, new in zip(before.instances, after.instances, strict=True):
            self.assertEqual(old, replace(new, flavor=old.flavor))
            self.assertEqual(old.flavor.extra_specs, new.flavor.extra_specs)

    def test_embedded_flavors_that_share_a_name_get_distinct_keys(self):
        cloud = parse_snapshot(CLOUD)
        sizes = [1, 2, 3, 2]
        instances = [
            replace(each, flavor=Flavor("m", n, 0, 0))
            for each, n in zip(cloud.instances, sizes, strict=True)
        ]
        document = snapshot_of(
            replace(cloud, instances=instances, flavors={"m": Flavor("m", 2, 0, 0, id="7")})
        )
        self.assertEqual(
            ["m#2", "m", "m#3", "m"], [each["flavor"] for each in document["instances"]]
        )
        self.assertEqual(sizes, [each.flavor.vcpus for each in parse_snapshot(document).instances])

    def test_an_anonymous_snapshot_names_nothing_and_decides_alike(self):
        anonymous = anonymized(written(CLOUD))
        self.assertNotIn("secret", json.dumps(anonymous).lower())
        (big,) = (key for key, each in anonymous["flavors"].items() if each["vcpus"] == 4)
        original = decided(CLOUD, request_flavor="secret-big")
        replayed = decided(anonymous, request_flavor=big)
        self.assertEqual(["secret-10", "secret-2"], [v.instance.id for v in original.victims][-2:])
        self.assertEqual(
            [
                (v.instance.allocation - {("secret-card", "VGPU", 1)}, v.instance.resumed)
                for v in original.victims
            ],
            [
                (v.instance.allocation - {("provider-1", "VGPU", 1)}, v.instance.resumed)
                for v in replayed.victims
            ],
        )

    def test_custom_resource_classes_are_renamed_wherever_they_stand(self):
        asks = {"resources1:CUSTOM_SECRET_FPGA": "1", "hw:pmem": "secret"}
        own = {"CUSTOM_SECRET_FPGA": 3, "CUSTOM_PMEM_NAMESPACE_SECRET": 1}
        request = {"resources": {"CUSTOM_SECRET_FPGA": 1}}
        kept = {"pool": "secret", "hosts": ["h"], "percentages": {"CUSTOM_SECRET_FPGA": 5}}
        document = snapshot(
            host("h", vm("s", spot(1, specs=asks)), VCPU=8, **own),
            flavors={
                "a": flavor(1, specs=asks),
                "z": flavor(1, specs={"resources:CUSTOM_SECRET": "1"}),
            },
            other_allocations={"h": {"CUSTOM_SECRET_FPGA": 1}},
            waiting=[{**request, "groups": {"1": request}}],
            headroom=[{**kept, "request": request}],
            server_groups=[{"policy": "affinity", "members": {"s": "h", "secret": "secret"}}],
        )
        anonymous = anonymized(written(document))
        self.assertNotIn("secret", json.dumps(anonymous).lower())
        for cloud, name in (document, "a"), (anonymous, "flavor-1"):
            decision = decided(cloud, request_flavor=name)
            self.assertEqual((True, 1), (decision.satisfied, len(decision.victims)))
