"""Marks the incidents of drills, and keeps the last success of one in each account."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column(
        "incidents", sa.Column("is_drill", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_table(
        "drills",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("succeeded_at", sa.Double, nullable=False),
    )
