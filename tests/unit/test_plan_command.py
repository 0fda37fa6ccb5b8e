"""The offline contract of ``openstack preemptible plan``, through the real shell."""

import csv
import io
import json
import pathlib

import fixtures
import testtools
from openstackclient.shell import OpenStackShell

from tests.unit.engine.clouds import ago, flavor, host, snapshot, spot, vm
from watcher_preemptible.readers.snapshot import MAX_BYTES

HOSTILE = '=HYPERLINK("x")\x1b[2J\n\u202e\u00e9'
CLOUD = snapshot(
    host(
        "h1",
        vm("old", spot(4, 8192, 40), name=HOSTILE),
        vm("kept", spot(4), protected="the scope excludes it"),
        vm("young", spot(4), created=ago(5)),
        vm("misspelt", flavor(4, specs={"lifecycle:preemptible": "true"})),
        VCPU=16,
    )
)
TEXT = json.dumps(CLOUD, indent=1, ensure_ascii=False)


class PlanCommandTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "cloud.json")
        self.path.write_text(TEXT, encoding="utf-8")
        self.useFixture(fixtures.EnvironmentVariable("OS_CLOUD"))
        self.useFixture(fixtures.FakeLogger())

    def plan(self, *arguments, target="cpu_free_percentage=25"):
        out, err = io.StringIO(), io.StringIO()
        with fixtures.MonkeyPatch("sys.stdout", out), fixtures.MonkeyPatch("sys.stderr", err):
            command = ["preemptible", "plan", "--snapshot", str(self.path), "-p", target]
            code = OpenStackShell().run([*command, *arguments])
        return code, out.getvalue(), err.getvalue()

    def assertRefused(self, words, *arguments, **options):
        code, out, err = self.plan(*arguments, **options)
        self.assertEqual((1, ""), (code, out))
        self.assertEqual(1, len(err.splitlines()), err)
        self.assertIn(words, err)

    def test_json_is_one_object_even_when_the_target_is_out_of_reach(self):
        code, out, _err = self.plan("-f", "json", target="cpu_free_percentage=50")
        result = json.loads(out)
        self.assertEqual((0, False), (code, result["satisfied"]))
        (victim,) = result["victims"]
        self.assertEqual(
            ["old", HOSTILE, "h1", "delete"], [victim[k] for k in ("id", "name", "host", "action")]
        )
        self.assertEqual(
            {
                "preempted_instances_count": 1,
                "vcpu_freed": 4,
                "mem_mb_freed": 8192,
                "disk_gb_freed": 40,
            },
            result["indicators"],
        )
        self.assertEqual(
            {
                "target_percentage": 50,
                "capacity": 16,
                "free_before": 0,
                "free_after": 4,
                "shortfall": 4,
            },
            result["headroom"]["VCPU"],
        )
        self.assertGreater(result["decision_seconds"], 0)

    def test_the_table_explains_and_keeps_names_plain(self):
        _code, out, _err = self.plan()
        for words in (
            r'=HYPERLINK("x")\x1b[2J\n\u202e' + "\u00e9",
            "frees 4 VCPU towards 25% free",
            "VCPU free: 0.0% to 25.0% (target 25%)",
            "1  protected: the scope excludes it",
            "1  younger than its minimum age",
            "Warning: Flavor of-misspelt has lifecycle:preemptible, which has no effect",
        ):
            self.assertIn(words, out)
        self.assertNotIn("\x1b", out)

    def test_csv_holds_no_formula(self):
        rows = list(csv.DictReader(io.StringIO(self.plan("-f", "csv", "--long")[1])))
        self.assertEqual(["delete", "none", "none"], [row["Action"] for row in rows])
        self.assertTrue(rows[0]["Name"].startswith("'=HYPERLINK"))

    def test_files_as_editors_save_them(self):
        for encoding, newline in (("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n")):
            self.path.write_text(TEXT, encoding=encoding, newline=newline)
            victims = json.loads(self.plan("-f", "json")[1])["victims"]
            self.assertEqual([HOSTILE], [victim["name"] for victim in victims])

    def test_damaged_and_oversized_files_get_one_line(self):
        self.path.write_text(TEXT[:200], encoding="utf-8")
        self.assertRefused("cloud.json: line ")
        self.path.write_text("[" * 1_000_000)
        self.assertRefused("nested")
        self.path.write_text("[" + "{}," * 1_000_000 + "{}]")
        self.assertRefused("is not a snapshot: its 1000002 objects and lists are nearly empty")
        with self.path.open("wb") as file:
            file.truncate(MAX_BYTES + 1)
        self.assertRefused("larger than the limit of 256 MiB")
        self.path.unlink()
        self.assertRefused("No such file")

    def test_bad_parameters_get_one_line(self):
        self.assertRefused("cpu_free_percentage", target="cpu_free_percentage=NaN")
        self.assertRefused("name=value", target="cpu_free_percentage")
        self.assertRefused("nested too deeply", target="drain_hosts=" + "[" * 100_000)
