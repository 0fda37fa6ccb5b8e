"""What each released version has stored works on after an upgrade.

The light sandbox has one process for Watcher and one for Nova, and each can run either version.
"""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from unittest import mock

import fixtures
import testtools

from tests.functional import base, released, scheduling
from watcher_preemptible_sandbox.service import PLUGIN_FROM, READY

NEW = released.CHECKOUT
# A scheduler that misread the answer would wait for its time limit, which is 300 s.
PROMPTLY = 60


@base.takes_long
class UpgradeTest(scheduling.SchedulingTestCase):
    terms = None

    def setUp(self):
        super().setUp()
        if self.sandbox.settings.full:
            self.skipTest("runs on the light sandbox")
        self.on_released = set()
        self.addCleanup(lambda: self.switch(NEW, *self.on_released))

    def running(self, version):
        """Return a context in which new processes load that version."""
        path = [str(version), *filter(None, [os.environ.get("PYTHONPATH")])]
        return mock.patch.dict(
            os.environ, {} if version == NEW else {"PYTHONPATH": os.pathsep.join(path)}
        )

    def switch(self, version, *services):
        self.on_released.update(services)  # First, so that a start that fails is undone too.
        with self.running(version):
            self.sandbox.restart(*services)
        self.assertRuns(version, *services)
        if version == NEW:
            self.on_released.difference_update(services)

    def assertRuns(self, version, *services):
        """Check that they have loaded modules of that version, and of no other."""
        for service in services:
            last_start = self.sandbox.process(service).log.read_text().split(READY)[-2]
            self.assertEqual([str(version)], re.findall(f"{PLUGIN_FROM} (.*)", last_start), service)

    def scope(self, host):
        return [{"host_aggregates": [{"id": self.cloud.create_aggregate(host, host)["id"]}]}]

    def history(self, version):
        return {
            row["ID"]: row for row in json.loads(self.command(version, "history", "-f", "json"))
        }

    def check_boots(self, host):
        """A boot gets its room, and one that cannot is refused promptly. Return the victim."""
        self.cloud.boot("ondemand.medium", host)
        (spared,) = self.old(1, "spot.medium", host)
        (victim,) = self.old(1, "spot.large", host)

        self.cloud.boot("ondemand.large", host)
        self.assertDeleted(victim)

        began = time.monotonic()
        self.assertIn("cannot make room", self.refused("ondemand.large", host))
        self.assertLess(time.monotonic() - began, PROMPTLY)
        self.assertUntouched(spared)
        return victim

    def command(self, version, *arguments):
        with self.running(version):
            return self.cloud.openstack("preemptible", *map(str, arguments)).stdout

    def replayed(self, version, snapshot):
        asked = "-p", "cpu_free_percentage=100", "-f", "json"
        decision = json.loads(self.command(version, "plan", "--snapshot", snapshot, *asked))
        return [(each["id"], each["action"]) for each in decision["victims"]]

    def test_from_the_first_release(self):
        self.check_the_upgrade_from(released.installed(released.FIRST), has_a_pause=False)

    def test_from_the_second_release(self):
        self.check_the_upgrade_from(released.installed(released.SECOND), has_a_pause=True)

    def check_the_upgrade_from(self, old, has_a_pause):
        self.switch(old, "watcher", "nova")

        # A continuous audit, which has preempted.
        first, second, *others = self.old(4)
        keeping = self.keep(interval=3, cpu_free_percentage=25)
        self.cloud.wait_for_status(first, "DELETED")

        # A shelved server, and a continuous audit that has no room to resume it.
        home = self.scope("compute-2")
        (shelved,) = self.old(1, "spot.shelve", "compute-2")
        self.preempt(home, cpu_free_percentage=100)
        self.assertShelved(shelved)
        blocker = self.cloud.boot("ondemand.large", "compute-2")
        resuming = self.watcher.create_audit(
            {"cpu_free_percentage": 50, "min_shelved_seconds": 0},
            template=self.watcher.create_template(home, strategy="workload_resumption"),
            interval=3,
            auto_trigger=True,
            force=True,
        )

        # A plan that waits to be started.
        planned, kept = self.old(2, "spot.large", "compute-3")
        waiting = self.plan_for(self.scope("compute-3"), cpu_free_percentage=50, notice_seconds=1)
        self.assertEqual([planned], self.victims(waiting))

        # A boot's audit, and a snapshot of what it saw.
        for_a_boot = self.check_boots("compute-4")
        of_the_boot = next(a["uuid"] for a in self.audits() if a["name"].startswith("room-for-"))
        snapshot = Path(self.useFixture(fixtures.TempDir()).path, "boot.json")
        self.command(old, "snapshot", "--audit", of_the_boot, "--file", snapshot)
        old_victims = self.replayed(old, snapshot)
        self.assertIn((planned, "delete"), old_victims)

        self.wait_for(lambda: self.watcher.plans(resuming), "a cycle of the resumption")
        old_rows = self.history(old)
        self.assertEqual([first, shelved, for_a_boot], list(old_rows))

        if has_a_pause:
            self.command(old, "pause", "--reason", "upgrade")
        self.switch(NEW, "watcher", "nova")
        self.assertEqual(has_a_pause, "Ended the pause" in self.command(NEW, "unpause"))
        for audit in (keeping, resuming):
            self.assertEqual("ONGOING", self.watcher.audit(audit)["state"])
        self.assertEqual("RECOMMENDED", self.watcher.plan(waiting)["state"])
        self.assertEqual(old_victims, self.replayed(NEW, snapshot))
        self.assertEqual(
            "boot", json.loads(self.command(NEW, "snapshot", "--audit", of_the_boot))["initiator"]
        )
        self.assertIn("No room can be made", self.command(NEW, "plan", "--audit", of_the_boot))
        self.assertIn("| yes ", self.command(NEW, "policy", "show", "--host", "compute-1"))

        self.assertUntouched(second, planned)
        self.cloud.boot("ondemand.medium", "compute-1")
        self.cloud.wait_for_status(second, "DELETED")

        self.assertEqual("SUCCEEDED", self.watcher.run_plan(waiting)["state"])
        self.assertDeleted(planned)

        self.assertShelved(shelved)
        self.cloud.act(blocker, "forceDelete")
        self.cloud.wait_for_status(shelved, "ACTIVE")

        self.wait_for_cycles(keeping)
        self.assertUntouched(*others, kept)
        for audit in (keeping, resuming):
            self.assertEqual("ONGOING", self.watcher.audit(audit)["state"])
        rows = self.history(NEW)
        self.assertEqual([first, shelved, for_a_boot, second, planned], list(rows))
        for server, old_row in old_rows.items():
            self.assertEqual(old_row, {column: rows[server][column] for column in old_row})
        self.assertEqual(keeping, rows[second]["Audit"])
        self.assertEqual(waiting, rows[planned]["Plan"])


class MissingHistoryTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.checkout = Path(self.useFixture(fixtures.TempDir()).path)

    def test_an_export_skips(self):
        self.assertRaises(
            self.skipException, released.install, released.FIRST, self.checkout, self.checkout
        )

    @testtools.skipUnless(shutil.which("git"), "needs git")
    def test_a_clone_without_the_commit_fails_and_says_what_to_do(self):
        subprocess.run(["git", "init", "--quiet", self.checkout], check=True)
        error = self.assertRaises(
            AssertionError, released.install, released.FIRST, self.checkout, self.checkout
        )
        self.assertIn("git fetch --unshallow", str(error))
