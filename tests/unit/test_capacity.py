import io
import json
import pathlib
from fractions import Fraction

import fixtures
import testtools
from openstackclient.shell import OpenStackShell

from tests.unit.engine.clouds import ago, flavor, host, provider, snapshot, spot, vm
from watcher_preemptible.engine.capacity import Capacity, Fit
from watcher_preemptible.model.request import Demand
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot

CLOUD = snapshot(
    host(
        "a",
        vm("paying", flavor(1)),
        vm("ripe", spot(2), allocations={"a": {"VCPU": 2}, "pool": {"DISK_GB": 30}}),
        vm("young", spot(4), created=ago(60)),
        vm("kept", spot(8), protected="excluded"),
        vm("going", flavor(16), task_state="deleting", updated=ago(1)),
        VCPU=64,
        zone="east",
        aggregates=["rack", "fast"],
    ),
    host(
        "b",
        vm("gpu", spot(4), allocations={"b": {"VCPU": 4}, "card": {"VGPU": 1}}),
        VCPU=8,
        zone="east",
        aggregates=["rack"],
    ),
    host("c", VCPU=8),
    host("off", vm("idle", spot(1)), VCPU=100, enabled=False),
    provider("card", "b", VGPU=2),
    provider("pool", "a", "b", DISK_GB=50),
    flavors={"eight": flavor(8)},
    other_allocations={"a": {"VCPU": 32}},
)


def column(name, rows):
    return {(row.group, row.resource_class): getattr(row, name) for row in rows}


class CapacityTest(testtools.TestCase):
    capacity = Capacity(parse_snapshot(CLOUD))

    def test_each_holder_is_in_one_column(self):
        row = self.capacity.usage("host")[0]
        self.assertEqual(
            ("a", "VCPU", 64, 1), (row.group, row.resource_class, row.capacity, row.free)
        )
        self.assertEqual(
            (33, 2, 4, 8, 16),
            (row.on_demand, row.reclaimable_now, row.reclaimable_later, row.shielded, row.leaving),
        )

    def test_parameters_say_who_is_a_candidate(self):
        rows = Capacity(parse_snapshot(CLOUD), Parameters(min_instance_age=0)).usage()
        self.assertEqual(10, column("reclaimable_now", rows)["", "VCPU"])

    def test_a_child_belongs_to_its_host_and_a_pool_stands_apart(self):
        self.assertEqual(
            {
                ("a", "VCPU"): 2,
                ("b", "VCPU"): 4,
                ("b", "VGPU"): 1,
                ("c", "VCPU"): 0,
                ("pool", "DISK_GB"): 30,
            },
            column("reclaimable_now", self.capacity.usage("host")),
        )

    def test_a_pool_counts_once_in_a_zone(self):
        self.assertEqual(
            {("", "VCPU"): 8, ("east", "DISK_GB"): 50, ("east", "VCPU"): 72, ("east", "VGPU"): 2},
            column("capacity", self.capacity.usage("zone")),
        )

    def test_a_host_counts_in_each_of_its_aggregates(self):
        capacity = column("capacity", self.capacity.usage("aggregate"))
        self.assertEqual([8, 64, 72], [capacity[name, "VCPU"] for name in ("", "fast", "rack")])

    def test_cpu_time_is_shown_when_asked_for(self):
        self.assertEqual(45, column("free", self.capacity.usage(cpu_time=True))["", "CPU_TIME"])

    def test_cpu_time_is_shown_when_a_flavor_has_a_quota(self):
        fifth = spot(1, specs={"quota:cpu_quota": "20000"})
        rows = Capacity(parse_snapshot(snapshot(host("a", vm("x", fifth), VCPU=2)))).usage()
        self.assertEqual(Fraction(1, 5), column("reclaimable_now", rows)["", "CPU_TIME"])

    def test_servers_fit_host_by_host(self):
        self.assertEqual(
            [Fit("a", 0, 2), Fit("b", 0, 1), Fit("c", 1, 1)],
            self.capacity.fits(Demand.of_resources({"VCPU": 8}), "host"),
        )

    def test_hosts_compete_for_a_pool(self):
        demand = Demand.of_resources({"VCPU": 1, "DISK_GB": 20})
        self.assertEqual([Fit("", 1, 2)], self.capacity.fits(demand))


