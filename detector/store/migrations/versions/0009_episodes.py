"""Hands the rules with `grants` to the ledger alone, and files attempts under narrower topics.

Every snapshot but a timeline's base is dropped, since its entries are still there to be folded.
A base is the only copy of expired entries, so its trackers are converted to episodes.

Bodies are read and written as plain values, so that this does not depend on later classes. Only
the statements of a document come from today's parser.
"""

import hashlib
import json
import re
import time
import zlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

from detector.policy.statements import statements_of

revision = "0009"
down_revision = "0008"

_ID, _TIME, _ACTION, _CALLER, _REGION, _ERROR, _MESSAGE, _DOCUMENT = 0, 1, 2, 3, 6, 8, 9, 10
_GLOBAL = ("role/", "user/", "group/", "policy/", "aws-policy/", "instance-profile/", "bucket/")
# The first release had no ledger. By rule: what it judges now, and the first call of its `remove`.
_BUILT_IN: dict[str, tuple[Any, str]] = {
    "iam-inline-policy-lost": (["inline"], "iam:DeleteRolePolicy"),
    "iam-attachment-lost": (["attachment"], "iam:DetachRolePolicy"),
    "iam-managed-policy-lost": (["policy"], "iam:DeletePolicy"),
    "s3-bucket-policy-lost": (["bucket-policy"], "s3:DeleteBucketPolicy"),
    "iam-removal-caused-denials": ("all", "iam:DeleteRolePolicy"),
}
_KINDS = {
    r"iam:(Put|Delete)(Role|User|Group)Policy": "inline",
    r"iam:(Attach|Detach)(Role|User|Group)Policy": "attachment",
    r"iam:Create(Role|Policy)": "existence",
    r"iam:DeletePolicy": "policy",
    r"s3:(Put|Delete)BucketPolicy": "bucket-policy",
}
_FILE = sa.text(
    "INSERT INTO attempts VALUES (:topic, :time, :event, :stored_at, :body) ON CONFLICT DO NOTHING"
)


def upgrade() -> None:
    connection = op.get_bind()
    _convert_rules(connection)
    _refile_attempts(connection)
    ledger_rules = _ledger_rules(connection)
    _convert_bases(connection, ledger_rules)
    _convert_incidents(connection, ledger_rules)
    # A fold from the base finds what each of these rests on, and watches it again.
    op.execute("DELETE FROM stale WHERE timeline NOT IN (SELECT key FROM timelines)")
    op.execute(
        """INSERT INTO stale SELECT key, 0 FROM timelines
        WHERE key IN (SELECT timeline FROM watches)
            OR key IN (SELECT timeline FROM incidents WHERE ended_at IS NULL)
        ON CONFLICT (timeline) DO UPDATE SET since = 0"""
    )
    op.drop_table("watches")
    op.create_table(
        "watches",
        sa.Column("timeline", sa.LargeBinary, primary_key=True),
        sa.Column("topic", sa.LargeBinary, primary_key=True),
        sa.Column("named_like", sa.Text, primary_key=True),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("until", sa.BigInteger, nullable=False),
    )
    op.create_index("ix_watches_topic", "watches", ["topic", "until"])


def _convert_rules(connection: sa.Connection) -> None:
    """Gives `grants` to the first release's built-ins, so their incidents end by today's rule."""
    for version, text in connection.execute(sa.text("SELECT * FROM rule_versions")).all():
        source = json.loads(bytes(text))
        grants, removal = _BUILT_IN.get(source["id"], (None, ""))
        if "grants" not in source and grants and source.get("remove", [])[:1] == [removal]:
            source["grants"] = grants
        if source.get("restore") == []:  # It was the default, and now says that there is none.
            del source["restore"]
        update = sa.text("UPDATE rule_versions SET source = :source WHERE version = :version")
        connection.execute(update, {"source": json.dumps(source).encode(), "version": version})


def _ledger_rules(connection: sa.Connection) -> dict[str, set[str]]:
    """The versions that have `grants`, by the id of their rule."""
    found: dict[str, set[str]] = {}
    for version, text in connection.execute(sa.text("SELECT * FROM rule_versions")):
        if (source := json.loads(bytes(text))).get("grants"):
            found.setdefault(source["id"], set()).add(version)
    return found


