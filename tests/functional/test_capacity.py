"""``openstack preemptible capacity`` and ``simulate``, against the live cloud."""

import json
import pathlib

import fixtures

from tests.functional.preempting import PreemptingTestCase


class CapacityTest(PreemptingTestCase):
    def rows(self, *arguments):
        return json.loads(self.cloud.openstack("preemptible", *arguments, "-f", "json").stdout)

    def test_the_report_agrees_with_placement(self):
        self.old(1, "spot.large")
        self.cloud.boot("spot.small", "compute-1")
        self.cloud.boot("ondemand.medium", "compute-1")
        self.old(1, "spot.gpu", "gpu-1")

        rows = {(row["Host"], row["Class"]): row for row in self.rows("capacity")}
        for host in ("compute-1", "gpu-1"):
            free = {name: row["Free"] for (where, name), row in rows.items() if where == host}
            self.assertEqual(self.cloud.free(host), free)
        holders = ("On Demand", "Reclaimable Now", "Reclaimable Later")
        self.assertEqual([2, 4, 1], [rows["compute-1", "VCPU"][name] for name in holders])
        self.assertIn(
            {"Aggregate": "rack-1", "Fit Now": 0, "Fit After Preemption": 1},
            self.rows("capacity", "--by", "aggregate", "--flavor", "ondemand.large"),
        )

    def test_a_simulation_uses_the_clouds_hosts_and_flavors(self):
        workload = pathlib.Path(self.useFixture(fixtures.TempDir()).join("workload.csv"))
        jobs = ["0,9:00,spot.gpu"] * 4 + ["2:00,1:00,ondemand.gpu"]
        workload.write_text("\n".join(["arrival,duration,flavor", *jobs]))
        rows = self.rows("simulate", str(workload), "--at-boot")
        self.assertEqual([(1, 0), (0, 1)], [(r["On-Demand Refused"], r["Preempted"]) for r in rows])
