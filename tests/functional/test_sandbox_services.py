"""The sandbox's services can be broken, and come back."""

from pathlib import Path
from unittest import mock

import fixtures
from keystoneauth1 import exceptions

from tests.functional import base
from watcher_preemptible_sandbox import backends, faults, reset, seeding, services
from watcher_preemptible_sandbox.driver import TASK_STATE


class TestServices(base.SandboxTestCase):
    def test_a_stalled_service_answers_only_once_resumed(self):
        url = self.cloud.settings.url("placement")
        self.sandbox.stall("placement")
        self.wait_for(lambda: self.sandbox.status()["placement"] == "stalled")
        get = self.cloud.admin.session.get
        self.assertRaises(exceptions.ConnectTimeout, get, url, timeout=0.5)
        self.sandbox.resume("placement")
        self.assertEqual(200, get(url).status_code)

    def test_seeding_adds_a_cloud_and_guests_survive_its_restart_of_nova(self):
        guest = self.cloud.boot(host="compute-3")
        seeding.seed(self.sandbox, hosts=3, full_hosts=1, servers=30)
        servers = self.cloud.servers()
        self.assertEqual(31, len(servers))
        used = sum(server["flavor"]["vcpus"] for server in servers.values())
        self.assertEqual(5 * 8 + 3 * 32 - used, self.cloud.free()["VCPU"])
        self.cloud.act(guest, "os-stop")
        self.cloud.wait_for_status(guest, "SHUTOFF")

    def test_a_reset_repeats_a_delete_that_has_failed_and_says_why(self):
        server = self.cloud.boot(host="compute-1")
        self.cloud.act(server, "os-stop")  # A running one is purged without a delete.
        self.cloud.wait_for_status(server, "SHUTOFF")
        self.cloud.set_faults(server, destroy_fails=True)
        clear = faults.clear
        with (
            mock.patch.object(faults, "clear"),
            mock.patch.object(reset.LOG, "warning") as warning,
        ):
            warning.side_effect = lambda *_: clear(self.sandbox.settings)
            reset.reset(self.cloud)

        self.assertEqual({}, self.cloud.servers())
        _, named, (host, status, _, fault) = warning.call_args.args
        self.assertEqual((server, "compute-1", "ERROR"), (named, host, status))
        self.assertTrue(fault["message"])


@base.needs_full
class TestFullSandbox(base.SandboxTestCase):
    def test_a_cell_goes_down_alone(self):
        first = self.cloud.boot(host="compute-1")
        second = self.cloud.boot(host="compute-3")
        self.sandbox.kill("mariadb-cell2")
        self.assertEqual(["ACTIVE", "UNKNOWN"], list(map(self.cloud.status, (first, second))))
        self.sandbox.start("mariadb-cell2")
        self.wait_for(lambda: self.cloud.status(second) == "ACTIVE")

    def test_a_database_that_starts_leaves_the_temporary_tables_of_others(self):
        server = self.cloud.boot(host="compute-3")
        shared = self.useFixture(fixtures.TempDir()).path
        table = Path(shared, "#sql-temptable-1-1-1.MAI")
        table.touch()
        with fixtures.EnvironmentVariable("TMPDIR", shared):
            self.sandbox.restart("mariadb-cell2")
        self.wait_for(lambda: self.cloud.status(server) == "ACTIVE")
        self.assertTrue(table.exists())

    def test_a_delete_waits_for_its_dead_host(self):
        server = self.cloud.boot(host="compute-4")
        self.sandbox.kill("compute-4")
        self.cloud.act(server, "forceDelete")
        self.assertEqual("deleting", self.cloud.server(server)[TASK_STATE])
        self.sandbox.start("compute-4")
        self.cloud.wait_for_status(server, "DELETED")

    def test_a_decision_engine_that_was_killed_in_an_audit_comes_back(self):
        audit = self.watcher.create_audit({"cpu_free_percentage": 1})
        self.watcher.wait_for_audit(audit)
        self.sandbox.kill("watcher-decision-engine")
        change = "UPDATE audits SET state = 'ONGOING' WHERE uuid = :id"
        self.cloud.databases.run("watcher", change, id=audit)
        self.sandbox.start("watcher-decision-engine")
        self.assertIn("EagerlyLoadedAuditRequired", self.logged("watcher-decision-engine"))
        self.assertEqual("CANCELLED", self.watcher.audit(audit)["state"])

    def test_services_find_a_restarted_broker(self):
        self.sandbox.stall("compute-1")
        self.sandbox.restart("rabbitmq")
        rows = services.table(self.cloud.settings).items()
        deaf = {name for name, row in rows if row.queue and not backends.has_listener(*row.queue)}
        self.assertEqual({"compute-1", "watcher-applier-2", "watcher-decision-engine-2"}, deaf)
        self.sandbox.restart("compute-1")
        self.assertEqual("ACTIVE", self.cloud.status(self.cloud.boot(host="compute-3")))

    def test_the_second_scheduler_and_applier_work_alone(self):
        self.sandbox.kill("nova-scheduler", "watcher-applier")
        self.sandbox.start("watcher-applier-2")
        self.cloud.boot()
        template = self.watcher.create_template(goal="dummy", strategy="dummy")
        plan = self.watcher.recommend({}, template=template)
        self.assertEqual("controller-2", self.watcher.run_plan(plan["uuid"])["hostname"])
