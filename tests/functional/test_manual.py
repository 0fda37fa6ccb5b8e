"""Runs the commands of the README and of the manual's other pages, as they are printed."""

import subprocess
import sys

import fixtures

from tests.functional.manual import ROOT, ManualTestCase, blocks, section
from tests.functional.preempting import RACK


class ManualTest(ManualTestCase):
    def only_plan_of(self, audit):
        return self.watcher.plans(self.watcher.wait_for_audit(audit)["uuid"])[0]["uuid"]

    def test_readme(self):
        first, *_others = self.old(2, "spot.large") + self.old(2, "spot.large", "compute-2")
        output = self.follow((ROOT / "README.rst").read_text().partition("On your cloud")[2])
        self.assertIn(first, output)
        self.assertUntouched(first)

    def test_an_audit_by_hand(self):
        first, second = self.old(2, "spot.large")
        self.follow(
            section("pools", "Audits by hand"),
            AUDIT=lambda: self.watcher.audit("trial")["uuid"],
            PLAN=lambda: self.only_plan_of("trial"),
        )
        self.cloud.wait_for_status(first, "DELETED")
        self.assertUntouched(second)

    def test_previews_snapshots_and_the_python_example(self):
        first, second = self.old(2, "spot.large")
        for page in ("planning", "formats"):
            self.assertIn(first, self.follow(section(page)))
        (example,) = blocks("api", "python")
        printed = subprocess.check_output(
            [sys.executable, "-c", example], text=True, cwd=self.directory
        )
        self.assertEqual(f"{first} delete frees 4 VCPU towards 90% free\n", printed)
        self.assertUntouched(first, second)

    def test_watcher_works_after_the_removal_steps(self):
        self.old()
        template = self.watcher.create_template(RACK)
        audit = self.watcher.create_audit(
            {"cpu_free_percentage": 100}, template=template, interval=3600
        )
        self.wait_for(lambda: self.watcher.plans(audit), "the first cycle")
        self.wait_for(lambda: self.watcher.audit(audit)["next_run_time"], "its end")
        self.follow(section("upgrading", "Removal"))

        # The sandbox itself starts from this package, so uninstall only its entry points: of two
        # distributions with one name, the first on the path counts.
        shadow = self.directory / "watcher_preemptible-0.dist-info"
        shadow.mkdir()
        (shadow / "METADATA").write_text("Name: watcher-preemptible\nVersion: 0\n")
        self.addCleanup(self.sandbox.restart, "watcher")
        with fixtures.EnvironmentVariable("PYTHONPATH", str(self.directory)):
            self.sandbox.restart("watcher")

        strategies = [each["name"] for each in self.watcher.api.pages("/strategies", "strategies")]
        self.assertIn("dummy", strategies)
        self.assertNotIn("workload_preemption", strategies)
        dummy = self.watcher.recommend(
            {"para1": 1.0}, template=self.watcher.create_template(goal="dummy", strategy="dummy")
        )
        self.watcher.start_plan(dummy["uuid"])
        self.wait_for(
            lambda: "SUCCEEDED" in [a["state"] for a in self.watcher.actions(dummy["uuid"])],
            "an action",
        )
        for kind in ("goals", "audit_templates", "audits", "action_plans", "actions"):
            self.assertNotEqual([], self.watcher.api.get(f"/{kind}/detail")[kind])
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(dummy["uuid"])["state"])