def _refile_attempts(connection: sa.Connection) -> None:
    accounts = list(connection.scalars(sa.text("SELECT DISTINCT account FROM timelines")))
    old = connection.execute(sa.text("SELECT * FROM attempts")).all()
    op.execute("DELETE FROM attempts")
    for row in old:
        event, attempt = msgpack.decode(row.body)
        event, attempt = _padded(event, 11), _padded(attempt, 4)
        # Only the digest of its topic tells an attempt's account.
        topic = "refusals {} {}" if event[_ERROR] else "attempts {} {} "
        own = (event[_CALLER] or "").split(":")[4:5]
        for account in dict.fromkeys([*own, *accounts]):
            if _digest(topic.format(account, event[_CALLER])) == bytes(row.topic):
                _file(connection, account, event, attempt, row.stored_at)
                break
    # A refusal that only a tracker counted has no attempt: a drill's, or any of the first release.
    query = """SELECT entries.*, account FROM entries JOIN timelines ON key = timeline
        WHERE NOT is_denial"""
    update = sa.text(
        "UPDATE entries SET body = :body WHERE timeline = :key AND time = :time AND event = :event"
    )
    for row in connection.execute(sa.text(query)).all():
        entry: Any = msgpack.decode(row.body)
        entry += [(), None, None, None, (), None][len(entry) - 2 :]
        refused = [m for m in entry[2] if m[1] == "refused" and m[0].split("@")[0] in _BUILT_IN]
        if refused and entry[7] is None:
            event = _padded(entry[1], 11)
            attempt = entry[7] = _attempt(event, entry[0], _padded(refused[0], 3)[2])
            _file(connection, row.account, event, attempt, row.stored_at)
            key = {"key": row.timeline, "time": row.time, "event": row.event}
            connection.execute(update, key | {"body": msgpack.encode(entry)})


def _convert_bases(connection: sa.Connection, ledger_rules: dict[str, set[str]]) -> None:
    op.execute(
        "DELETE FROM snapshots WHERE through > (SELECT base FROM timelines WHERE key = timeline)"
    )
    op.execute("UPDATE timelines SET checkpoint = base")
    update = sa.text("UPDATE snapshots SET state = :state, version = 2 WHERE timeline = :key")
    pinned = sa.text(
        "SELECT rule, rule_version FROM incidents WHERE timeline = :key AND ended_at IS NULL"
    )
    for row in connection.execute(sa.text("SELECT timeline, state FROM snapshots")).all():
        state = msgpack.decode(zlib.decompress(row.state))
        versions = {each[0]: each[1] for each in connection.execute(pinned, {"key": row.timeline})}
        episodes = {name: state.pop(name, {}) for name in ("covered", "meant", "by_rule")}
        for rule, tracker in state.get("trackers", {}).items():
            with_grants = ledger_rules.get(rule, set())
            if with_grants and versions.get(rule) in (None, *with_grants):
                # The tracker stays too, for an override that has switched `grants` off.
                episodes["by_rule"][rule] = _episode(tracker)
        packed = zlib.compress(msgpack.encode(state | {"episodes": episodes}))
        connection.execute(update, {"key": row.timeline, "state": packed})


def _episode(tracker: dict[str, Any]) -> dict[str, Any]:
    incident: Any = tracker.get("incident")
    failures = []
    for each in filter(None, [incident, *tracker.get("ended", ())]):
        _add_access(each)
    for failure in tracker.get("failures", ()) if incident else ():
        action = failure.get("linked_action") or incident["latest"][_ACTION]
        holder = _attempt(_padded([None, None, action], 11), incident["subject"], failure["name"])[
            1
        ]
        failures.append(failure | {"action": action, "holder": _comparable(holder)})
    if incident and failures:
        incident["never_quiet"] = True
    return {"incident": incident, "failures": failures, "ended": tracker.get("ended", [])}


