"""Keeps the entries that cannot be saved yet, and when each shard last advanced."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "set_aside",
        sa.Column("digest", sa.LargeBinary(), primary_key=True),
        sa.Column("retry_at", sa.Double(), nullable=False, index=True),
        sa.Column("stored_at", sa.Double(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.add_column(
        "positions", sa.Column("advanced_at", sa.Double(), nullable=False, server_default="0")
    )
    op.execute("UPDATE positions SET advanced_at = updated_at")
