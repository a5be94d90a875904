"""Run by Alembic, inside the transaction that holds the ledger's write lock."""

from alembic import context

from fairness_lib.storage.ledger import SCHEMA_TABLE

context.configure(
    connection=context.config.attributes["connection"], version_table=SCHEMA_TABLE, transactional_ddl=True
)
context.run_migrations()
