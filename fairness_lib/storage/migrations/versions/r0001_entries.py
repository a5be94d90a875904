"""The table of entries."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "fairgate_entries",
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("name_hash", sql.String(64), nullable=False),
        sql.Column("body_hash", sql.String(64), nullable=False),
        sql.Column("hash", sql.String(64), nullable=False),
        sql.Column("body", sql.Text, nullable=False),
    )
