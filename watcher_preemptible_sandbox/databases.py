"""The services' databases, for the few things that no API does, such as making a server older."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

import sqlalchemy

from watcher_preemptible_sandbox.settings import Settings


class Databases:
    def __init__(self, settings: Settings) -> None:
        self._cells = settings.cells
        # Without a pool, a database may be restarted between two statements.
        self._engines = {
            name: sqlalchemy.create_engine(
                settings.database_url(name), poolclass=sqlalchemy.NullPool
            )
            for name in settings.databases
        }

    def run(self, database: str, *statements: str, **values: Any) -> list[Any]:
        """Run statements in one transaction, and return the first column of the last one's rows."""
        with self._engines[database].begin() as connection:
            if connection.dialect.name == "mysql":
                connection.exec_driver_sql("SET foreign_key_checks = 0")  # As on SQLite.
            for statement in statements:
                result = connection.execute(sqlalchemy.text(statement), values)
            return list(result.scalars()) if result.returns_rows else []

    def copy_rows(
        self, database: str, table: str, key: str, copies: Sequence[tuple[str, dict[str, Any]]]
    ) -> None:
        """For each ``(value, changes)``, add changed copies of the rows with that key value."""
        with self._engines[database].begin() as connection:
            shape = sqlalchemy.Table(table, sqlalchemy.MetaData(), autoload_with=connection)
            columns = [column for column in shape.columns if column.name != "id"]
            select = sqlalchemy.select(*columns)
            originals = {
                value: connection.execute(select.where(shape.c[key] == value)).mappings().all()
                for value in {value for value, _ in copies}
            }
            rows = [{**row, **changes} for value, changes in copies for row in originals[value]]
            if rows:
                connection.execute(shape.insert(), rows)

    def in_cells(self, *statements: str, **values: Any) -> list[Any]:
        return [row for cell in self._cells for row in self.run(cell, *statements, **values)]


def timestamp(seconds_ago: float = 0, now: datetime | None = None) -> str:
    moment = (now or datetime.now(timezone.utc)) - timedelta(seconds=seconds_ago)
    return moment.strftime("%Y-%m-%d %H:%M:%S.%f")
