"""What the Heat recipe makes of Nova's answers. A stand-in answers for Heat."""

import os
import subprocess
import uuid
from pathlib import Path

import fixtures

from tests.functional import base
from watcher_preemptible_sandbox import services

UP = Path(__file__).parents[2] / "etc" / "recipes" / "heat" / "up"
STAND_IN = f"""#!/bin/sh
case "$1 $2 $3" in
"stack list "*) echo a-stack ;;
"stack resource show") echo "$SERVER" ;;
stack*) echo "heat: $*" ;;
*) [ -z "$OUTAGE" ] || {{ echo "$OUTAGE" >&2; exit 1; }}; exec {services.SCRIPTS}/openstack "$@" ;;
esac
"""


class HeatRecipeTest(base.SandboxTestCase):
    def up(self, server, outage=""):
        directory = Path(self.useFixture(fixtures.TempDir()).path)
        (directory / "openstack").write_text(STAND_IN)
        (directory / "openstack").chmod(0o755)
        variables = self.cloud.environment("alice") | {"SERVER": server, "OUTAGE": outage}
        variables["PATH"] = f"{directory}{os.pathsep}{variables['PATH']}"
        ran = subprocess.run([UP, "s", "a", "b"], env=variables, capture_output=True, text=True)
        return ran.returncode, "mark unhealthy" in ran.stdout, ran.stdout + ran.stderr

    def test_only_a_server_that_nova_cannot_find_is_taken_for_gone(self):
        running = self.cloud.boot()
        self.assertEqual((0, False, "The server is ACTIVE.\n"), self.up(running))
        self.assertEqual((1, False, "HTTP 500\n"), self.up(running, outage="HTTP 500"))
        self.assertEqual((0, True), self.up(str(uuid.uuid4()))[:2])
