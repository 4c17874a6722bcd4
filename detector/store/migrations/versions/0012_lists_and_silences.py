"""Adds the columns by which incidents are sorted and totalled, and a silence's start and end.

Bodies are read as plain values. One that cannot be decoded keeps the defaults. So does
`is_harmless`, which only orders incidents that are otherwise alike, until the next save.
"""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import DecodeError, msgpack

revision = "0012"
down_revision = "0010"

_PAGE = sa.text("SELECT id, body FROM incidents WHERE id > :after ORDER BY id LIMIT 500")
_FILL = sa.text("""
    UPDATE incidents SET key = :key, denied = :denied, denied_actions = :denied_actions,
        missing = :missing, resolution = :resolution, resolved_by = :resolved_by
    WHERE id = :id
""")


def upgrade() -> None:
    op.add_column("silences", sa.Column("starts_at", sa.Double))
    op.add_column("silences", sa.Column("extended_by", sa.Text))
    op.add_column("silences", sa.Column("ended_by", sa.Text))
    columns: list[sa.Column[Any]] = [
        sa.Column("key", sa.Text, nullable=False, server_default=""),
        sa.Column("denied", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("denied_actions", sa.Text),
        sa.Column("missing", sa.Integer, nullable=False, server_default="0"),
        sa.Column("is_harmless", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("resolution", sa.Text),
        sa.Column("resolved_by", sa.Text),
    ]
    for column in columns:
        op.add_column("incidents", column)
    op.create_index("ix_incidents_relapses", "incidents", ["timeline", "alert", "started_at"])

    connection, after = op.get_bind(), ""
    while page := connection.execute(_PAGE, {"after": after}).all():
        rows = []
        for row in page:
            with suppress(DecodeError, AttributeError, TypeError, ValueError):
                rows.append({"id": row.id, **_columns_of(msgpack.decode(row.body))})
        if rows:
            connection.execute(_FILL, rows)
        after = page[-1].id


def _columns_of(incident: dict[str, Any]) -> dict[str, Any]:
    impact, resolution = incident.get("impact", {}), incident.get("resolution")
    losses = () if resolution else incident.get("losses", {}).values()
    texts = {
        "key": incident.get("key", ""),
        "denied_actions": "\n".join(sorted(impact.get("actions", ()))) or None,
        "resolved_by": incident.get("resolved_by"),
    }
    return {name: text and text.replace("\0", "\ufffd") for name, text in texts.items()} | {
        "denied": impact.get("denied", 0),
        "missing": sum(not loss.get("back") for loss in losses),
        "resolution": resolution,
    }
