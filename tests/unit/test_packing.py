"""What the doctor says of Nova's weighers. ``test_runbooks`` holds that to the real scheduler."""

import json
import random
import re
import subprocess
import sys
from dataclasses import asdict, replace
from types import SimpleNamespace

import testtools

from tests.functional.manual import section
from tests.unit.test_tenant_terms import audit
from watcher_preemptible.ops.doctor.packing import spread_pools, spreading_multipliers
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.records.audits import pools_among
from watcher_preemptible.records.schedulers import PREFIX, SchedulerRecord, running_schedulers

CPU, RAM, DISK, IO_OPS, INSTANCES = (
    f"{name}_weight_multiplier" for name in ("cpu", "ram", "disk", "io_ops", "num_instances")
)
DEFAULTS = {CPU: 1, RAM: 1, DISK: 1, IO_OPS: -1, INSTANCES: 0}
STOCK = SchedulerRecord("controller", 0, True, 300, multipliers=DEFAULTS)
PACKING = dict(re.findall(r"--property (\w+)=(\S+)", section("rollout", "7")))

# Nova's options cannot share a process with Watcher's.
IN_NOVA = """
import json, logging, sys
from types import SimpleNamespace
from nova import objects
objects.register_all()
from nova.scheduler import weights
from watcher_preemptible.scheduler.publishing import CONF, configured_multipliers

class OwnWeigher(weights.BaseHostWeigher):
    def _weigh_object(self, host, request):
        return 0

def host(name, used, aggregates):
    free = dict.fromkeys(("free_ram_mb", "free_disk_mb"), 8 - used)
    use = dict.fromkeys(("vcpus_used", "num_instances", "num_io_ops"), used)
    return SimpleNamespace(
        host=name, nodename=name, vcpus_total=8, cpu_allocation_ratio=1, **free, **use,
        aggregates=[SimpleNamespace(metadata=each) for each in aggregates],
    )

logging.disable()
handler = weights.HostWeightHandler()
kinds = ("CPU", "RAM", "Disk", "IoOps", "NumInstances")
weighers = [each() for each in weights.all_weighers() if each.__name__[:-7] in kinds]
prefers_empty = []
for aggregates in json.load(sys.stdin):
    hosts = [host("full", 8, aggregates), host("empty", 0, aggregates)]
    prefers_empty.append(handler.get_weighed_objects(weighers, hosts, None)[0].obj.host == "empty")

published = [configured_multipliers()]
CONF.set_override("ram_weight_multiplier", -2, "filter_scheduler")
for classes in ["nova.scheduler.weights.ram.RAMWeigher"], ["__main__.OwnWeigher"]:
    CONF.set_override("weight_classes", classes, "filter_scheduler")
    published.append(configured_multipliers())
print(json.dumps([prefers_empty, published]))
"""


class SpreadPoolsTest(testtools.TestCase):
    def warnings(self, *aggregates, pools=None, schedulers=(STOCK,)):
        """Each aggregate is its hosts and its properties. By default one pool has all four."""
        names = {name: name for name in "abcd"}
        listed = [{"name": name, "hosts": [name], "metadata": {}} for name in names]
        listed += [{"name": h, "hosts": list(h), "metadata": m} for h, m in aggregates]
        policy = Policy(pools_among(pools or [audit("abcd", {})], 1), Places(names, listed, names))
        found = list(spread_pools(policy, schedulers))
        self.assertEqual([True] * len(found), [each.is_warning for each in found])
        return "\n".join(f"{each.problem}. {each.fix}" for each in found)

    def test_novas_defaults_spread_and_the_rollouts_properties_pack(self):
        self.assertIn(
            "pool p is spread: Nova prefers the emptiest of 4 hosts (a, b, c, ...). "
            f"Set {', '.join(sorted(map('='.join, PACKING.items())))} on an aggregate",
            self.warnings(),
        )
        self.assertEqual("", self.warnings(("abcd", PACKING)))

    def test_it_names_the_host_and_the_property_that_were_left_out(self):
        self.assertIn("of 1 host (d)", self.warnings(("abc", PACKING)))
        without = {name: value for name, value in PACKING.items() if name != IO_OPS}
        self.assertIn(f"Set {IO_OPS}=0 on", self.warnings(("abcd", without)))

    def test_nova_conf_can_pack_too_but_must_on_every_scheduler(self):
        packing = replace(STOCK, multipliers={**DEFAULTS, RAM: -10})
        self.assertEqual("", self.warnings(schedulers=[packing]))
        self.assertEqual(1, self.warnings(schedulers=[packing, STOCK, STOCK]).count("is spread"))

    def test_a_subset_as_large_as_the_pool_undoes_the_packing(self):
        narrow, wide = ([replace(STOCK, host_subset_size=size)] for size in (3, 4))
        self.assertEqual("", self.warnings(("abcd", PACKING), schedulers=narrow))
        self.assertIn("host_subset_size from 4", self.warnings(("abcd", PACKING), schedulers=wide))

    def test_only_an_acting_pool_that_governs_several_hosts_can_be_spread(self):
        watching = replace(audit("bcd", {}, "watching"), auto_trigger=False)
        self.assertEqual("", self.warnings(pools=[audit("abcd", {}), watching]))

    def test_it_says_nothing_without_a_record_or_with_an_earlier_releases(self):
        self.assertEqual("", self.warnings(schedulers=[]))
        earlier = {"host": "controller", "published": 0, "enabled": True, "time_limit": 300}
        for stored, is_told in (earlier, False), (asdict(STOCK), True):
            rows = [{"name": PREFIX, "parameters": {"request": {"scheduler": stored}}}]
            watcher = SimpleNamespace(standing_audits=lambda strategy, rows=rows: rows)
            records = running_schedulers(watcher, now=1)
            self.assertEqual((1, is_told), (len(records), bool(self.warnings(schedulers=records))))


class NovasWeighersTest(testtools.TestCase):
    def test_the_doctor_and_the_record_agree_with_them(self):
        draw = random.Random(1)
        values = ("-4", "-1.0", " -0.25", "0", "0.5", "1e0", "+2", "-1,5", "pack", "")
        cases = [
            [
                {name: draw.choice(values) for name in draw.sample(list(DEFAULTS), 3)}
                for _ in range(draw.randrange(4))
            ]
            for _ in range(300)
        ]
        output = subprocess.run(
            [sys.executable, "-c", IN_NOVA], input=json.dumps(cases), capture_output=True, text=True
        )
        self.assertEqual(0, output.returncode, output.stderr)
        prefers_empty, published = json.loads(output.stdout)
        self.assertEqual([DEFAULTS, {RAM: -2}, None], published)
        self.assertEqual({True, False}, set(prefers_empty))
        self.assertEqual(prefers_empty, [bool(spreading_multipliers(DEFAULTS, c)) for c in cases])
