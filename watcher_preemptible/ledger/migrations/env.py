"""Alembic runs this file, on the connection that ``ledger.database`` hands it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
with context.begin_transaction():
    context.run_migrations()
