"""Indexes the ledger for questions and incidents for lists, and adds a silence's start and end.

The ledger's indexes are derived from its rows, so they are filled in as today's code would have. A
row that cannot be decoded is left out. Usage has only digests of its holders, so one that is known
from there alone is listed at its next call.

Incidents are read as plain values. One that cannot be decoded keeps the defaults. So does
`is_harmless`, which only orders incidents that are otherwise alike, until the next save.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from detector.access.directory import (
    Listing,
    allowed_starts,
    changed_by,
    listings_of_row,
    named_link,
)
from detector.access.ledger import LedgerRow
from detector.cloudtrail.subjects import SubjectKey
from detector.store.schema import storable
from detector.store.timelines import storage_key

revision = "0011"
down_revision = "0010"

_KEY, _GIVEN_KEY = "holder, slot, time, event", ":holder, :slot, :time, :event"
_NEXT_PAGE = f"""
    SELECT {_KEY}, account, subject, region, link, document, body, text
    FROM ledger LEFT JOIN documents ON digest = document
    WHERE ({_KEY}) > ({_GIVEN_KEY}) ORDER BY {_KEY} LIMIT 2000
"""
_UPDATE = f"UPDATE ledger SET changed_by = :by, link = :link WHERE ({_KEY}) = ({_GIVEN_KEY})"
_LIST = """
    INSERT INTO subjects VALUES (:key, :holder, :account, :subject, :region, :name, :through, 0)
    ON CONFLICT DO NOTHING
"""
_ALLOW = "INSERT INTO allows VALUES (:action, :resource, :document) ON CONFLICT DO NOTHING"
_INCIDENTS = sa.text("SELECT id, body FROM incidents WHERE id > :after ORDER BY id LIMIT 500")
_FILL = sa.text("""
    UPDATE incidents SET key = :key, denied = :denied, denied_actions = :denied_actions,
        missing = :missing, resolution = :resolution, resolved_by = :resolved_by
    WHERE id = :id
""")
_decode = msgpack.Decoder(LedgerRow).decode


def upgrade() -> None:
    op.add_column("silences", sa.Column("starts_at", sa.Double))
    op.add_column("silences", sa.Column("extended_by", sa.Text))
    op.add_column("silences", sa.Column("ended_by", sa.Text))
    _index_ledger()
    _index_incidents()


def _index_ledger() -> None:
    op.create_table(
        "subjects",
        sa.Column("key", sa.LargeBinary, primary_key=True),
        sa.Column("holder", sa.LargeBinary, primary_key=True),
        sa.Column("account", sa.Text, index=True),
        sa.Column("subject", sa.Text, nullable=False, index=True),
        sa.Column("region", sa.Text),
        sa.Column("name", sa.Text),
        sa.Column("through", sa.Text),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "allows",
        sa.Column("action", sa.LargeBinary, primary_key=True),
        sa.Column("resource", sa.LargeBinary, primary_key=True),
        sa.Column("document", sa.LargeBinary, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.drop_index("ix_ledger_subject", "ledger")
    op.add_column("ledger", sa.Column("changed_by", sa.Text))
    for page in _pages():
        _index(page)
    for name, columns, condition in (
        ("ix_ledger_changes", ["time", "holder", "account"], sa.text("changed_by IS NOT NULL")),
        ("ix_ledger_organization", ["subject"], sa.text("account IS NULL")),
    ):
        op.create_index(name, "ledger", columns, sqlite_where=condition, postgresql_where=condition)


def _pages() -> Iterator[list[Any]]:
    after = {"holder": b"", "slot": b"", "time": 0, "event": b""}
    while page := list(op.get_bind().execute(sa.text(_NEXT_PAGE), after)):
        yield page
        after = page[-1]._asdict()


def _index(page: list[Any]) -> None:
    updates, listings, allows = [], set[Listing](), set()
    for stored in page:
        try:
            row, text = _decode(stored.body), stored.text and stored.text.decode()
        except (DecodeError, UnicodeError):
            continue
        key = SubjectKey(stored.account, stored.subject, stored.region)
        row = row._replace(grant=replace(row.grant, document=text))
        link = storage_key(named) if (named := named_link(key, row.grant)) else stored.link
        updates.append(stored._asdict() | {"by": storable(changed_by(key, row)), "link": link})
        listings.update(listings_of_row(key, row))
        allows |= {(*starts, stored.document) for starts in allowed_starts(row.grant)}
    listed = [
        dict(zip(key._fields, map(storable, key), strict=True))
        | {"key": storage_key(key), "holder": storage_key(through or key)}
        | {"name": storable(name), "through": storable(through.subject) if through else None}
        for key, name, through in listings
    ]
    allowed = [dict(zip(("action", "resource", "document"), row, strict=True)) for row in allows]
    for statement, rows in ((_UPDATE, updates), (_LIST, listed), (_ALLOW, allowed)):
        if rows:
            op.get_bind().execute(sa.text(statement), rows)


def _index_incidents() -> None:
    columns: list[sa.Column[Any]] = [
        sa.Column("key", sa.Text, nullable=False, server_default=""),
        sa.Column("denied", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("denied_actions", sa.Text),
        sa.Column("missing", sa.Integer, nullable=False, server_default="0"),
        sa.Column("is_harmless", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("resolution", sa.Text),
        sa.Column("resolved_by", sa.Text),
        sa.Column("version", sa.BigInteger, nullable=False, server_default="0"),
    ]
    for column in columns:
        op.add_column("incidents", column)
    op.create_index("ix_incidents_relapses", "incidents", ["timeline", "alert", "started_at"])

    connection, after = op.get_bind(), ""
    while page := connection.execute(_INCIDENTS, {"after": after}).all():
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
