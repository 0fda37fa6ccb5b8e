"""The record of preemptions: the history command and the exporter."""

import csv
import io
import json
import shutil
import signal
import subprocess
import time

from keystoneauth1.session import Session

from tests.functional import manual, preempting
from watcher_preemptible.clients import Clients
from watcher_preemptible.ops.exporter.audits import audit_metrics
from watcher_preemptible.records.api import ApiRecords


class TestHistory(manual.ManualTestCase):
    def test_it_lists_what_happened_and_what_a_plan_would_do(self):
        history = "openstack preemptible history"
        (first,) = self.old(name="=first", age=3 * preempting.OLD)
        (bobs,) = self.old(flavor="spot.shelve", user="bob", age=2 * preempting.OLD)
        (third,) = self.old(flavor="spot.large", name="third")
        done = self.preempt(request_flavor="ondemand.large")
        waiting = self.plan_for(cpu_free_percentage=100)

        table = self.shell(f"{history} --since 24h").stdout
        self.assertEqual([True, True, False], [each in table for each in (first, bobs, third)])
        self.assertIn("shelve", table)

        text = self.shell(f"{history} --project alice --flavor spot.medium -f csv").stdout
        (row,) = csv.DictReader(io.StringIO(text))
        expected = {
            "ID": first,
            "Name": "'=first",
            "Project": self.cloud.users["alice"].project_id,
            "Host": "compute-1",
            "Zone": "zone-a",
            "Outcome": "preempted",
            "Action": "delete",
            "Cause": "request",
            "Request": "ondemand.large",
            "Plan": done,
        }
        self.assertEqual(expected, {key: row[key] for key in expected})
        self.assertIn(int(row["Ran Seconds"]) - 3 * preempting.OLD, range(600))

        (row,) = json.loads(self.shell(f"{history} --plan {waiting} -f json").stdout)
        self.assertEqual(("third", "planned", None), (row["Name"], row["Outcome"], row["Time"]))
        self.assertEqual("", self.shell(f"{history} --until 1h -f value").stdout)
        self.assertUntouched(third)

    def test_the_reads_do_not_grow_with_empty_plans_or_one_shot_audits(self):
        audit = self.keep(interval=3600, cpu_free_percentage=10)
        (plan,) = self.wait_for(lambda: self.watcher.plans(audit))
        one_shot = self.watcher.plan(self.plan_for(cpu_free_percentage=10))["audit_uuid"]
        admin = self.cloud.admin.session
        clients = Clients(Session(auth=admin.auth, session=admin.session, collect_timing=True))

        def calls():
            clients.session.reset_timings()
            metrics = audit_metrics(clients)
            ApiRecords(clients).actions_since(0)
            self.assertEqual(1, len(metrics[-1].samples))
            return [t.url for t in clients.session.get_timings() if "/detail" in t.url]

        before = calls()
        ids = [f"00000000-0000-4000-8000-{n:012}" for n in range(2000)]
        copy = self.cloud.databases.copy_rows
        copy("watcher", "action_plans", "uuid", [(plan["uuid"], {"uuid": each}) for each in ids])
        copy("watcher", "audits", "uuid", [(one_shot, {"uuid": i, "name": i}) for i in ids[:200]])
        for table in ("action_plans", "audits"):
            remove = f"DELETE FROM {table} WHERE uuid LIKE '00000000-0000-4000-8000-%'"
            self.addCleanup(self.cloud.databases.run, "watcher", remove)
        self.assertEqual(3, len(before))
        self.assertEqual(before, calls())


class TestExporter(manual.ManualTestCase):
    def test_metrics_follow_the_cloud_and_outlast_an_outage(self):
        (command,) = manual.commands("monitoring")
        stubborn, going = self.old(2)
        self.cloud.boot("spot.medium", "compute-1")
        self.cloud.boot("ondemand.medium", "compute-1")
        self.cloud.set_faults(stubborn, snapshot_fails=True)
        exporter = self.background(f"{command} --port 0 --refresh 0.5 --capacity-refresh 1", "bob")
        url = exporter.find(r"Serving (http://127.0.0.1:\d+/metrics)")[1]

        def reaches(value, name, **labels):
            self.wait_for(
                lambda: manual.sample(manual.get(url).text, name, **labels) == value,
                f"{name} {labels} to be {value}",
            )

        cpus = {"zone": "zone-a", "resource_class": "VCPU"}
        for name, value in (
            *(("capacity", 16), ("free", 8), ("on_demand", 2)),
            *(("reclaimable_now", 4), ("reclaimable_later", 2)),
        ):
            reaches(value, name, **cpus)
        reaches(0, "preemptions_total")

        audit = self.keep(interval=1, cpu_free_percentage=75, preemption_mode="shelve")
        name = self.watcher.audit(audit)["name"]
        self.cloud.wait_for_status(going, "SHELVED_OFFLOADED")
        reaches(1, "failures_total", action="shelve")
        reaches(1, "failures_last_hour")
        reaches(4, "audit_shortfall", audit=name, resource_class="VCPU")
        reaches(0.25, "audit_free_ratio", audit=name)
        reaches(0.75, "audit_target_ratio", audit=name)
        reaches(1, "audit_running", audit=name, strategy="workload_preemption")
        reaches(0, "audit_fault", audit=name)
        reaches(1, "preemptions_total", action="shelve", cause="headroom")
        reaches(1, "shelved_servers", cause="headroom")
        self.assertLess(0, manual.sample(manual.get(url).text, "shelved_oldest_seconds"))
        page = manual.get(url).text
        cycle = manual.sample(page, "audit_last_cycle_timestamp_seconds")
        self.assertLess(abs(time.time() - cycle), 120)
        if shutil.which("promtool"):
            subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)

        self.sandbox.kill("placement")
        reaches(1, "audit_fault", audit=name)
        exporter.find(r"capacity: not refreshed; the data is \d+ s old: .* cannot read Placement")
        page = manual.get(url).text
        self.assertEqual(10, manual.sample(page, "free", **cpus))
        self.assertLess(0, manual.sample(page, "refresh_total", outcome="failure"))
        self.assertLess(cycle, manual.sample(page, "audit_last_cycle_timestamp_seconds"))

        self.watcher.update_audit(audit, state="CANCELLED")
        reaches(0, "audit_running", audit=name)
        self.assertEqual(1, manual.sample(manual.get(url).text, "preemptions_total"))
        self.assertEqual(0, exporter.stop(signal.SIGTERM))
