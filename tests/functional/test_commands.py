"""``openstack preemptible plan`` and ``snapshot``, against the live cloud."""

import json
import pathlib

import fixtures

from tests.functional.preempting import OLD, RACK, PreemptingTestCase


class CommandTest(PreemptingTestCase):
    def planned(self, *arguments):
        output = self.cloud.openstack("preemptible", "plan", "-f", "json", *arguments).stdout
        return {
            key: value for key, value in json.loads(output).items() if key != "decision_seconds"
        }

    def test_a_preview_a_snapshot_and_the_audit_agree(self):
        (elsewhere,) = self.old(1, "spot.gpu", "gpu-1", age=2 * OLD, name="secret-project")
        first, second = self.old(2)
        self.cloud.boot("spot.small", "compute-1")
        plan = self.watcher.recommend({"cpu_free_percentage": 50}, scope=RACK, name="my audit")
        of_audit = self.planned("--audit", "my audit")
        self.assertEqual(
            self.victims(plan["uuid"]), [victim["id"] for victim in of_audit["victims"]]
        )
        self.assertEqual(
            ["too_young", "not_needed"], [each["code"] for each in of_audit["passed_over"]]
        )

        folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        exact, anonymous = folder / "cloud.json", folder / "report.json"
        exact.write_text(self.cloud.openstack("preemptible", "snapshot").stdout)
        self.cloud.openstack("preemptible", "snapshot", "--anonymize", "--file", str(anonymous))
        targets = ("-p", "cpu_free_percentage=95", "-p", 'resource_free_percentage={"VGPU": 100}')
        live = self.planned(*targets)
        self.assertEqual([elsewhere, first, second], [victim["id"] for victim in live["victims"]])
        self.assertEqual(live, self.planned("--snapshot", str(exact), *targets))
        replayed = self.planned("--snapshot", str(anonymous), *targets)
        self.assertEqual(
            (live["indicators"], live["headroom"]), (replayed["indicators"], replayed["headroom"])
        )
        for secret in (
            first,
            "secret",
            "compute-1",
            "zone-a",
            "rack-1",
            "spot.",
            self.cloud.users["alice"].project_id,
        ):
            self.assertNotIn(secret, anonymous.read_text())
        self.assertUntouched(elsewhere, first, second)

    def test_mistakes_get_one_line(self):
        for user, arguments, complaint in [
            ("admin", ("--audit", "nosuch"), "no audit has the name or id nosuch"),
            ("alice", ("-p", "cpu_free_percentage=25"), "cannot read"),
        ]:
            result = self.cloud.openstack("preemptible", "plan", *arguments, user=user, check=False)
            self.assertEqual(1, result.returncode)
            self.assertIn(complaint, result.stderr.splitlines()[-1])
