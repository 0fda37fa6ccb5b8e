"""What the released version has stored works on, and so does a cloud that runs both versions.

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

from tests.functional import released, scheduling
from watcher_preemptible_sandbox.service import PLUGIN_FROM, READY

NEW = released.CHECKOUT
# A scheduler that misread the answer would wait for its time limit, which is 300 s.
PROMPTLY = 60


class UpgradeTest(scheduling.SchedulingTestCase):
    def setUp(self):
        super().setUp()
        if self.sandbox.settings.full:
            self.skipTest("runs on the light sandbox")
        self.released = released.installed()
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
        with self.running(version):
            rows = json.loads(self.cloud.openstack("preemptible", "history", "-f", "json").stdout)
        return {row["ID"]: row for row in rows}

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

    def test_what_the_release_stored_works_on_after_an_upgrade_in_the_usual_order(self):
        self.switch(self.released, "watcher", "nova")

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

        self.wait_for(lambda: self.watcher.plans(resuming), "a cycle of the resumption")
        old_rows = self.history(self.released)
        self.assertEqual([first, shelved], list(old_rows))

        # Appliers and decision engines go first, and serve the released scheduler meanwhile.
        self.switch(NEW, "watcher")
        for audit in (keeping, resuming):
            self.assertEqual("ONGOING", self.watcher.audit(audit)["state"])
        self.assertEqual("RECOMMENDED", self.watcher.plan(waiting)["state"])
        self.assertRuns(self.released, "nova")
        for_a_boot = self.check_boots("compute-4")
        self.switch(NEW, "nova")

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

    def test_the_new_scheduler_is_served_by_the_released_engine(self):
        self.switch(self.released, "watcher")
        self.assertRuns(NEW, "nova")
        self.check_boots("compute-1")


class MissingHistoryTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.checkout = Path(self.useFixture(fixtures.TempDir()).path)

    def test_an_export_skips(self):
        self.assertRaises(self.skipException, released.install, self.checkout, self.checkout)

    @testtools.skipUnless(shutil.which("git"), "needs git")
    def test_a_clone_without_the_commit_fails_and_says_what_to_do(self):
        subprocess.run(["git", "init", "--quiet", self.checkout], check=True)
        error = self.assertRaises(AssertionError, released.install, self.checkout, self.checkout)
        self.assertIn("git fetch --unshallow", str(error))
