"""The watcher-preemptible-sandbox command, run as a user runs it."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from tests.functional import base
from watcher_preemptible_sandbox import services
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver


def command(*arguments, directory):
    line = [services.SCRIPTS / "watcher-preemptible-sandbox", *arguments, "--dir", directory]
    return subprocess.run(line, capture_output=True, text=True, timeout=900)


class TestOwnDirectory(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.directory = Path(self.useFixture(fixtures.TempDir()).path, "my cloud").resolve()
        self.sandbox = Sandbox(self.directory)
        self.addCleanup(self.run_command, "down")

    def run_command(self, *arguments):
        return command(*arguments, directory=self.directory)

    def assert_refused(self, message, *arguments):
        result = self.run_command(*arguments)
        self.assertEqual((1, f"{message}\n"), (result.returncode, result.stderr))
        return result

    def test_a_directory_that_holds_no_sandbox_is_left_alone(self):
        self.assert_refused(f"There is no sandbox in {self.directory}", "down")
        self.directory.mkdir()
        (self.directory / "thesis.txt").touch()
        self.assert_refused(f"{self.directory} is not empty, and holds no sandbox", "up")
        self.assertEqual(["thesis.txt"], [file.name for file in self.directory.iterdir()])

    def test_a_missing_extra_is_named(self):
        needed = ["glance", "keystone", "nova", "placement", "waitress", "watcher"]
        hidden = dict.fromkeys([*needed, "oslo_db", "pymysql", "sqlalchemy"])
        script = (
            f"import sys; sys.modules.update({hidden});"
            "from watcher_preemptible_sandbox.main import main; sys.exit(main())"
        )
        message = (
            f"The sandbox needs {', '.join(needed)}; "
            "install watcher-preemptible with its extra: 'watcher-preemptible[sandbox]'\n"
        )
        for name in ("up", "demo"):
            line = [sys.executable, "-c", script, name, "--dir", self.directory]
            result = subprocess.run(line, capture_output=True, text=True)
            self.assertEqual((1, message), (result.returncode, result.stderr))

    @base.needs_sandbox
    @base.only_with_all  # It installs a sandbox of its own.
    def test_a_life_with_a_taken_port_a_reused_pid_and_a_failed_start(self):
        self.assertIn("nova is ready", self.run_command("up").stdout)
        self.assertEqual(0, self.run_command("status").returncode)
        self.assertEqual(0, self.run_command("down").returncode)
        self.assertEqual({"stopped"}, set(self.sandbox.status().values()))

        stranger = subprocess.Popen(["sleep", "900"], start_new_session=True)
        self.addCleanup(stranger.wait)
        self.addCleanup(stranger.kill)
        (self.directory / "run" / "nova.pid").write_text(f"{stranger.pid} an-earlier-birth")
        self.assertEqual(0, self.run_command("down").returncode)
        self.assertIsNone(stranger.poll())

        database = self.directory / "data" / "placement.sqlite"
        saved = database.rename(database.with_suffix(".saved"))
        database.mkdir()
        log = self.directory / "logs" / "placement.log"
        failed = self.assert_refused(f"placement failed to start; see {log}", "up")
        self.assertEqual(1, failed.stdout.count("Starting placement"))
        self.assertEqual({"stopped"}, set(self.sandbox.status().values()))
        database.rmdir()
        saved.rename(database)

        with socket.create_server(("127.0.0.1", self.sandbox.settings.ports["nova"])):
            self.assertEqual(0, self.run_command("up").returncode)
            listed = SandboxDriver(self.sandbox.settings).openstack(
                "flavor", "list", "-f", "json", user="bob"
            )
        names = {flavor["Name"] for flavor in json.loads(listed.stdout)}
        self.assertIn("spot.shelve", names)
        self.assertNotIn("spot.private", names)

    @base.needs_sandbox
    @base.only_with_all  # It installs a sandbox of its own.
    def test_a_port_that_is_taken_during_the_start_is_replaced(self):
        taken = []

        def take_port():
            port = self.sandbox.settings.ports["network"]
            self.addCleanup(socket.create_server(("127.0.0.1", port)).close)
            taken.append(port)

        def take_it_once(line):
            if line == "Starting network" and not taken:
                take_port()

        Sandbox(self.directory, report=take_it_once).up()

        self.assertEqual({"running"}, set(self.sandbox.status().values()))
        self.assertNotEqual(taken, [self.sandbox.settings.ports["network"]])
        SandboxDriver(self.sandbox.settings).boot()

        # Running services know the port, so now it stays, and so do they.
        self.sandbox.kill("network")
        take_port()
        log = self.directory / "logs" / "network.log"
        self.assert_refused(f"network found its port taken; see {log}", "up")
        self.assertEqual("running", self.sandbox.status()["nova"])


class TestDemo(base.SandboxTestCase):
    scheduler = "preemptible"

    def test_it_replaces_its_earlier_servers_and_makes_room(self):
        self.cloud.boot("ondemand.large", "compute-1", name="earlier", tags=["sandbox-demo"])

        result = command("demo", directory=self.sandbox.directory)

        self.assertEqual("", result.stderr)
        self.assertIn("$ openstack optimize audit create", result.stdout)
        self.assertIn("demo: create: workload_preemption, mode act", result.stdout)
        self.assertIn("Free before: 0 vCPUs", result.stdout)
        self.assertIn("Free after:  8 vCPUs", result.stdout)
        states = {server["name"]: server["status"] for server in self.cloud.servers().values()}
        self.assertEqual("SHELVED_OFFLOADED", states.pop("notebook"))
        survivors = "web database mail wiki training inference urgent build-2"
        self.assertEqual(dict.fromkeys(survivors.split(), "ACTIVE"), states)

        for user, own in ("alice", ["notebook"]), ("bob", ["build-1", "render-1", "render-2"]):
            rows = self.cloud.openstack("preemptible", "history", "-f", "json", user=user).stdout
            self.assertEqual(own, sorted(row["Name"] for row in json.loads(rows)))
        suggested = re.findall(r"^  openstack (.*)", result.stdout, re.MULTILINE)
        self.assertEqual(6, len(suggested))
        for line in suggested:
            self.assertNotEqual("", self.cloud.openstack(*line.split()).stdout.strip(), line)
