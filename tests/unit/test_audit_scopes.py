"""The servers that an audit file excludes, against canned answers of Nova."""

from pathlib import Path

import fixtures

from tests.unit.test_auxiliary import ClientsTestCase
from watcher_preemptible.common.errors import CloudUnreadable, InvalidFile
from watcher_preemptible.ops.audit_file.entries import load_entries
from watcher_preemptible.ops.audit_file.scopes import Scopes

SERVER = "5a0c7d1e-93b4-4f6a-8c21-0123456789ab"
FILE = f"""\
audits:
  - name: pool
    mode: act
    interval: 60
    scope: {{exclude: {{servers: {SERVER.upper()}}}}}
    parameters: {{cpu_free_percentage: 20}}
"""


class ExcludedServersTest(ClientsTestCase):
    def scope(self, answer):
        path = Path(self.useFixture(fixtures.TempDir()).path, "audits.yaml")
        path.write_text(FILE)
        (entry,) = load_entries(path)
        return Scopes(self.clients({f"/servers/{SERVER}": answer})).of(entry)

    def test_a_server_exists_in_whatever_state(self):
        for status in ("ACTIVE", "SHELVED_OFFLOADED", "SOFT_DELETED", "UNKNOWN"):
            self.assertEqual(
                [{"compute": [{"exclude": [{"instances": [{"uuid": SERVER}]}]}]}],
                self.scope({"server": {"id": SERVER, "status": status}}),
            )

    def test_an_unknown_server_refuses_the_file(self):
        message = str(self.assertRaises(InvalidFile, self.scope, 404))
        self.assertIn("audits[0].scope.exclude.servers: Nova has no server with the id", message)
        self.assertIn(f"{SERVER.upper()}; correct the id, or remove it if the server is", message)

    def test_an_outage_is_no_reason_to_remove_an_exclusion(self):
        self.assertRaises(CloudUnreadable, self.scope, 503)
