"""What a boot and a command ask of a large or an old cloud. These count calls, never seconds."""

import math
import uuid
from datetime import datetime
from unittest import mock
from urllib.parse import urlsplit

import requests

from tests.functional import scheduling
from tests.functional.shell import ShellTestCase
from watcher_preemptible_sandbox import seeding
from watcher_preemptible_sandbox.calls import calls_since
from watcher_preemptible_sandbox.driver import TASK_STATE

WHOLE_LISTS = ("/os-services", "/os-hypervisors/detail", "/resource_providers", "/servers/detail")


class LargeCloudTest(scheduling.SchedulingTestCase):
    options = {"nova": {**seeding.OPTIONS, "preemptible": {"time_limit": 60}}}

    def setUp(self):
        super().setUp()
        self.sandbox.stall("preemptible")  # No boot needs it, and it would read every added host.

    def calls_while(self, work):
        before = len(calls_since(self.sandbox.settings, 0))
        work()
        self.wait_for_plans_to_end()
        return calls_since(self.sandbox.settings, 0)[before:]

    def assertNarrow(self, calls):
        self.assertLessEqual(sum(call.servers for call in calls), 100)
        self.assertEqual([], [call.url for call in calls if "seeded" in call.url])
        lists = [url.query for c in calls if (url := urlsplit(c.url)).path.endswith(WHOLE_LISTS)]
        self.assertTrue(lists)
        for query in lists:
            self.assertRegex(query, "host=|in_tree=|required=MISC_SHARES")

    def learn_of_the_new_hosts(self):
        """The scheduler would read their capacities by itself, but only within minutes."""
        self.cloud.create_flavor("huge", vcpus=999)
        self.assertIn("cannot make room", self.refused("huge"))

    def test_boots_find_the_few_hosts_where_one_victim_will_do_and_read_no_other(self):
        """The spot servers of each of the other 210 hold more, but two would have to go."""
        seeding.seed_full(self.sandbox, 210)
        hosts = ("compute-1", "compute-2", "compute-3", "compute-4")
        self.only(*hosts)
        for host in hosts:
            self.cloud.boot("ondemand.large", host)
        spot = [self.old(1, "spot.large", host)[0] for host in hosts]
        self.learn_of_the_new_hosts()

        self.assertNarrow(self.calls_while(lambda: self.cloud.boot("ondemand.large")))
        self.assertDeleted(spot[0])
        self.assertNarrow(self.calls_while(lambda: self.cloud.boot_many(3, "ondemand.large")))

        self.assertDeleted(*spot)
        victims = [each for plan in self.all_plans() for each in self.victims(plan["uuid"])]
        self.assertEqual(sorted(spot), sorted(victims))

    def test_a_boot_turns_to_another_host_when_a_delete_hangs(self):
        slow, *spot = self.fill("compute-1", "compute-2", flavor="spot.medium", count=4)
        self.cloud.set_faults("compute-1", destroy_delay=math.inf)

        self.assertEqual("compute-2", self.host(self.cloud.boot("ondemand.medium")))

        self.assertTrue(self.cloud.server(slow)[TASK_STATE])
        self.assertEqual({}, self.cloud.allocations(spot.pop(3)))
        self.assertUntouched(*spot)


class OldCloudTest(ShellTestCase, scheduling.SchedulingTestCase):
    COMMANDS = ("doctor", "capacity", "policy show --host compute-1", "pause", "unpause")

    def test_no_command_reads_more_as_boot_audits_pile_up(self):
        self.fill("compute-1")
        self.cloud.boot("ondemand.large")
        self.wait_for_plans_to_end()
        (audit,) = self.audits()

        self.copy_as_old(audit["uuid"], 150)
        before = list(map(self.cost_of, self.COMMANDS))
        self.copy_as_old(audit["uuid"], 1500)

        self.assertEqual(before, list(map(self.cost_of, self.COMMANDS)))

    def cost_of(self, command):
        """Return how many calls it makes to Watcher, and how many records those show."""
        send, shown = requests.Session.send, []

        def counting(session, request, **options):
            response = send(session, request, **options)
            if "/v1/a" in request.url:
                shown.append(response.text.count('"uuid"'))
            return response

        with mock.patch.object(requests.Session, "send", counting):
            self.openstack("preemptible", *command.split())
        self.assertTrue(shown)
        return command, len(shown), sum(shown)

    def copy_as_old(self, audit, count):
        """Ids below zero put the copies before the original, as their times do."""
        databases = self.cloud.databases
        (plan,) = self.watcher.plans(audit)
        (action,) = self.watcher.actions(plan["uuid"])
        (lowest,) = databases.run("watcher", "SELECT MIN(id) FROM audits")
        ids = range(min(lowest, 0) - count, min(lowest, 0))
        then = dict.fromkeys(("created_at", "updated_at"), datetime(2020, 1, 1))
        for table, model, parent in (
            ("audits", audit, "name"),
            ("action_plans", plan["uuid"], "audit_id"),
            ("actions", action["uuid"], "action_plan_id"),
        ):
            self.addCleanup(databases.run, "watcher", f"DELETE FROM {table} WHERE id < 0")
            rows = [{"id": n, "uuid": str(uuid.uuid4()), parent: n, **then} for n in ids]
            databases.copy_rows("watcher", table, "uuid", [(model, row) for row in rows])
