"""Seconds, as people write them in each of our YAML files."""

from pathlib import Path

import fixtures
import testtools

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.ops.audit_file.entries import load_entries
from watcher_preemptible.tenants.fleet.fleet_file import Fleet
from watcher_preemptible.tenants.pricing.price_file import PriceFile

AUDIT = "audits:\n- name: a\n  mode: act\n  interval: 60\n  parameters:\n    drain_hosts: h\n"
FLEET = "name: f\ncount: 1\nimage: i\nproviders: [{name: p, flavors: x}]\n"
FILES = (
    (AUDIT + "    min_instance_age: ", lambda f: load_entries(f)[0].parameters["min_instance_age"]),
    (AUDIT + "    notice_seconds: ", lambda f: load_entries(f)[0].parameters["notice_seconds"]),
    (FLEET + "young_seconds: ", lambda file: Fleet.load(file).young_seconds),
    (FLEET + "build_timeout: ", lambda file: Fleet.load(file).build_timeout),
    (
        "core_rate: 1\nram_rate: 1\ninterruption:\n  raised_seconds: ",
        lambda f: PriceFile.load(f).interruption.raised_seconds,
    ),
)


class DurationsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.file = Path(self.useFixture(fixtures.TempDir()).path, "f.yaml")

    def read(self, written):
        """Yield the value as each file gives it."""
        for start, load in FILES:
            self.file.write_text(start + written)
            yield load(self.file)

    def test_units_and_plain_numbers_are_read(self):
        for written, seconds in {
            "90s": 90,
            "10m": 600,
            "1h": 3600,
            "0.5 h": 1800,
            "600": 600,
            "0600": 600,
        }.items():
            self.assertEqual(len(FILES) * [seconds], list(self.read(written)), written)

    def test_a_colon_is_refused_with_the_line_the_value_and_the_fix(self):
        for written in ("24:00", "00:30", "1:00:00", "'1:30'"):
            for start, load in FILES:
                self.file.write_text(start + written)
                message = str(self.assertRaises(InvalidFile, load, self.file))
                line, value = len(start.splitlines()), written.strip("'")
                self.assertIn(f": line {line}: '{value}' is not valid: a number cannot", message)
                self.assertIn("such as 90s, 10m or 1h", message)

    def test_anything_else_is_refused_with_an_example(self):
        for written in ("10 minutes", "1h30", "-5m", "0.5s"):
            error = self.assertRaises(InvalidFile, list, self.read(written))
            self.assertIn("min_instance_age", str(error))
            self.assertIn("such as 90s, 10m or 1h", str(error))
