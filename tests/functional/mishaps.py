"""Faults that only a service's database can cause. The triggers need the light sandbox's SQLite."""

import contextlib

from tests.functional.preempting import PreemptingTestCase
from watcher_preemptible_sandbox.databases import timestamp


class MishapTestCase(PreemptingTestCase):
    def unmap(self, server):
        """Leave a server as a conductor does that dies while it creates one."""
        run, where = self.cloud.databases.run, "WHERE instance_uuid = :id"
        (cell,) = run("nova_api", f"SELECT cell_id FROM instance_mappings {where}", id=server)
        change = f"UPDATE instance_mappings SET cell_id = :cell {where}"
        run("nova_api", change, id=server, cell=None)
        self.addCleanup(run, "nova_api", change, id=server, cell=cell)

    def fall_silent(self, host, seconds):
        """Let a host's last heartbeat be that old, and lose its later ones."""
        in_cells, name = self.cloud.databases.in_cells, host.replace("-", "_")
        change = f"UPDATE services SET last_seen_up = :at, updated_at = :at WHERE host = '{host}'"
        self.addCleanup(lambda: in_cells(f"DROP TRIGGER IF EXISTS {name}", change, at=timestamp()))
        in_cells(
            f"DROP TRIGGER IF EXISTS {name}",
            change,
            f"CREATE TRIGGER {name} AFTER UPDATE OF last_seen_up ON services "
            f"WHEN old.host = '{host}' "
            "BEGIN UPDATE services SET last_seen_up = old.last_seen_up, "
            "updated_at = old.updated_at WHERE id = old.id; END",
            at=timestamp(seconds),
        )

    @contextlib.contextmanager
    def watcher_refuses(self, write):
        """Have Watcher's database fail a kind of write, such as ``INSERT ON actions``."""
        trigger = f"CREATE TRIGGER refusal BEFORE {write} BEGIN SELECT RAISE(ABORT, 'refused'); END"
        self.cloud.databases.run("watcher", trigger)
        try:
            yield
        finally:
            self.cloud.databases.run("watcher", "DROP TRIGGER refusal")
