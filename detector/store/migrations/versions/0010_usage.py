"""Adds usage, and the cause by which incidents are grouped."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "usage",
        sa.Column("holder", sa.BigInteger, primary_key=True),
        sa.Column("action", sa.BigInteger, primary_key=True),
        sa.Column("variant", sa.BigInteger, primary_key=True),
        sa.Column("tidy_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("weight", sa.SmallInteger, nullable=False),
        sa.Column("calls", sa.LargeBinary, nullable=False),
        sa.Column("minutes", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "usage_coverage",
        sa.Column("holder", sa.BigInteger, primary_key=True),
        sa.Column("category", sa.Text, primary_key=True),
        sa.Column("account", sa.Text),
        sa.Column("first_at", sa.BigInteger, nullable=False),
        sa.Column("last_at", sa.BigInteger, nullable=False),
        sa.Column("days", sa.LargeBinary, nullable=False),
    )
    op.add_column("incidents", sa.Column("cause", sa.Text))
