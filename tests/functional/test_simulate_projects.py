"""``simulate`` finds projects by name and by id, where it has a Keystone to ask."""

import json
from pathlib import Path

import fixtures

from tests.functional.preempting import PreemptingTestCase


class SimulatedProjectsTest(PreemptingTestCase):
    def test_an_owner_by_id_and_a_reservation_by_id_meet_a_workload_with_names(self):
        alice = self.cloud.users["alice"]
        self.cloud.give_hosts("alice", "compute-1")
        name = alice.session.auth.get_access(alice.session).project_name
        asked = {"flavor": "ondemand.large", "count": 1, "starts": "0 9 * * *", "seconds": 3600}
        course = {"name": "course", "strategy": "workload_reservation", "interval": 60}
        course |= {"mode": "act", "parameters": {**asked, "project": alice.project_id}}
        folder = Path(self.useFixture(fixtures.TempDir()).path)
        audits, workload = folder / "audits.yaml", folder / "workload.csv"
        audits.write_text(json.dumps({"audits": [course]}))
        guests = ["0,12:00,ondemand.large,guest"] * 100
        rows = ["arrival,duration,flavor,project", *guests, f"9:00,1:00,ondemand.large,{name}"]
        workload.write_text("\n".join(rows))

        arguments = str(workload), "--audit-file", str(audits), "--at-boot", "-f", "json"
        done = self.cloud.openstack("preemptible", "simulate", *arguments)
        # The guests fill every host but hers.
        names = "Reservations", "Not Ready", "Reserved Refused"
        self.assertEqual([1, 0, 0], [json.loads(done.stdout)[-1][each] for each in names])
        self.assertNotIn("project", done.stderr)
