"""Adds the ledger, and seeds it with the grants that the store's timelines know.

Bodies are read and written as plain values, so that this does not depend on later classes.
"""

import hashlib
import re
import time
import zlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

revision = "0003"
down_revision = "0002"

_FOREVER = 2**53
_INLINE = re.compile(r"iam:(Put|Delete)(Role|User|Group)Policy")
_ATTACHMENT = re.compile(r"iam:(Attach|Detach)(Role|User|Group)Policy")
_EXISTENCE = re.compile(r"iam:(Create|Delete)(Role|User|Group|Policy)|s3:DeleteBucket")
_SINGLE = {
    "iam:CreateRole": ("trust", True),
    "iam:UpdateAssumeRolePolicy": ("trust", True),
    "iam:CreatePolicy": ("policy", True),
    "iam:DeletePolicy": ("policy", False),
    "s3:PutBucketPolicy": ("bucket-policy", True),
    "s3:DeleteBucketPolicy": ("bucket-policy", False),
    "kms:PutKeyPolicy": ("key-policy", True),
}
_KIND_OF_RULE = {
    "iam-inline-policy-lost": "inline",
    "iam-attachment-lost": "attachment",
    "iam-managed-policy-lost": "policy",
    "s3-bucket-policy-lost": "bucket-policy",
}
# An event, a kind of grant, whether it was put, its name, and its document.
Change = tuple[list[Any], str, bool, str, str | None]


def upgrade() -> None:
    ledger, documents = _create_tables()
    connection, clock, stored = op.get_bind(), time.time(), set()
    for timeline in connection.execute(sa.text("SELECT * FROM timelines")).all():
        changes = [*_in_base(connection, timeline), *_in_entries(connection, timeline)]
        for text in {each[4] for each in changes if each[4]}:
            if (digest := _digest(text)) not in stored:
                stored.add(digest)
                row = {"digest": digest, "stored_at": clock, "text": text.encode()}
                connection.execute(documents.insert(), row)
        if rows := _rows(timeline, changes):
            connection.execute(ledger.insert().values(stored_at=clock), rows)


def _in_base(connection: sa.Connection, timeline: Any) -> Iterator[Change]:
    """The grants in place whose entries have been folded away."""
    query = sa.text("SELECT state FROM snapshots WHERE timeline = :key AND through = :base")
    state = connection.scalar(query, {"key": timeline.key, "base": timeline.base})
    trackers = msgpack.decode(zlib.decompress(state)).get("trackers", {}) if state else {}
    for rule, kind in _KIND_OF_RULE.items():
        for item in trackers.get(rule, {}).get("items", {}).values():
            if item.get("gone_at") is None:
                at = item.get("as_of") or timeline.base
                event = [f"seed:{at}", at, "detector:Upgrade", item.get("put_by")]
                name = item["name"] if kind in ("inline", "attachment") else ""
                yield event, kind, True, name, item.get("document")


def _in_entries(connection: sa.Connection, timeline: Any) -> Iterator[Change]:
    query = sa.text("SELECT body FROM entries WHERE timeline = :key AND NOT is_denial")
    for body in connection.scalars(query, {"key": timeline.key}).all():
        _, event, matches, *_, documents = (msgpack.decode(body) + [None] * 4)[:6]
        event += [None] * (12 - len(event))
        brief, action, document = event[:9], event[2], event[10]
        roles = {(match[0], match[1]): match for match in matches or ()}
        if event[8]:  # It failed.
            continue
        if found := roles.get(("iam-attachment-lost", "look")):
            held = found[3] if len(found) > 3 else ()
            yield from ((brief, "attachment", True, arn, None) for arn in held)
        yield from ((brief, "inline", True, name, text) for name, text in (documents or {}).items())
        if ("iam-managed-policy-lost", "revise") in roles:
            yield brief, "policy", True, "", document
        items = (each[2] for each in roles.values() if each[1] in ("apply", "remove") and each[2:])
        yield from _of_call(brief, action, next(items, None), event[11], document)


