"""``openstack preemptible report``, on servers whose pasts Nova and Watcher wrote themselves."""

import csv
import json
import time
from datetime import datetime, timedelta, timezone

from tests.functional.preempting import RACK
from tests.functional.shell import ShellTestCase
from watcher_preemptible_sandbox import calls, layout
from watcher_preemptible_sandbox.databases import timestamp

MONTH_START = datetime.now(timezone.utc).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
LAST_MONTH = (MONTH_START - timedelta(days=1)).strftime("%Y-%m")
HOURS = ("Servers", "Hours Run", "vCPU Hours", "GPU Hours", "Hours Shelved")


def before(hours):
    """That long before the last month ended."""
    return timestamp(hours * 3600, MONTH_START)


class ReportTest(ShellTestCase):
    def report(self, by, *more):
        out, notes = self.openstack("preemptible", "report", "--by", by, "-f", "json", *more)
        return json.loads(out), notes

    def order(self, server, verb, status):
        self.cloud.act(server, verb, user="alice")
        self.cloud.wait_for_status(server, status)

    def delete(self, server):
        self.cloud.users["alice"].nova.delete(f"/servers/{server}")
        self.cloud.wait_for_status(server, "DELETED")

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

    def test_the_hours_of_a_past_month(self):
        cloud, keystone = self.cloud, self.cloud.admin.keystone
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
        self.order(cycled, "unshelve", "ACTIVE")
        self.order(cycled, "shelve", "SHELVED_OFFLOADED")
        # Nova takes this order, and then finds no host.
        cloud.update_host("compute-1", status="disabled")
        cloud.act(cycled, "unshelve", {"host": "compute-1"})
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

        began = time.time()
        rows, notes = self.report("project", "--month", LAST_MONTH)
        self.assertEqual(
            [
                ["project", "alice", 2, 10 + 30, 80, 0, 20 + 40 + 5],
                ["project", "Total", 1, 7, 7, 7, 0],
                ["total", "Total", 3, 47, 87, 7, 65],
            ],
            [[row[name] for name in ("Kind", "Name", *HOURS)] for row in rows],
        )
        self.assertEqual("", notes)
        urls = [call.url for call in calls.calls_since(cloud.settings, began)]
        asked = [url.split("/")[-2] for url in urls if "os-instance-actions" in url]
        self.assertEqual(sorted([cycled, abandoned]), sorted(asked))

        arguments = "preemptible", "report", "--month", LAST_MONTH, "--by", "flavor", "-f", "csv"
        lines = list(csv.DictReader(self.openstack(*arguments)[0].splitlines()))
        self.assertEqual(
            [("", "'=retired", "80.0"), (cloud.flavor_id("spot.gpu"), "spot.gpu", "7.0")],
            [(line["ID"], line["Name"], line["vCPU Hours"]) for line in lines[:-1]],
        )
        refusal = self.openstack("preemptible", "report", user="alice", code=1)
        self.assertEqual("", refusal[0])
        self.assertIn("the admin role is needed", refusal[1])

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

        cloud.databases.in_cells("DELETE FROM instances WHERE uuid = :id", id=deleted)
        cloud.databases.run("watcher", "DELETE FROM actions WHERE action_type = 'preempt_shelve'")
        (row, total), notes = self.report("project")
        self.assertEqual(["alice", 1], [row["Name"], total["Preemptions"]])
        self.assertRegex(notes, f"Nova has archived .*{deleted}")
        self.assertRegex(notes, f"without a record in Watcher .*{shelved}")
