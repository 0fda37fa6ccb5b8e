"""``openstack preemptible doctor`` finds each planted fault, and none on a healthy cloud."""

import http.server
import json
import pathlib
import threading

import fixtures

from tests.functional.base import HOUR
from tests.functional.preempting import RACK
from tests.functional.shell import ShellTestCase, commands_in
from watcher_preemptible.clients import Clients
from watcher_preemptible.ops.doctor.examine import examine
from watcher_preemptible_sandbox.databases import timestamp
from watcher_preemptible_sandbox.layout import SPOT


class DoctorTest(ShellTestCase):
    def assertFaults(self, *expected, user="admin"):
        """Check that there are just these faults, each given by words from its line."""
        out, err = self.openstack("preemptible", "doctor", user=user, code=1)
        faults = [line for line in out.splitlines() if line.startswith("FAULT")]
        for words in expected:
            self.assertIn(words, "\n".join(faults))
        self.assertEqual(len(expected), len(faults), out)
        self.assertIn(f"Found {len(expected)} fault", err)
        return out

    def plant(self, database, change, undo=None, **values):
        self.cloud.databases.run(database, change, **values)
        if undo:
            self.addCleanup(self.cloud.databases.run, database, undo)

    def watch(self, name, scope=RACK, **parameters):
        """Start an audit that only recommends, and wait for the end of its first cycle."""
        audit = self.watcher.create_audit(parameters, scope, interval=600, name=name, force=True)
        self.wait_for(
            lambda: self.watcher.plans(audit) and self.watcher.audit(audit)["next_run_time"]
        )
        return audit

    def test_a_healthy_cloud_passes_every_check(self):
        self.cloud.create_flavor("retired", extra_specs={"lifecycle:preemptable": "false"})
        self.old()
        # Too young to go yet, and over the limit, which time cures.
        self.cloud.boot("spot.large", "compute-1")
        self.watch("healthy", cpu_free_percentage=100, max_preemptions=1)
        retired = self.watch("retired:old", cpu_free_percentage=1)
        self.watcher.update_audit(retired, state="CANCELLED")

        (doctor,) = commands_in("troubleshooting")
        out, _ = self.openstack(*doctor)
        found = [line for line in out.splitlines() if not line.startswith(("ok", " "))]
        self.assertEqual(2, len(found), out)
        self.assertIn("warning  pools: no pool governs 5 hosts", found[0])
        self.assertIn("skipped  schedulers", found[1])

    def test_credentials_that_see_one_project(self):
        self.assertFaults("cannot see the servers of all projects", user="alice")

    def test_an_api_that_is_down(self):
        self.sandbox.kill("placement")
        self.assertFaults("API versions: ")

    def test_apis_that_are_too_old(self):
        class OldApi(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                link = {"rel": "self", "href": f"{url}/v1"}
                span = {"min_version": "1.0", "max_version": "1.4"}
                version = {"id": "v1", "status": "CURRENT", "links": [link], **span}
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"versions": [version]}).encode())

            def log_message(self, *arguments):
                pass

        server = http.server.HTTPServer(("127.0.0.1", 0), OldApi)
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        endpoints = {kind: {"endpoint_override": url} for kind in ("placement", "infra-optim")}
        results = examine(Clients(self.cloud.admin.session, endpoints=endpoints))
        self.assertEqual(
            ["Placement speaks API 1.4; 1.36 is needed", "Watcher speaks API 1.4; 1.5 is needed"],
            [fault.problem for result in results for fault in result.faults],
        )

    def test_services_that_are_down(self):
        self.cloud.update_host("compute-2", forced_down=True)
        self.cloud.update_host("compute-3", forced_down=True, status="disabled")
        self.addCleanup(
            self.plant, "watcher", f"UPDATE services SET last_seen_up = '{timestamp()}'"
        )
        # Older than the sandbox's patience. The next heartbeat may undo it at any moment.
        silence = "UPDATE services SET last_seen_up = :then WHERE name = 'watcher-applier'"

        def report():
            self.plant("watcher", silence, then=timestamp(1.1e9))
            out, _ = self.openstack("preemptible", "doctor", code=1)
            return "Watcher's services: no watcher-applier is up" in out and out

        out = self.wait_for(report, "word of the applier")
        self.assertIn("nova-compute is down on 1 host (compute-2)", out)
        self.assertEqual(2, out.count("FAULT"), out)

    def test_a_goal_that_is_not_synced(self):
        rename = "UPDATE goals SET name = '{}' WHERE name = '{}'".format
        self.plant(
            "watcher", rename("x", "workload_optimization"), rename("workload_optimization", "x")
        )
        self.assertFaults("does not know the goal workload_optimization")

    def test_plugins_that_are_missing_stale_or_clash(self):
        self.old()
        self.plan_for(cpu_free_percentage=100)
        for table, column, old, new in [
            ("strategies", "name", "workload_resumption", "absent_strategy"),
            ("strategies", "parameters_spec", "Who goes first", "Who goes next"),
            ("action_descriptions", "action_type", "preempt_delete", "absent_action"),
        ]:
            swap = f"UPDATE {table} SET {column} = REPLACE({column}, '{{}}', '{{}}')".format
            self.plant("watcher", swap(old, new), swap(new, old))
        rival = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "rival-1.0.dist-info")
        rival.mkdir()
        (rival / "METADATA").write_text("Name: rival\nVersion: 1.0\n")
        (rival / "entry_points.txt").write_text("[watcher_actions]\npreempt_shelve = rival:X\n")
        self.useFixture(fixtures.PythonPathEntry(str(rival.parent)))
        self.assertFaults(
            "does not know the strategy workload_resumption",
            "the parameters of workload_preemption from another version",
            "no applier knows the action type preempt_delete",
            "rival and watcher-preemptible each register preempt_shelve in watcher_actions",
        )

    def test_flavors_with_mistakes(self):
        for name, specs in {
            "spelt": {"lifecycle:preemptible": "true"},
            "bare": {"preemptable": "true"},
            "yes": {"lifecycle:preemptable": "yes"},
            "policy": {**SPOT, "lifecycle:preempt_policy": "stop"},
            "notice": {**SPOT, "lifecycle:preempt_notice": "2m"},
            "typo": {**SPOT, "lifecycle:preemption_policy": "shelve"},
            "unflagged": {"lifecycle:min_age": "60"},
            "unrelated": {"lifecycle:owner": "ops"},
        }.items():
            self.cloud.create_flavor(name, extra_specs=specs)
        self.assertFaults(
            "flavor spelt has lifecycle:preemptible, which does nothing",
            "flavor bare has preemptable, which does nothing",
            "flavor yes has lifecycle:preemptable='yes'",
            "flavor policy has lifecycle:preempt_policy='stop'",
            "flavor notice has lifecycle:preempt_notice='2m'",
            "flavor typo has lifecycle:preemption_policy, so its servers are never preempted",
            "flavor unflagged has terms of preemption, but no lifecycle:preemptable",
        )

    def test_servers_that_cannot_be_preempted(self):
        flavor = self.cloud.create_flavor("late")
        early = self.cloud.boot("late")
        self.cloud.admin.nova.post(f"/flavors/{flavor}/os-extra_specs", {"extra_specs": SPOT})
        self.cloud.boot("late")
        long, lately = self.old(2, "spot.shelve")
        for server in (long, lately):
            self.cloud.act(server, "migrate", {"host": "compute-2"})
        for server in (long, lately):
            self.cloud.wait_for_status(server, "VERIFY_RESIZE")
        self.cloud.databases.in_cells(
            "UPDATE instance_actions SET start_time = :then WHERE instance_uuid = :id",
            then=timestamp(2 * HOUR),
            id=long,
        )
        self.cloud.act(long, "lock", user="alice")
        self.assertFaults(
            f"flavor late became a spot flavor after 1 server ({early}) booted",
            f"1 spot server ({long}) cannot be preempted: being built, migrated or resized",
        )

    def test_audits_and_plans_that_do_not_work(self):
        self.cloud.boot("ondemand.large", "compute-1")
        self.old()
        self.watch("greedy", cpu_free_percentage=60)
        self.watch("no-gpus", resource_free_percentage={"VGPU": 10})
        self.watch("lost", [{"host_aggregates": [{"name": "rack1"}]}], cpu_free_percentage=1)
        self.watcher.update_audit(self.watch("ended", cpu_free_percentage=1), state="CANCELLED")
        self.watcher.update_audit(self.watch("broken", cpu_free_percentage=1), state="FAILED")
        # As if its decision engine had died.
        self.plant(
            "watcher",
            "UPDATE audits SET hostname = 'gone', created_at = :then, next_run_time = :then "
            "WHERE uuid = :id",
            id=self.watch("orphan", cpu_free_percentage=1),
            then=timestamp(HOUR),
        )
        stuck, queued, recent = (self.plan_for(cpu_free_percentage=50) for _ in range(3))
        for plan, state, age in [
            (stuck, "ONGOING", 3),
            (queued, "PENDING", 1),
            (recent, "ONGOING", 1),
        ]:
            self.plant(
                "watcher",
                "UPDATE action_plans SET state = :state, updated_at = :then WHERE uuid = :id",
                f"UPDATE action_plans SET state = 'CANCELLED' WHERE uuid = '{plan}'",
                state=state,
                then=timestamp(age * HOUR),
                id=plan,
            )
        out = self.assertFaults(
            "audit greedy falls short even if all spot servers go: Short by",
            "audit no-gpus falls short even if all spot servers go: No host has VGPU.",
            "audit lost says: Nothing preempted: the audit's scope names the aggregate rack1",
            "pool lost has a scope that cannot be resolved",
            "audit broken is FAILED",
            "audit orphan was due at",
            f"plan {stuck} has been ONGOING",
            f"plan {queued} has been PENDING",
        )
        self.assertIn("warning  audits: audit ended is CANCELLED", out)
