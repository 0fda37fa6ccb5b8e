"""Runs ``collector_checks`` in a process of its own: Watcher's imports bring eventlet with them."""

import http.server
import socket
import subprocess
import sys
from pathlib import Path

import testtools


class CollectorTest(testtools.TestCase):
    def test_the_model_passes_its_checks(self):
        command = [sys.executable, "-W", "ignore", "-m", "unittest", "tests.unit.collector_checks"]
        result = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True
        )
        self.assertEqual(0, result.returncode, result.stderr)
        self.assertNotIn("Ran 0 tests", result.stderr)

    def test_no_test_has_made_the_http_server_of_this_process_green(self):
        """Importing Watcher does, and the tests that serve HTTP in a thread would then hang."""
        self.assertIs(socket, http.server.socket)