def _add_access(incident: dict[str, Any]) -> None:
    """Says what went with each loss that only a tracker knew of: all that its document allowed."""
    for loss in incident.get("losses", {}).values():
        if not loss.get("access") and (kind := _kind_of(loss["removal"][_ACTION])):
            statements = statements_of(loss.get("document") or "")
            loss["access"] = {
                "holder": incident["subject"],
                "event": loss["removal"],
                "kind": kind,
                "name": loss["name"],
                "statements": [each for each in statements or () if each.allows],
                "denies": [each for each in statements or () if not each.allows],
                "unknown": statements is None,
                "document": loss.get("document"),
                "as_of": loss.get("as_of"),
            }


def _convert_incidents(connection: sa.Connection, ledger_rules: dict[str, set[str]]) -> None:
    """Labels the drills, and files the refusals of open incidents, which may have been deleted."""
    query = sa.text("SELECT * FROM incidents WHERE ended_at IS NULL OR is_drill")
    for row in connection.execute(query).all():
        try:
            incident = msgpack.decode(row.body)
        except ValueError:
            continue  # The service shows such an incident by its columns.
        if row.is_drill:
            body = msgpack.encode(incident | {"is_drill": True})
            update = sa.text("UPDATE incidents SET body = :body WHERE id = :id")
            connection.execute(update, {"body": body, "id": row.id})
        if row.ended_at is None and row.rule_version in ledger_rules.get(row.rule, ()):
            for event, item in _refusals(incident):
                if _kind_of(event[_ACTION]):
                    attempt = _attempt(event, incident["subject"], item)
                    _file(connection, row.account, event, attempt, time.time())


def _refusals(incident: dict[str, Any]) -> Iterator[tuple[list[Any], str | None]]:
    """The refusals that an incident has kept, the whole ones first."""
    latest = {"event": incident["latest"], "item": incident.get("latest_item")}
    for noted in (latest, *incident.get("earlier_refusals", ()), *incident.get("moments", ())):
        event = _padded(noted["event"], 11)
        if event[_ERROR]:
            yield event, noted.get("item")


def _attempt(event: list[Any], subject: str, item: str | None) -> list[Any]:
    """The attempt of a refused call that was counted against `subject`, under the name `item`."""
    action, document = event[_ACTION], event[_DOCUMENT]
    kind = _kind_of(action)
    if kind == "existence":
        subject = f"{action.removeprefix('iam:Create').lower()}/{item}"
    name = None if kind == "bucket-policy" else item
    return [kind, subject, name, document, [], item == "cloudtrail-detector-drill"]


def _file(
    connection: sa.Connection, account: str | None, event: list[Any], attempt: list[Any], at: float
) -> None:
    kind, holder, caller, failed = attempt[0], attempt[1], event[_CALLER], event[_ERROR]
    whole, brief = msgpack.encode([event, attempt]), msgpack.encode([event[:_MESSAGE], attempt[:3]])
    topics = {}
    if failed and holder:
        region = "" if holder.startswith(_GLOBAL) or not event[_REGION] else f" {event[_REGION]}"
        topics[f"aimed {account or ''} {_comparable(holder)}{region}"] = whole
    elif failed and kind:
        topics[f"unaimed {account} {caller} {event[_ACTION]}"] = whole
    if not any(attempt[5:]):
        if failed:
            topics[f"{'refused grants' if kind else 'other refusals'} {account} {caller}"] = brief
        if holder and kind == "existence":
            topics[f"creations {account} {caller} {holder.partition('/')[0]}"] = brief
    row = {"time": event[_TIME], "event": _digest(event[_ID], 12), "stored_at": at}
    for topic, body in topics.items():
        connection.execute(_FILE, row | {"topic": _digest(topic), "body": body})


def _kind_of(action: str) -> str | None:
    return next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, action)), None)


def _comparable(subject: str) -> str:
    return subject.lower() if subject.startswith(_GLOBAL[:-1]) else subject


def _padded(values: list[Any], length: int) -> list[Any]:
    return values + [None] * (length - len(values))


def _digest(text: str, size: int = 16) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size).digest()