OWNED = snapshot(
    host(
        "physics",
        vm("own", flavor(4), project_id="p"),
        vm("own-spot", spot(1), project_id="p"),
        vm("early", flavor(2), project_id="g"),
        vm(
            "lent",
            spot(4),
            project_id="g",
            allocations={"physics": {"VCPU": 4}, "pool": {"DISK_GB": 9}},
        ),
        VCPU=16,
        owners=["P"],
    ),
    host("joint", vm("gpu", spot(4), project_id="c"), VCPU=8, owners=["p", "c"]),
    host("closed", VCPU=32, owners=[]),
    host("shared", vm("any", spot(4), project_id="p"), VCPU=4),
    provider("pool", "physics", "joint", DISK_GB=50),
    flavors={"four": flavor(4), "spot": spot(4)},
    other_allocations={"physics": {"VCPU": 1}},
)


class OwnersTest(testtools.TestCase):
    def run_command(self, *arguments):
        path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "cloud.json")
        path.write_text(json.dumps(OWNED))
        self.useFixture(fixtures.EnvironmentVariable("OS_CLOUD"))
        self.useFixture(fixtures.FakeLogger())
        out, err = io.StringIO(), io.StringIO()
        with fixtures.MonkeyPatch("sys.stdout", out), fixtures.MonkeyPatch("sys.stderr", err):
            command = ["preemptible", "capacity", "--snapshot", str(path), "-f", "json"]
            OpenStackShell().run([*command, *arguments])
        return [list(row.values()) for row in json.loads(out.getvalue() or "[]")], err.getvalue()

    def test_each_host_and_each_pool_counts_once_and_each_holder_has_a_row(self):
        self.assertEqual(
            [
                ["(nobody)", "VCPU", "total", None, 0, 0, 32, 32, None, None],
                ["c, p", "VCPU", "owner", "c", 0, 4, None, None, "c,p", "c"],
                ["c, p", "VCPU", "total", None, 0, 4, 4, 8, "c,p", None],
                ["p", "VCPU", "owner", "p", 4, 1, None, None, "p", "p"],
                ["p", "VCPU", "guest", "g", 2, 4, None, None, "p", "g"],
                ["p", "VCPU", "other", None, 1, 0, None, None, "p", None],
                ["p", "VCPU", "total", None, 7, 5, 4, 16, "p", None],
                ["(shared)", "DISK_GB", "total", None, 0, 9, 41, 50, None, None],
                ["(shared)", "VCPU", "total", None, 0, 4, 0, 4, None, None],
            ],
            self.run_command("--by", "owner")[0],
        )

    def test_an_on_demand_flavor_fits_only_where_its_project_may_boot_it(self):
        for arguments, fits, words in (
            (["four"], [0, 1], "Not counted: 3 owned hosts"),
            (["four", "--project", "p"], [2, 5], "Not counted: 1 owned host"),
            (["four", "--project", "g"], [0, 1], "The project g owns none"),
        ):
            rows, notes = self.run_command("--by", "cloud", "--flavor", *arguments)
            self.assertEqual([fits], rows)
            self.assertIn(words, notes)
        self.assertEqual(([[10, 13]], ""), self.run_command("--by", "cloud", "--flavor", "spot"))
        self.assertIn("needs --flavor", self.run_command("--project", "p")[1])

    def test_by_owner_it_fits_as_for_those_owners(self):
        self.assertCountEqual(
            [["(shared)", 0, 1], ["(nobody)", 0, 0], ["c, p", 1, 2], ["p", 1, 2]],
            self.run_command("--by", "owner", "--flavor", "four")[0],
        )
