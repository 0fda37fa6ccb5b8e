"""``openstack preemptible report``, from a ledger that follows the real Nova and Watcher."""

import csv
import json
import time
from datetime import datetime, timedelta, timezone

from tests.functional.preempting import RACK
from tests.functional.shell import ShellTestCase
from watcher_preemptible_sandbox import layout, ledger
from watcher_preemptible_sandbox.databases import timestamp

MONTH_START = datetime.now(timezone.utc).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
LAST_MONTH = (MONTH_START - timedelta(days=1)).strftime("%Y-%m")
HOURS = ("Servers", "Hours Run", "vCPU Hours", "GPU Hours", "Hours Shelved")
THE_PAST = ("--month", LAST_MONTH)


def before(hours):
    """That long before the last month ended."""
    return timestamp(hours * 3600, MONTH_START)


class ReportTestCase(ShellTestCase):
    def setUp(self):
        super().setUp()
        # An earlier test may have left it in an outage, which only its next round notices.
        ledger.catch_up(self.cloud.admin)
        ledger.clear(self.cloud.databases)

    def report(self, by, *more, code=0):
        arguments = "preemptible", "report", "--by", by, "-f", "json", *more
        out, notes = self.openstack(*arguments, code=code)
        return json.loads(out), notes

    def order(self, server, verb, status, body=None, user="alice"):
        self.cloud.act(server, verb, body, user=user)
        self.cloud.wait_for_status(server, status)

    def resize(self, server, flavor):
        self.order(server, "resize", "VERIFY_RESIZE", {"flavorRef": self.cloud.flavor_id(flavor)})

    def delete(self, server):
        self.cloud.users["alice"].nova.delete(f"/servers/{server}")
        self.cloud.wait_for_status(server, "DELETED")


