"""What we derive from a flavor is what Nova derives."""

import json
import random
import subprocess
import sys
from dataclasses import replace

import testtools

from tests.unit.engine.clouds import decided, flavor, host, snapshot, spot, vm
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand, Traits
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of
from watcher_preemptible.scheduler.query import Query

# Each line has alternatives, of which a flavor takes at most one.
FEATURES = """
hw:cpu_policy=dedicated | hw:cpu_policy=shared | hw:cpu_policy=mixed hw:cpu_dedicated_mask=^0 \
    | hw:cpu_policy=dedicated hw:emulator_threads_policy=isolate hw:cpu_thread_policy=isolate \
    | hw:cpu_policy=dedicated hw:cpu_thread_policy=require | resources:PCPU=4 \
    | hw:cpu_policy=mixed hw:cpu_realtime=yes hw:cpu_realtime_mask=1-2
hw:mem_encryption=true | hw:mem_encryption=no \
    | hw:mem_encryption=1 hw:mem_encryption_model=intel-tdx \
    | hw:mem_encryption=Yes hw:mem_encryption_model=amd-sev-es \
    | hw:mem_encryption=on hw:mem_encryption_model=amd-sev-snp
hw:pmem=4GB | hw:pmem=small,small,x-large
hw:tpm_version=1.2 hw:tpm_secret_security=host \
    | hw:tpm_version=2.0 hw:tpm_model=tpm-crb hw:tpm_secret_security=user
os:secure_boot=required | os:secure_boot=optional
hw:maxphysaddr_mode=emulate | hw:maxphysaddr_mode=passthrough
hw:pci_numa_affinity_policy=socket | hw:pci_numa_affinity_policy=preferred
hw:virtio_packed_ring=true | hw:virtio_packed_ring=false
hw:ephemeral_encryption=true | hw:ephemeral_encryption=true hw:ephemeral_encryption_format=luks
hw:sound_model=virtio | hw:sound_model=ich9
resources:DISK_GB=0 | resources:MEMORY_MB=512 | resources:CUSTOM_FPGA=2 | resources:VGPU=many
resources1:VGPU=2 resources2:VGPU=2 group_policy=none trait2:CUSTOM_FAST=required \
    | resources_a:VGPU=1 resources_a:CUSTOM_LINK=5 resources_b:VGPU=1 group_policy=isolate
trait:HW_CPU_X86_AVX2=required | trait:CUSTOM_OLD=forbidden | trait:CUSTOM_X=preferred
"""


def random_specs(chance):
    lines = [line for line in FEATURES.strip().splitlines() if chance.random() < 0.3]
    words = [word for line in lines for word in chance.choice(line.split("|")).split()]
    return dict(word.split("=") for word in words)


def cloud(specs):
    return snapshot(host("h", vm("a", spot(4)), VCPU=4), flavors={"f": flavor(4, specs=specs)})


class FlavorDemandTest(testtools.TestCase):
    def test_it_equals_novas_translation(self):
        every = [random_specs(random.Random(seed)) for seed in range(300)]
        sizes = {"vcpus": 4, "memory_mb": 2048, "root_gb": 10, "ephemeral_gb": 5, "swap": 1025}
        flavors = json.dumps([{**sizes, "extra_specs": specs} for specs in every])
        # Nova's options cannot share a process with Watcher's.
        command = [sys.executable, "-m", "tests.unit.nova_translation"]
        output = subprocess.run(command, input=flavors, capture_output=True, text=True)
        self.assertEqual(0, output.returncode, output.stderr)

        for specs, text in zip(every, json.loads(output.stdout), strict=True):
            query = Query.parse(text)
            on_root = ",".join(query.fields.get("root_required", ())).split(",")
            traits = Traits.parse(filter(None, [*query.demand().traits.names(), *on_root]))
            ours = Demand.of_flavor(Flavor("f", *sizes.values(), extra_specs=specs))
            self.assertEqual(replace(query.demand(), traits=traits), ours, specs)

    def test_what_cannot_be_resolved_is_refused_in_an_anonymous_snapshot_too(self):
        for key in ("pci_passthrough:alias", "accel:device_profile"):
            document = cloud({key: "secret:1"})
            hidden = anonymized(snapshot_of(parse_snapshot(document)))
            self.assertNotIn("secret", json.dumps(hidden))
            for each, name in ((document, "f"), (hidden, "flavor-1")):
                error = self.assertRaises(InvalidParameters, decided, each, request_flavor=name)
                self.assertIn(key, str(error))

    def test_it_says_when_only_novas_filters_could_tell(self):
        self.assertEqual([], decided(cloud({}), request_flavor="f").warnings)
        (warning,) = decided(cloud({"hw:mem_page_size": "large"}), request_flavor="f").warnings
        self.assertIn(
            "Only Placement is checked; Nova's filters may still refuse because of "
            "hw:mem_page_size",
            warning,
        )