def _of_call(
    event: list[Any], action: str, item: str | None, arn: str | None, document: str | None
) -> Iterator[Change]:
    if item and (call := _INLINE.fullmatch(action)):
        yield event, "inline", call[1] == "Put", item, document
    if arn and (call := _ATTACHMENT.fullmatch(action)):
        yield event, "attachment", call[1] == "Attach", arn, None
    # A creation is left out. It would mark the holder as fully known, and these entries have
    # neither its boundary nor its groups.
    if _EXISTENCE.fullmatch(action) and ":Delete" in action:
        yield event, "existence", False, "", None
    if action in _SINGLE:
        yield event, *_SINGLE[action], "", document


def _rows(timeline: Any, changes: list[Change]) -> list[dict[str, Any]]:
    """A deletion ends the holder's grants, and is kept only if nothing came after it."""
    rows: dict[tuple[bytes, int, bytes], dict[str, Any]] = {}
    in_place: dict[bytes, list[dict[str, Any]]] = {}
    newest = max((event[1] for event, _, puts, *_ in changes if puts), default=-1)
    for event, kind, puts, name, document in sorted(changes, key=lambda e: (e[0][1], e[2])):
        at, slot = event[1], _digest(f"{kind} {name.lower()}", 12)
        if kind == "existence" and at <= newest:
            rows.clear()
            continue
        for earlier in in_place.get(slot, ()):
            earlier["until"] = at if at > earlier["time"] else earlier["until"]
        policy = f"{'aws-policy' if ':iam::aws:' in name else 'policy'}/{name.rpartition('/')[2]}"
        is_link = kind == "attachment" and puts
        row = rows[slot, at, _digest(event[0], 12)] = {
            "holder": timeline.key,
            "slot": slot,
            "time": at,
            "event": _digest(event[0], 12),
            "until": _FOREVER if puts or kind == "existence" else at,
            "account": timeline.account,
            "subject": timeline.subject,
            "region": timeline.region,
            "link": _digest(f"{timeline.account or ''} {policy.lower()}") if is_link else None,
            "deletes_holder": kind == "existence",
            "document": _digest(document) if document else None,
            "body": msgpack.encode([timeline.subject, event, [kind, puts, name]]),
        }
        in_place[slot] = [e for e in (*in_place.get(slot, ()), row) if e["until"] == _FOREVER]
    return list(rows.values())


def _digest(text: str, size: int = 16) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size).digest()


def _create_tables() -> tuple[sa.Table, sa.Table]:
    def key(name: str) -> sa.Column[bytes]:
        return sa.Column(name, sa.LargeBinary(), primary_key=True)

    def required(name: str, kind: Any) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False)

    def time_key() -> sa.Column[int]:
        return sa.Column("time", sa.BigInteger(), primary_key=True, autoincrement=False)

    ledger = op.create_table(
        "ledger",
        key("holder"),
        key("slot"),
        time_key(),
        key("event"),
        required("until", sa.BigInteger()),
        sa.Column("account", sa.Text()),
        required("subject", sa.Text()),
        sa.Column("region", sa.Text()),
        sa.Column("link", sa.LargeBinary()),
        required("deletes_holder", sa.Boolean()),
        sa.Column("document", sa.LargeBinary()),
        required("stored_at", sa.Double()),
        required("body", sa.LargeBinary()),
    )
    for column in ("until", "subject", "document"):
        op.create_index(f"ix_ledger_{column}", "ledger", [column])
    for column in ("holder", "link"):
        op.create_index(f"ix_ledger_{column}", "ledger", [column, "until"])
    documents = op.create_table(
        "documents",
        key("digest"),
        required("stored_at", sa.Double()),
        required("text", sa.LargeBinary()),
    )
    op.create_table(
        "attempts",
        key("topic"),
        time_key(),
        key("event"),
        required("stored_at", sa.Double()),
        required("body", sa.LargeBinary()),
    )
    op.create_index("ix_attempts_stored_at", "attempts", ["stored_at"])
    op.create_table(
        "watches",
        key("timeline"),
        key("topic"),
        required("since", sa.BigInteger()),
        required("until", sa.BigInteger()),
        required("stored_at", sa.Double()),
    )
    op.create_index("ix_watches_topic", "watches", ["topic", "until"])
    op.create_table("stale", key("timeline"), required("since", sa.BigInteger()))
    return ledger, documents
