"""An operator applies a reservation, looks at it with each tool, and starts its plan by hand."""

import json
import pathlib
import time

import fixtures

from tests.functional.shell import ShellTestCase
from watcher_preemptible.clients import Clients
from watcher_preemptible.dashboard.plans import OpenPlans, start_approved
from watcher_preemptible.ops.exporter.capacity import capacity_metrics
from watcher_preemptible.tenants.ledger_client import LedgerApi

FILE = """\
audits:
  - name: rack
    mode: act
    interval: 10m
    scope: {{aggregates: rack-1}}
    parameters: {{cpu_free_percentage: 0}}
  - name: course
    strategy: workload_reservation
    mode: {mode}
    interval: 10m
    scope: {{aggregates: rack-1}}
    parameters:
      flavor: {flavor}
      count: {count}
      starts: {starts}
      seconds: 1h
      timezone: utc
      project: {project}
"""


class ReservationToolsTest(ShellTestCase):
    def setUp(self):
        super().setUp()
        self.file = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "audits.yaml")
        self.alice = self.cloud.users["alice"].project_id
        self.start = time.time() // 60 * 60 + 600

    def run_(self, line, code=0):
        return "".join(self.openstack("preemptible", *line.split(), code=code))

    def json_of(self, line):
        return json.loads(self.openstack("preemptible", *line.split(), "-f", "json")[0])

    def apply(self, code=0, **changes):
        starts = time.strftime("%M %H * * *", time.gmtime(self.start))
        usual = {"mode": "watch", "flavor": "ondemand.medium", "count": 1, "project": "alice"}
        self.file.write_text(FILE.format(starts=starts, **usual | changes))
        return self.run_(f"audit apply {self.file}", code)

    def test_from_the_file_to_the_history(self):
        (own,) = self.old(1, "spot.large", age=9000)
        (guest,) = self.old(1, "spot.large", user="bob")
        self.cloud.give_hosts("alice", "compute-1")

        self.assertIn("spot.small is a spot flavor", self.apply(1, flavor="spot.small"))
        self.assertIn("audits[1].parameters.project: no project", self.apply(1, project="nobody"))
        self.assertIn("rack: create", said := self.apply())
        self.assertIn("Reservation course only watches. For the start at", said)
        self.assertIn("course: unchanged", self.apply(project=self.alice.upper()))

        self.see_the_previews(guest)
        self.start_its_plan_from_the_panel(guest)
        self.assertDeleted(guest)
        self.assertEqual(["reservation course"], [r["Request"] for r in self.json_of("history")])

        said = self.apply(mode="act", count=5)
        self.assertIn("course: replace: mode watch -> act, count 1 -> 5", said)
        self.see_the_shortfall()
        self.watcher.update_audit("preemptible:course", state="CANCELLED")
        said = self.run_("plan --audit course -p count=4")
        self.assertIn("This reservation keeps no room (cancelled)", said)
        self.assertIn(own, said)
        self.assertUntouched(own)
        self.run_("uninstall --yes")
        self.assertIn("no audits, plans or templates", self.run_("uninstall"))

    def see_the_previews(self, guest):
        plan = self.json_of("plan --audit course")
        self.assertEqual([guest], [each["id"] for each in plan["victims"]])
        start = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.start))
        self.assertEqual((start, 0), (plan["reservation"]["start"], plan["reservation"]["missing"]))
        self.assertIn("no room for 2 of 6", said := self.run_("plan --audit course -p count=6"))
        self.assertIn("2  preempting it would not help", said)
        self.assertIn("Cannot be met", self.run_("plan --audit course --project bob"))
        (row,) = self.json_of("capacity --audit course --flavor ondemand.medium")
        self.assertEqual((0, 4), (row["Fit Now"], row["Fit After Preemption"]))

        snapshot = self.file.with_name("snapshot.json")
        self.run_(f"snapshot --audit course --file {snapshot}")
        offline = f"plan --snapshot {snapshot} -p request_flavor=ondemand.medium --project"
        self.assertIn(guest, self.run_(f"{offline} {self.alice}"))
        self.assertNotIn(guest, self.run_(f"{offline} {self.cloud.users['bob'].project_id}"))
        self.assertIn("a snapshot has no project names", self.run_(f"{offline} alice", code=1))
        by_name = f"capacity --snapshot {snapshot} --flavor ondemand.medium --project alice"
        self.assertIn("a snapshot has no project names", self.run_(by_name, code=1))
        self.assertIn("needs request_", self.run_("plan --audit rack --project alice", code=1))

    def start_its_plan_from_the_panel(self, guest):
        clients = Clients(self.cloud.admin.session)

        def waiting():
            return [p for p in OpenPlans.read(clients, time.time(), 0).waiting if p.unfinished]

        (plan,) = self.wait_for(waiting, "the reservation's plan")
        self.assertEqual("reservation, watches", plan.audit.kind)
        self.assertEqual({}, plan.spared_now(LedgerApi(clients).reader()))
        watched = [(row["Pool"], row["ID"]) for row in self.json_of("history --watching")]
        self.assertEqual([("reservation course", guest)], watched)
        start_approved(clients, plan.row["uuid"])
        self.watcher.wait_for_plan(plan.row["uuid"])

    def see_the_shortfall(self):
        self.assertEqual(1, self.run_("doctor", code=1).count("no room for 1 of 5 servers"))
        metrics = capacity_metrics(LedgerApi(Clients(self.cloud.admin.session)).reader(), None)
        (missing,) = next(m.samples for m in metrics if m.name.endswith("missing_servers"))
        labels = {"audit": "preemptible:course", "flavor": "ondemand.medium"}
        self.assertEqual((labels, 1), (missing.labels, missing.value))
