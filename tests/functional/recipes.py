"""The story that each recipe goes through, with the real tool that ``tools/recipes`` installs."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

from testtools import content

from tests.functional import base, manual, scheduling
from watcher_preemptible_sandbox.settings import LOOPBACK

TOOLS = Path(os.environ.get("RECIPE_TOOLS") or manual.ROOT / ".venv-recipes")
SPOT, ONDEMAND = "spot.shelve", "ondemand.medium"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


@base.needs_real
class RecipeTestCase(scheduling.SchedulingTestCase, manual.ManualTestCase):
    """The tool works in a copy of its recipe, as alice, on a cloud of one host."""

    tool = program = ""

    def setUp(self):
        self.prefix = TOOLS / self.tool
        if not (self.prefix / "bin" / self.program).exists():
            self.skipTest(f"needs {self.program}; run tools/recipes {self.tool}")
        super().setUp()
        recipe = manual.ROOT / "etc" / "recipes" / self.tool
        shutil.copytree(recipe, self.directory, dirs_exist_ok=True)
        self.variables = {"HOME": str(self.directory)}
        self.only("compute-1")
        self.cloud.create_image("ubuntu")
        networks = self.cloud.networks
        networks.add_subnet(networks.add("network", name="private")["id"], "10.0.0.0/24")

    def _options(self, user, variables):
        options = super()._options(user, self.variables | variables)
        options["env"]["PATH"] = f"{self.prefix / 'bin'}{os.pathsep}{options['env']['PATH']}"
        return options

    def run_tool(self, command, fails=False):
        """Return its output."""
        result = subprocess.run(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
            **self._options("alice", {}),
        )
        self.addDetailUniqueName("tool", content.text_content(f"$ {command}\n{result.stdout}"))
        self.assertEqual(fails, result.returncode != 0)
        return result.stdout

    def servers(self):
        return list(self.cloud.users["alice"].nova.pages("/servers/detail", "servers"))

    def the_server(self, flavor, status="ACTIVE"):
        """Return the id of alice's only server."""
        servers = self.servers()
        found = [(each["flavor"]["original_name"], each["status"]) for each in servers]
        self.assertEqual([(flavor, status)], found)
        return servers[0]["id"]

    def shelve_and_fill(self, server):
        """Preempt it, and return the spot servers with which bob then fills the host."""
        self.cloud.backdate(server, 2 * base.HOUR)
        self.preempt(cpu_free_percentage=100)
        self.assertShelved(server)
        return self.old(2, "spot.large", user="bob")

    def check_recipe(self, up):
        """``up(spot_flavor, fails)`` runs the recipe once."""
        up(SPOT)
        first = self.the_server(SPOT)
        bobs = self.shelve_and_fill(first)

        # Spot is refused. The on-demand server preempts, and the shelved one cannot come back.
        up(SPOT)
        fallback = self.the_server(ONDEMAND)
        self.assertDeleted(first)
        self.assertEqual(1, len(self.gone(bobs)))

        # A server that its owner stopped is not lost, although spot has room now.
        self.cloud.act(fallback, "os-stop", user="alice")
        self.cloud.wait_for_status(fallback, "SHUTOFF")
        up(SPOT)
        self.assertEqual(fallback, self.the_server(ONDEMAND, "SHUTOFF"))

        # A mistake is no reason to fall back, and one that is gone is replaced on spot.
        self.cloud.act(fallback, "forceDelete")
        self.cloud.wait_for_status(fallback, "DELETED")
        self.assertIn("spot.misspelt", up("spot.misspelt", fails=True))
        self.assertEqual([], self.servers())
        up(SPOT)
        self.the_server(SPOT)
