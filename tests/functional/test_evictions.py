"""Evictions and resumptions that could go wrong halfway, on the light sandbox's services."""

import contextlib
import math
import sqlite3
import subprocess
import uuid

import yaml

from tests.functional.evicting import EvictionTestCase
from tests.functional.preempting import OLD
from tests.functional.scheduling import SchedulingTestCase
from watcher_preemptible.engine.capacity import Capacity
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible_sandbox import services

ALL_BUT_ONE_HOST = [{"exclude": [{"compute_nodes": [{"name": "compute-3"}]}]}]


class EvictionTest(EvictionTestCase, SchedulingTestCase):
    terms = {"min_instance_age": 0}
    options = {
        "nova": {
            "DEFAULT": {"reclaim_instance_interval": 3600},
            "filter_scheduler": {"enabled_filters": "ComputeFilter,AggregateMultiTenancyIsolation"},
        },
        "watcher": {"preemptible": {"api_timeout": 8}},
    }

    @contextlib.contextmanager
    def glance_database(self):
        path = f"{self.sandbox.settings.data('glance')}.sqlite"
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
            yield database

    def soft_delete(self, server):
        self.cloud.users["alice"].nova.delete(f"/servers/{server}")
        self.cloud.wait_for_status(server, "SOFT_DELETED")

    def test_a_soft_deleted_server_goes_first_and_unwarned_unless_it_is_restored(self):
        (running,) = self.old(1, "spot.large")
        young = self.cloud.boot("spot.large", "compute-1")
        self.reader.read()
        self.soft_delete(young)
        for reader in (self.reader, LiveReader(self.reader.clients, self.reader.records)):
            statuses = {each.id: each.status for each in reader.read().instances}
            self.assertEqual({running: "ACTIVE", young: "SOFT_DELETED"}, statuses)
        gently = {"cpu_free_percentage": 50, "notice_seconds": 600, "shutdown_seconds": 60}

        plan = self.plan_for(**gently, min_instance_age=0)
        self.assertEqual([young], list(self.actions(plan)))
        self.cloud.act(young, "restore", user="alice")
        self.cloud.wait_for_status(young, "ACTIVE")
        self.watcher.run_plan(plan)
        self.assertSkipped(plan, young, "its owner has restored it")

        self.soft_delete(young)
        self.assertEqual([running], self.victims(self.plan_for(**gently, preemption_mode="shelve")))
        self.preempt(**gently)
        self.assertDeleted(young)
        self.assertEqual({}, self.sent("notice"))

        self.soft_delete(another := self.cloud.boot("spot.large", "compute-1"))
        self.only("compute-1")
        self.cloud.boot("ondemand.large")
        self.assertDeleted(another)
        self.assertUntouched(running)

    def test_a_server_that_nova_would_not_shelve_is_not_warned_and_is_reported(self):
        (named,) = self.old(1, "spot.shelve", name=250 * "n", age=4 * OLD)
        vtpm, share = self.old(2, "spot.shelve", age=2 * OLD)
        (fellow,) = self.old(1, "spot.shelve")
        self.cloud.databases.in_cells(
            "INSERT INTO instance_system_metadata (instance_uuid, `key`, value, deleted) "
            "SELECT uuid, 'image_hw_tpm_version', '2.0', 0 FROM instances WHERE uuid = :vtpm",
            "INSERT INTO share_mapping (uuid, instance_uuid, share_id, status, tag, share_proto, "
            "export_location) SELECT :id, uuid, :id, 'inactive', 'data', 'NFS', 'nowhere' "
            "FROM instances WHERE uuid = :share",
            vtpm=vtpm,
            share=share,
            id=str(uuid.uuid4()),
        )
        unshare = "DELETE FROM share_mapping"
        self.addCleanup(self.cloud.databases.in_cells, unshare)
        size = self.cloud.allocations(fellow)["VCPU"]
        request = {"request_resources": {"VCPU": 8 - size}, "notice_seconds": 600}

        plan = self.preempt(**request)
        self.assertSkipped(plan, vtpm, "a vTPM")
        self.assertSkipped(plan, share, "a share")
        self.assertEqual("SKIPPED", self.actions(plan)[fellow]["state"])
        self.assertEqual({}, self.sent("notice"))
        self.assertUntouched(named, vtpm, share, fellow)
        self.assertIn("Cannot preempt 1 server", self.said_of(self.plan_for(**request)))
        (cpus,) = (r for r in Capacity(self.reader.read()).usage() if r.resource_class == "VCPU")
        self.assertEqual((size, 3 * size), (cpus.reclaimable_now, cpus.shielded))
        report = self.doctor()
        for server, words in (named, "its name"), (vtpm, "a vTPM"), (share, "a share"):
            self.assertRegex(report, rf"\({server}\) cannot be shelved: .*{words}")

    def test_a_shelve_is_not_begun_without_glance_and_is_reset_if_glance_fails_it(self):
        (running,) = self.old(1, "spot.shelve", age=2 * OLD)
        (stopped,) = self.old(1, "spot.shelve")
        self.cloud.act(stopped, "os-stop", user="alice")
        self.cloud.wait_for_status(stopped, "SHUTOFF")
        planned = self.plan_for(cpu_free_percentage=100, notice_seconds=600)
        self.sandbox.kill("glance")
        self.watcher.run_plan(planned)
        self.assertSkipped(planned, running, "Glance does not answer")
        self.assertEqual({}, self.sent("notice"))
        self.assertIn("Glance does not", self.said_of(self.preempt(cpu_free_percentage=100)))
        self.assertIn("cannot read Glance", self.doctor())
        self.sandbox.start("glance")

        with self.glance_database() as database:
            fail = "BEGIN SELECT RAISE(ABORT, 'refused'); END"
            database.execute(f"CREATE TRIGGER refusal BEFORE INSERT ON images {fail}")
            try:
                self.preempt(cpu_free_percentage=100)
            finally:
                database.execute("DROP TRIGGER refusal")
        self.assertEqual(("ACTIVE", None), self.state(running))
        # Nova cannot reset a server to SHUTOFF.
        self.assertEqual(("SHUTOFF", "shelving"), self.state(stopped))
        self.assertEqual({0}, {row.leaving for row in Capacity(self.reader.read()).usage()})
        self.assertIn(f"never passed the shelve of 1 server ({stopped})", self.doctor())

    def test_a_shelve_that_outlasts_the_time_out_is_sent_once_loses_its_notice_and_returns(self):
        (server,) = self.old(1, "spot.shelve")
        self.cloud.set_faults(server, shutdown_delay=math.inf)
        plan = self.plan_for(cpu_free_percentage=100, notice_seconds=1)
        with self.glance_database() as database:
            database.execute("BEGIN IMMEDIATE")  # Glance still reads, but cannot create an image.
            self.watcher.start_plan(plan)
            self.wait_for(lambda: "Nova did not answer the shelve" in self.logged("watcher"))
        self.wait_for(
            lambda: self.reader.clients.nova.events(server, "shelve"), "the host to begin"
        )
        self.wait_for(lambda: not self.metadata(server), "its notice to go")
        self.cloud.set_faults(server, shutdown_delay=0)

        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])
        self.assertShelved(server)
        self.assertNotIn("Cannot 'shelve'", self.logged("nova"))
        self.resume()
        self.assertEqual((("ACTIVE", None), {}), (self.state(server), self.metadata(server)))

    def test_resumption_turns_to_another_host_and_wakes_nobody_whom_an_owner_stopped(self):
        self.only("compute-1")
        movable, barred = (self.cloud.boot("spot.shelve", user=user) for user in ("alice", "bob"))
        stopped = self.cloud.boot("spot.shelve")
        self.cloud.act(stopped, "os-stop", user="alice")
        for server, status in (movable, "ACTIVE"), (barred, "ACTIVE"), (stopped, "SHUTOFF"):
            self.cloud.wait_for_status(server, status)
        self.preempt(cpu_free_percentage=100, min_instance_age=0)
        self.assertShelved(movable, barred, stopped)
        self.cloud.update_host("compute-2", status="enabled")
        # Only Nova's filter knows that these hosts are now kept for one project each.
        for host, user in ("compute-1", "admin"), ("compute-2", "alice"):
            aggregate = self.cloud.create_aggregate(f"of-{user}", host)
            metadata = {"filter_tenant_id": self.cloud.users[user].project_id}
            body = {"set_metadata": {"metadata": metadata}}
            self.cloud.admin.nova.post(f"/os-aggregates/{aggregate['id']}/action", body)

        self.resume(ALL_BUT_ONE_HOST)
        self.assertEqual(("compute-2", "ACTIVE"), (self.host(movable), self.cloud.status(movable)))
        self.assertEqual(2, self.orders(barred).count("unshelve"))
        self.assertShelved(barred, stopped)
        later = self.resume(ALL_BUT_ONE_HOST)["status_message"]
        self.assertIn("on compute-1, compute-2: No valid host was found", later)
        self.assertIn("was not running when it was shelved (1)", later)

    def test_the_commands_and_the_exporter_refuse_to_guess_a_region(self):
        keystone = self.cloud.admin.keystone
        (nova,) = keystone.get("/services", type="compute")["services"]
        keystone.post("/regions", {"region": {"id": "Elsewhere"}})
        self.addCleanup(keystone.delete, "/regions/Elsewhere")
        where = {"service_id": nova["id"], "region_id": "Elsewhere", "interface": "public"}
        twin = {**where, "url": f"{self.sandbox.settings.url('nova')}/elsewhere"}
        endpoint = keystone.post("/endpoints", {"endpoint": twin})["endpoint"]
        self.addCleanup(keystone.delete, f"/endpoints/{endpoint['id']}")
        self.openstack("preemptible", "capacity")

        environment = self.cloud.environment()
        clouds = self.sandbox.directory / "clouds-without-a-region.yaml"
        self.addCleanup(clouds.unlink)
        admin = yaml.safe_load(self.sandbox.settings.clouds_yaml.read_text())["clouds"]["admin"]
        del admin["region_name"]
        clouds.write_text(yaml.safe_dump({"clouds": {"admin": admin}}))
        environment["OS_CLIENT_CONFIG_FILE"] = str(clouds)
        self.patch(self.cloud, "environment", lambda user: environment)
        self.assertIn("set OS_REGION_NAME", self.openstack("preemptible", "capacity", code=1)[1])
        exporter = subprocess.run(
            [services.SCRIPTS / "watcher-preemptible-exporter", "--port", "0"],
            env=environment,
            capture_output=True,
            text=True,
            timeout=60,
        )
        self.assertEqual(1, exporter.returncode)
        self.assertIn("set OS_REGION_NAME", exporter.stderr)
