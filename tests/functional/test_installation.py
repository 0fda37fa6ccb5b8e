"""The manual's way to install leaves Nova's libraries alone, and gives a whole package."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from tests.functional import base
from tests.functional.manual import ROOT, blocks
from tests.unit.engine.clouds import host, snapshot, spot, vm

LEFT_OUT = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")


@base.only_with_all
@base.needs_sandbox
class InstallationTest(testtools.TestCase):
    def run_in(self, directory, program, *arguments):
        result = subprocess.run(
            [self.prefix / "bin" / program, *arguments],
            cwd=directory,
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            capture_output=True,
            text=True,
        )
        self.assertEqual(0, result.returncode, result.stderr)
        return result.stdout

    def test_beside_the_oldest_nova(self):
        top = Path(self.useFixture(fixtures.TempDir()).path)
        self.prefix, clone = top / "nova", top / "clone"
        shutil.copytree(ROOT, clone, ignore=LEFT_OUT)
        # Those of the release's day stand in for OpenStack's own constraints.
        shutil.copy(ROOT / "requirements" / "release-15.txt", clone / "upper-constraints.txt")
        subprocess.run([sys.executable, "-m", "venv", self.prefix], check=True)
        self.run_in(clone, "pip", "install", "--no-compile", "-c", "upper-constraints.txt", "nova")
        novas = set(self.run_in(top, "pip", "freeze").splitlines())

        careless = self.run_in(clone, "pip", "install", "--dry-run", "-q", "--report", "-", ".")
        fetched = {each["metadata"]["name"] for each in json.loads(careless)["install"]}
        self.assertNotEqual(set(), fetched & {line.partition("==")[0] for line in novas})
        self.run_in(clone, *shlex.split(blocks("installation", "sh")[0]))

        self.assertEqual(set(), novas - set(self.run_in(top, "pip", "freeze").splitlines()))
        self.run_in(top, "pip", "check")
        (installed,) = self.prefix.glob("lib/*/site-packages/watcher_preemptible")
        self.assertEqual(files_in(clone / "watcher_preemptible"), files_in(installed))
        (top / "cloud.json").write_text(json.dumps(snapshot(host("a", vm("s", spot(1)), VCPU=1))))
        preview = "preemptible plan --snapshot cloud.json -p cpu_free_percentage=100"
        self.assertIn("Preempt 1 server", self.run_in(top, "openstack", *preview.split()))


def files_in(directory):
    found = (each for each in directory.rglob("*") if each.is_file() and each.suffix != ".pyc")
    return {each.relative_to(directory) for each in found}
