"""The offline commands, run through the real ``openstack`` shell."""

import json
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from tests.unit.engine.clouds import flavor, host, snapshot, spot, vm

CLOUD = snapshot(host("h", vm("a", spot(6)), VCPU=8, zone="z"), flavors={"four": flavor(4)})
WORKLOAD = "arrival,duration,flavor,spot\n0,10:00,four,yes\n0,10:00,four,yes\n2:00,2:00,four,no\n"


class CommandsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)
        (self.folder / "cloud.json").write_text(json.dumps(CLOUD))
        (self.folder / "jobs.csv").write_text(WORKLOAD)

    def rows(self, command):
        arguments = f"preemptible {command} --snapshot cloud.json -f json".split()
        shell = [sys.executable, "-m", "openstackclient.shell"]
        return json.loads(subprocess.check_output([*shell, *arguments], cwd=self.folder))

    def test_simulate_compares_settings_and_draws_them(self):
        rows = self.rows("simulate jobs.csv --vary cpu_free_percentage=0,50 --chart out.svg")
        self.assertEqual(
            [
                ("no preemption", 1, 0, 100),
                ("cpu_free_percentage=0", 1, 0, 100),
                ("cpu_free_percentage=50", 0, 17, 25),
            ],
            [(r["Setting"], r["On-Demand Refused"], r["Lost Hours"], r["VCPU %"]) for r in rows],
        )
        self.assertIn("cpu_free_percentage=50", (self.folder / "out.svg").read_text())

    def test_simulate_compares_placements_and_moves_under_an_audit_file(self):
        audit = {"name": "z", "interval": 60, "mode": "act", "scope": {"zones": "z"}}
        audits = {"audits": [{**audit, "parameters": {"cpu_free_percentage": 50}}]}
        (self.folder / "audits.yaml").write_text(json.dumps(audits))
        rows = self.rows(
            "simulate jobs.csv --audit-file audits.yaml --placement pack --moves none --moves all"
        )
        self.assertEqual(
            [("no preemption", 0, 0), ("moves=none", 100, 0), ("moves=all", 100, 0)],
            [(row["Setting"], row["Preempted %"], row["Moved"]) for row in rows],
        )

    def test_simulate_adds_spot_that_tries_again_to_a_history_without_any(self):
        (self.folder / "history.csv").write_text("arrival,duration,flavor\n0,1h,four\n1d,1h,four\n")
        without, ours = self.rows(
            "simulate history.csv --add-spot four=200% --spot-duration 3h --retry-for 30m "
            "--at-boot -p min_instance_age=0"
        )
        self.assertEqual([0, 1], [without["Preempted"], ours["Preempted"]])
        for name in "Lost Work", "Finished Work", "Waited Hours":
            self.assertGreater(ours[name], 0, name)

    def test_simulate_shows_how_a_reservation_fares_at_the_workloads_dates(self):
        asked = {"flavor": "four", "count": 1, "starts": "0 9 * * tue", "seconds": "2h"}
        common = {"interval": 60, "mode": "act"}
        pool = {**common, "name": "z", "parameters": {"cpu_free_percentage": 0}}
        course = {**common, "name": "course", "strategy": "workload_reservation"}
        audits = [pool, {**course, "parameters": {**asked, "timezone": "Europe/Berlin"}}]
        (self.folder / "audits.yaml").write_text(json.dumps({"audits": audits}))
        spots, students = "2026-03-02 12:00,2d,four,yes\n", "2026-03-03 08:00,1h,four,no\n"
        (self.folder / "week.csv").write_text(
            f"arrival,duration,flavor,spot\n{2 * (spots + students)}"
        )
        rows = self.rows(
            "simulate week.csv --audit-file audits.yaml --headroom-filter --vary count=1,2"
        )
        names = "Setting", "Reservations", "Not Ready", "Preempted", "On-Demand Refused"
        self.assertEqual(
            [("no preemption", 1, 1, 0, 2), ("count=1", 1, 0, 1, 1), ("count=2", 1, 0, 2, 0)],
            [tuple(row[name] for name in names) for row in rows],
        )

    def test_capacity_for_a_flavor(self):
        self.assertEqual(
            [{"Zone": "z", "Fit Now": 0, "Fit After Preemption": 2}],
            self.rows("capacity --by zone --flavor four"),
        )
