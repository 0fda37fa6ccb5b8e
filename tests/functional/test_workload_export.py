"""``openstack preemptible workload export``, and ``simulate`` on what it writes."""

import csv
import json
import pathlib

import fixtures

from tests.functional import base
from watcher_preemptible.model.flavor import FLAG


class WorkloadExportTest(base.SandboxTestCase):
    def test_past_servers_are_exported_and_simulated(self):
        cloud = self.cloud
        retired = cloud.create_flavor("=retired", 1, 512, 1, {FLAG: "true"})
        running = cloud.boot("ondemand.small", age=48 * base.HOUR)
        # More than one of Nova's pages, so that a deleted server is the marker.
        deleted = cloud.boot_many(self.sandbox.settings.page_size + 1, "=retired", wait=False)
        for server in deleted:
            cloud.wait_for_status(server, "ACTIVE")
            cloud.backdate(server, base.HOUR)
            cloud.admin.nova.delete(f"/servers/{server}")
        self.wait_for(lambda: list(cloud.servers()) == [running], "the servers to be deleted")
        cloud.admin.nova.delete(f"/flavors/{retired}")

        text = cloud.openstack("preemptible", "workload", "export", "--days", "1").stdout
        first, *rows = csv.DictReader(text.splitlines())
        self.assertEqual((running, "", "no"), (first["id"], first["duration"], first["spot"]))
        self.assertEqual(sorted(deleted), sorted(row["id"] for row in rows))
        self.assertEqual(
            {("'=retired", "yes", "512", 1)},
            {(r["flavor"], r["spot"], r["ram"], round(int(r["duration"]) / 3600)) for r in rows},
        )

        workload = pathlib.Path(self.useFixture(fixtures.TempDir()).join("workload.csv"))
        workload.write_text(text)
        every_spot = ("-p", "cpu_free_percentage=100", "-p", "min_instance_age=0")
        done = cloud.openstack("preemptible", "simulate", str(workload), *every_spot, "-f", "json")
        self.assertEqual(len(deleted), json.loads(done.stdout)[1]["Preempted"])
        self.assertIn("=retired (lines 3, 4,", done.stderr)
