"""A second watermark, which leaves dead sources out, for the timers that open an incident."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column(
        "watermark", sa.Column("live", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.execute("UPDATE watermark SET live = now")
    op.add_column("timelines", sa.Column("opens_at", sa.BigInteger(), nullable=True))
    # Any timer may be one that opens. The fold that it starts will tell.
    op.execute("UPDATE timelines SET opens_at = due_at WHERE due_at IS NOT NULL")
    op.create_index("ix_timelines_opens_at", "timelines", ["opens_at"])
