"""Creating, upgrading and refusing a ledger's database."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fixtures
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.unit.ledger.base import LedgerTestCase, Process
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.database import alembic_config, open_database, sqlite_url

# The rows of a ledger that the first format's code wrote, and the report that it gave. Never edit.
FORMAT_1 = json.loads(Path(__file__).with_name("format_1.json").read_text())


class DatabaseTest(LedgerTestCase):
    def open(self, url):
        engine = open_database(url)
        self.addCleanup(engine.dispose)
        return engine

    def test_the_migrations_lead_to_the_tables(self):
        with self.engine.connect() as connection:
            context = MigrationContext.configure(connection, opts={"compare_type": False})
            self.assertEqual([], compare_metadata(context, tables.METADATA))

    def test_a_ledger_of_the_first_format_opens_whole_and_goes_on(self):
        engine = sa.create_engine(url := self.new_database())
        with engine.begin() as connection:
            command.upgrade(alembic_config(connection), "1")
            connection.execute(sa.text("DELETE FROM head"))
            for name, rows in FORMAT_1["tables"].items():
                for row in rows:
                    row = {
                        k: bytes.fromhex(v["hex"]) if isinstance(v, dict) else v
                        for k, v in row.items()
                    }
                    connection.execute(sa.table(name, *map(sa.column, row)).insert().values(row))
        engine.dispose()

        self.cloud.time = FORMAT_1["now"]
        self.process = Process(self.open(url), self.cloud)
        self.assertEqual(FORMAT_1["report"], json.loads(json.dumps(self.report())))
        self.assertEqual(2, len(self.process.ledger.present().observation.servers))
        self.cloud.sleep(40)
        self.process.follow()
        self.assertEqual({}, self.process.ledger.present().servers, "this cloud has none")

    def test_processes_that_start_together_all_get_it(self):
        url = self.new_database()
        script = f"from {open_database.__module__} import open_database; open_database({url!r})"
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(subprocess.check_call, 3 * [[sys.executable, "-c", script]]))
        with self.open(url).begin() as connection:
            self.assertEqual(1, len(connection.execute(sa.select(tables.head)).all()))

    def test_a_later_releases_ledger_is_refused_and_left_alone(self):
        with self.open(url := self.new_database()).begin() as connection:
            connection.execute(sa.text("UPDATE alembic_version SET version_num = '99'"))
        error = self.assertRaises(PreemptibleError, open_database, url)
        self.assertIn("a later release has written the ledger", str(error))

    def test_a_file_that_cannot_be_the_ledger_is_named(self):
        path = Path(self.useFixture(fixtures.TempDir()).path, "notes")
        path.write_text(text := "These are somebody's notes, and no database.\n" * 50)
        error = self.assertRaises(PreemptibleError, open_database, sqlite_url(path))
        self.assertIn("cannot open the ledger", str(error))
        error = self.assertRaises(PreemptibleError, sqlite_url, path / "ledger.sqlite")
        self.assertIn("Set [DEFAULT] state_path", str(error))
        self.assertEqual(text, path.read_text())
