"""Gives the subjects of regional services a timeline for each region.

Bodies are read as plain values, so that this does not depend on the classes of a later release.
"""

import hashlib
import re
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import json, msgpack

revision = "0002"
down_revision = "0001"

_GLOBAL_SUBJECT = re.compile(r"(role|user|group|policy|bucket)/|arn:[^:]*:[^:]*::")
_GLOBAL_ACTION = re.compile(
    r"(account|cloudfront|iam|organizations|route53|route53domains|shield|waf|globalaccelerator"
    r"|networkmanager):"
)
_RESOURCE_FIELDS = ("target", "subject", "request", "response", "resources")


def upgrade() -> None:
    op.add_column("timelines", sa.Column("region", sa.Text(), nullable=True))
    rules = [json.decode(bytes(row.source)) for row in _run("SELECT source FROM rule_versions")]
    regional = {rule["id"] for rule in rules if rule["subject"].startswith(_RESOURCE_FIELDS)}
    for timeline in _run("SELECT * FROM timelines"):
        if not _GLOBAL_SUBJECT.match(timeline.subject):
            _split(timeline, regional)


def _split(timeline: Any, regional_rules: set[str]) -> None:
    def region_of(event: list[Any], rule: str) -> str | None:
        is_regional = rule in regional_rules and not _GLOBAL_ACTION.match(event[2])
        return event[6] if is_regional and len(event) > 6 else None

    old = timeline.key
    incidents: dict[str | None, list[Any]] = defaultdict(list)
    entries: dict[str | None, list[Any]] = defaultdict(list)
    region_of_id = {}
    by_age = "ORDER BY ended_at IS NULL, started_at"
    for row in _run(f"SELECT * FROM incidents WHERE timeline = :old {by_age}", old=old):
        region_of_id[row.id] = region = region_of(msgpack.decode(row.body)["latest"], row.rule)
        incidents[region].append(row)
    for row in _run("SELECT * FROM entries WHERE timeline = :old ORDER BY time", old=old):
        _, event, matches, *_ = msgpack.decode(row.body)
        if event[2] == "detector:Resolve":
            entries[region_of_id.get(event[0].split(":")[1])].append(row)
        else:
            entries[region_of(event, matches[0][0])].append(row)
    regions = [*entries, *region_of_id.values()]
    if not any(regions):
        return

    keys = {region: _new_timeline(timeline, region) for region in set(regions)}
    for region, key in keys.items():
        for row in entries[region]:
            own = "timeline = :old AND time = :time AND event = :event"
            _run(
                f"UPDATE entries SET timeline = :key WHERE {own}", **row._mapping, key=key, old=old
            )
        for row in incidents[region]:
            _move_incident(row, key, timeline, region)
    # The base cannot be split. It goes with the newest open incident, or else the last region seen.
    heir = {"old": old, "key": keys[regions[-1]], "base": timeline.base}
    _run("DELETE FROM snapshots WHERE timeline = :old AND through > :base", **heir)
    _run("UPDATE snapshots SET timeline = :key WHERE timeline = :old", **heir)
    _run("UPDATE timelines SET base = :base, checkpoint = :base WHERE key = :key", **heir)
    if None not in keys:
        _run("DELETE FROM timelines WHERE key = :old", old=old)


def _new_timeline(old: Any, region: str | None) -> bytes:
    """Creates the region's timeline, due to be folded at once."""
    name = f"{old.account or ''} {old.subject}" + (f" {region}" if region else "")
    key = hashlib.blake2b(name.encode(), digest_size=16).digest()
    row = {**old._mapping, "key": key, "region": region, "base": -1, "checkpoint": -1, "due_at": 0}
    _run("DELETE FROM timelines WHERE key = :key", key=key)
    _run(f"INSERT INTO timelines ({', '.join(row)}) VALUES (:{', :'.join(row)})", **row)
    return key


def _move_incident(row: Any, key: bytes, timeline: Any, region: str | None) -> None:
    body = msgpack.encode(msgpack.decode(row.body) | {"region": region})
    _run(
        "UPDATE incidents SET timeline = :key, body = :body WHERE id = :id",
        key=key,
        body=body,
        id=row.id,
    )
    # A receiver that was told of the subject must not be told again under its longer name.
    old = f"{timeline.account} {timeline.subject}"
    for delivery in _run("SELECT * FROM deliveries WHERE alert = :alert", alert=row.alert):
        told = msgpack.decode(delivery.told)
        topics = told.get("subjects", [])
        told["subjects"] = sorted(
            {*topics, *(each.replace(old, f"{old} {region}") for each in topics)}
        )
        own = "alert = :alert AND receiver = :receiver"
        _run(
            f"UPDATE deliveries SET told = :new WHERE {own}",
            **delivery._mapping,
            new=msgpack.encode(told),
        )


def _run(sql: str, /, **values: Any) -> list[Any]:
    result = op.get_bind().execute(sa.text(sql), values)
    return list(result) if result.returns_rows else []