class ReportTest(ReportTestCase):
    def redate(self, server, orders=(), **columns):
        """Move its times, and those of its creation, shelves and unshelves, to the last month."""
        run = self.cloud.databases.in_cells
        for column, hours in columns.items():
            run(f"UPDATE instances SET {column} = :t WHERE uuid = :id", t=before(hours), id=server)
        kinds = ("create", "shelve", "unshelve")
        logged = [each for each in self.cloud.instance_actions(server) if each["action"] in kinds]
        for action, hours in zip(reversed(logged), orders, strict=False):
            change = "created_at = :t, start_time = :t, updated_at = :t"
            statement = f"UPDATE instance_actions SET {change} WHERE request_id = :id"
            run(statement, t=before(hours), id=action["request_id"])

    def test_nova_fills_in_what_happened_while_the_service_was_down(self):
        cloud, keystone = self.cloud, self.cloud.admin.keystone
        self.delete(cloud.boot("ondemand.small"))  # It shows that Nova has archived nothing since.
        ledger.catch_up(cloud.admin)
        self.sandbox.kill("preemptible")
        self.assertIn(
            "the ledger does not answer", self.openstack("preemptible", "report", code=1)[1]
        )
        flavor = cloud.create_flavor("=retired", 2, 512, 1, layout.SPOT)
        cycled, abandoned = cloud.boot_many(2, "=retired", "compute-1", wait=False)
        plain = cloud.boot("spot.gpu", user="bob")
        on_demand = cloud.boot("ondemand.small")
        cloud.create_flavor("spot.huge", 99, 512, 1, layout.SPOT)
        failed = cloud.boot("spot.huge", wait=False)
        for server in cycled, abandoned:
            cloud.wait_for_status(server, "ACTIVE")
            self.order(server, "shelve", "SHELVED_OFFLOADED")
        self.delete(abandoned)
        self.order(cycled, "unshelve", "ACTIVE", {"availability_zone": "zone-b"})
        self.order(cycled, "shelve", "SHELVED_OFFLOADED")
        # Nova takes this order, and then finds no host.
        cloud.update_host("compute-1", status="disabled")
        cloud.act(cycled, "unshelve", {"host": "compute-1", "availability_zone": None})
        cloud.wait_for_status(cycled, "SHELVED_OFFLOADED")
        cloud.wait_for_status(failed, "ERROR")
        cloud.admin.nova.delete(f"/flavors/{flavor}")
        self.redate(cycled, (100, 90, 70, 40, 20), created_at=100, launched_at=70)
        self.redate(abandoned, (2000, 1000), created_at=2000, launched_at=2000)
        last_month = (MONTH_START - timedelta(days=1)).day * 24
        self.redate(abandoned, terminated_at=last_month - 5)
        for server in plain, on_demand, failed:
            self.redate(server, created_at=7, **({} if server == failed else {"launched_at": 7}))
        bob = f"/projects/{cloud.users['bob'].project_id}"
        self.addCleanup(keystone.patch, bob, {"project": {"name": "bob"}})
        keystone.patch(bob, {"project": {"name": "Total"}})

        self.sandbox.start("preemptible")
        rows, notes = self.report("project", *THE_PAST)
        self.assertEqual(
            [
                ["project", "alice", 2, 10 + 30, 80, 0, 20 + 40 + 5],
                ["project", "Total", 1, 7, 7, 7, 0],
                ["total", "Total", 3, 47, 87, 7, 65],
            ],
            [[row[name] for name in ("Kind", "Name", *HOURS)] for row in rows],
        )
        # By the sandbox's price file, spot costs 0.4 of 0.03 a vCPU and 0.005 a GiB.
        self.assertEqual([1.0, 0.112, 1.112], [row["Cost"] for row in rows])
        self.assertEqual("", notes)

        self.archive_nova()
        arguments = "preemptible", "report", *THE_PAST, "--by", "flavor", "zone", "-f", "csv"
        lines = list(csv.DictReader(self.openstack(*arguments)[0].splitlines()))
        self.assertEqual(
            [
                ("", "'=retired", "zone-a", "20.0"),
                ("", "'=retired", "zone-b", "60.0"),
                (cloud.flavor_id("spot.gpu"), "spot.gpu", "zone-b", "7.0"),
            ],
            [(r["Flavor ID"], r["Flavor"], r["Zone"], r["vCPU Hours"]) for r in lines[:-1]],
        )
        refusal = self.openstack("preemptible", "report", user="alice", code=1)
        self.assertEqual("", refusal[0])
        self.assertIn("the admin role is needed", refusal[1])

    def test_a_resize_in_any_direction_and_an_archive_rewrite_no_hours(self):
        ten_hours = time.time() - MONTH_START.timestamp() + 10 * 3600
        self.cloud.create_flavor("spot.slim", 1, 2048, 80, layout.SPOT)  # No disk may shrink.
        changes = {
            ("spot.small", "spot.large"): "compute-1",
            ("spot.large", "spot.slim"): "compute-2",
            ("spot.medium", "ondemand.medium"): "compute-1",
            ("ondemand.small", "spot.small"): "compute-2",
        }
        servers = [self.cloud.boot(old, host, age=ten_hours) for (old, _), host in changes.items()]
        ledger.catch_up(self.cloud.admin)
        for server, (_old, new) in zip(servers, changes, strict=True):
            self.resize(server, new)
        resized_at = time.time()
        self.order(servers[0], "revertResize", "ACTIVE")
        self.order(servers[1], "confirmResize", "ACTIVE")
        self.delete(servers[2])
        ledger.catch_up(self.cloud.admin)
        self.archive_nova()

        rows, _notes = self.report("flavor", *THE_PAST)
        self.assertEqual(
            {"spot.large": 40, "spot.medium": 20, "spot.small": 10, "Total": 70},
            {row["Name"]: round(row["vCPU Hours"]) for row in rows},
        )
        total = self.report("flavor")[0][-1]
        so_far = 7 * (resized_at - MONTH_START.timestamp()) / 3600
        self.assertEqual(4, total["Servers"])
        self.assertAlmostEqual(so_far, total["vCPU Hours"], delta=0.3)

    def test_an_owner_is_shown_what_it_uses_and_lends_now_and_in_the_past(self):
        cloud = self.cloud
        cloud.boot("ondemand.small", "compute-1", user="bob")
        aggregate = cloud.give_hosts("alice", "compute-1")
        cloud.boot("ondemand.medium", "compute-1")
        cloud.boot("spot.large", "compute-1", user="bob")
        ledger.catch_up(cloud.admin)

        out, notes = self.openstack("preemptible", "capacity", "--by", "owner", "-f", "json")
        self.assertIn("These figures are from the ledger", notes)
        cpus = [r for r in json.loads(out) if (r["Owner"], r["Class"]) == ("alice", "VCPU")]
        self.assertEqual(
            [["owner", "alice", 2, 0], ["guest", "bob", 1, 4], ["total", None, 3, 4]],
            [[row[name] for name in ("Role", "Project", "On Demand", "Spot")] for row in cpus],
        )
        self.assertEqual(cloud.free("compute-1")["VCPU"], cpus[-1]["Free"])

        time.sleep(1)  # The ledger counts whole seconds, so briefer ownership leaves no row.
        removal = {"set_metadata": {"metadata": {"lifecycle:owners": None}}}
        cloud.admin.nova.post(f"/os-aggregates/{aggregate['id']}/action", removal)
        rows, _notes = self.report("owner")
        self.assertEqual(
            [
                ["alice", "alice", "own on-demand"],
                ["alice", "bob", "lent on-demand"],
                ["alice", "bob", "lent spot"],
                ["Total", None, None],
            ],
            [[row[name] for name in ("Owner", "Project", "Use")] for row in rows],
        )

    def test_what_nova_has_lost_during_an_outage_is_named(self):
        resized, archived = self.old(2, "spot.small")
        ledger.catch_up(self.cloud.admin)
        self.sandbox.kill("preemptible")
        self.resize(resized, "spot.large")
        self.order(resized, "confirmResize", "ACTIVE")
        time.sleep(1)  # The ledger counts whole seconds, so a briefer flavor leaves no gap.
        self.resize(resized, "ondemand.small")
        self.delete(archived)
        self.archive_nova()
        self.sandbox.start("preemptible")

        rows, notes = self.report("project", code=1)
        self.assertEqual(["alice", "Total"], [row["Name"] for row in rows])
        self.assertRegex(notes, "did not follow the cloud from 2")
        self.assertRegex(notes, f"Resized unseen.*{resized}")
        self.assertRegex(notes, f"Archived before the ledger saw the delete.*{archived}")

    def test_preemptions_outlast_their_plan_their_pool_and_their_server(self):
        cloud, watcher = self.cloud, self.cloud.admin.watcher
        (shelved,), (deleted,) = self.old(1, "spot.shelve"), self.old(1, "spot.small")
        pool = self.watcher.create_audit(
            {"cpu_free_percentage": 0}, RACK, interval=600, name="rack", force=True
        )
        plan = self.preempt(cpu_free_percentage=100, notice_seconds=1)
        self.assertShelved(shelved)
        cloud.wait_for_status(deleted, "DELETED")
        template = self.watcher.create_template(RACK, strategy="workload_resumption")
        terms = {"cpu_free_percentage": 0, "margin_percentage": 0, "min_shelved_seconds": 0}
        resumption = self.watcher.recommend(terms, template=template, force=True)
        self.watcher.run_plan(resumption["uuid"])
        self.watcher.update_audit(pool, state="CANCELLED")
        watcher.delete(f"/audits/{pool}")
        watcher.delete(f"/action_plans/{plan}")

        (row, total), _notes = self.report("pool")
        self.assertEqual({**total, "Kind": "pool", "ID": pool, "Name": "rack"}, row)
        counts = (
            "Servers",
            "Preemptions",
            "Headroom",
            "With Notice",
            "Notice Seconds",
            "Resumptions",
        )
        self.assertEqual([2, 2, 2, 2, 2, 1], [row[name] for name in counts])

        events = self.events(shelved)
        self.assertEqual(
            [("notice given", 1), ("preempted", 1), ("resumed", None)],
            [(each["Outcome"], each["Notice Seconds"]) for each in events],
        )

        self.archive_nova()
        self.purge_watcher(pool)
        (after, _total), _notes = self.report("pool")
        self.assertEqual([row[n] for n in ("ID", *counts)], [after[n] for n in ("ID", *counts)])
        self.assertEqual(events, self.events(shelved))

    def purge_watcher(self, audit):
        run = self.cloud.databases.run
        # Race: Watcher drops an ended audit's job within a second. If the audit has been purged
        # by then, the job stays, and no continuous audit of a later test would ever start.
        its_job = "SELECT id FROM apscheduler_jobs WHERE INSTR(job_state, :id)"
        self.wait_for(lambda: not run("watcher", its_job, id=audit), "its job to be dropped")
        run("watcher", "DELETE FROM actions", "DELETE FROM audits WHERE uuid = :id", id=audit)

    def events(self, server):
        arguments = "preemptible", "history", "--server", server, "--events", "-f", "json"
        return json.loads(self.openstack(*arguments)[0])

    def test_ran_seconds_leave_out_the_time_shelved_with_the_ledger_or_without(self):
        self.sandbox.kill("preemptible")
        (server,) = self.old(1, "spot.small")
        self.order(server, "shelve", "SHELVED_OFFLOADED")
        self.order(server, "unshelve", "ACTIVE", {"host": "compute-1"}, user="admin")
        self.redate(server, (100, 90, 20), created_at=100, launched_at=20)
        self.preempt(cpu_free_percentage=100, min_instance_age=0)
        ran = time.time() - MONTH_START.timestamp() + 30 * 3600

        for is_down in (True, False):
            out, notes = self.openstack("preemptible", "history", "-f", "json")
            self.assertAlmostEqual(ran, json.loads(out)[0]["Ran Seconds"], delta=600)
            self.assertEqual(
                is_down, "records that Watcher still has, since the ledger does not" in notes
            )
            notes = self.openstack("preemptible", "capacity")[1]
            self.assertIn(
                "Reading Nova and Placement directly"
                if is_down
                else "These figures are from the ledger",
                notes,
            )
            self.sandbox.start("preemptible")
