"""Adds the page's sessions, silences of one alert, and when an incident joined its alert."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.add_column("silences", sa.Column("alert", sa.Text))
    op.add_column("incidents", sa.Column("joined_at", sa.Double))
