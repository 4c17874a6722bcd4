"""Hands the rules with `grants` to the ledger alone, and files attempts under narrower topics.

Every snapshot but a timeline's base is dropped, since its entries are still there to be folded.
A base is the only copy of expired entries, so its trackers are converted to episodes. Earlier
releases let the evidence of an open incident expire. What today's fold and way back read of it is
put back from the stored incident.

Tables are read a page at a time. A row that cannot be decoded is left as it is, for the service to
report. Bodies are read and written as plain values, so that this does not depend on later classes.
Only the statements of a document come from today's parser.
"""

import hashlib
import json
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import DecodeError, msgpack

from detector.policy.statements import statements_of

revision = "0009"
down_revision = "0008"

Body = dict[str, Any]
Event = list[Any]

_PAGE = 500
_FOREVER, _HOUR = 2**53, 3600
_UNREADABLE = (DecodeError, zlib.error, ValueError, TypeError, LookupError, AttributeError)
_ID, _TIME, _ACTION, _CALLER, _REGION, _ERROR, _MESSAGE, _DOCUMENT = 0, 1, 2, 3, 6, 8, 9, 10
_GLOBAL = ("role/", "user/", "group/", "policy/", "aws-policy/", "instance-profile/", "bucket/")
_DENIALS, _DENIALS_QUIET = "iam-removal-caused-denials", 26 * _HOUR
# The first release had no ledger. By rule: what it judges now, and the first call of its `remove`.
_BUILT_IN: dict[str, tuple[Any, str]] = {
    "iam-inline-policy-lost": (["inline"], "iam:DeleteRolePolicy"),
    "iam-attachment-lost": (["attachment"], "iam:DetachRolePolicy"),
    "iam-managed-policy-lost": (["policy"], "iam:DeletePolicy"),
    "s3-bucket-policy-lost": (["bucket-policy"], "s3:DeleteBucketPolicy"),
    _DENIALS: ("all", "iam:DeleteRolePolicy"),
}
# Today's fold may give a loss to one of these, where an earlier release had no such rule.
_LATER_RULES = ("iam-access-dropped", "iam-access-lost", "iam-access-undone")
_SYMPTOMS = ("iam-policy-undone", "policy-rejected", "policy-write-loop", "write-retry-stuck")
_KINDS = {
    r"iam:(Put|Delete)(Role|User|Group)Policy": "inline",
    r"iam:(Attach|Detach)(Role|User|Group)Policy": "attachment",
    r"iam:Create(Role|Policy)": "existence",
    r"iam:DeletePolicy": "policy",
    r"s3:(Put|Delete)BucketPolicy": "bucket-policy",
}
_NAMED_KINDS = ("inline", "attachment", "membership")


def upgrade() -> None:
    clock = time.time()
    with_grants = _convert_rules()
    _refile_attempts(clock)
    _convert_entries({*with_grants.values(), *_LATER_RULES}, clock)
    _convert_bases(with_grants)
    _convert_incidents(with_grants, clock)
    _file_creations(clock)
    _mark_stale()
    _convert_watches()


def _convert_rules() -> dict[str, str]:
    """Has the built-ins' open incidents end by today's rule, less what a user has overridden.

    Returns the id of each version that has `grants`.
    """
    with_grants = {}
    for row in _rows("rule_versions", "version"):
        with suppress(*_UNREADABLE):
            source = json.loads(bytes(row.source))
            rule = source["id"]
            grants, removal = _BUILT_IN.get(rule, (None, ""))
            if "grants" not in source and grants and source.get("remove", [])[:1] == [removal]:
                source["grants"] = grants
            if rule == _DENIALS and source.get("grants") and source["quiet"] == _HOUR:
                source["quiet"] = _DENIALS_QUIET
            if rule in _SYMPTOMS and source["yields_to"][:4] == list(_BUILT_IN)[:4]:
                source["yields_to"] = "auto"
            if source.get("restore") == []:  # It was the default, and now says that there is none.
                del source["restore"]
            text = json.dumps(source).encode()
            _update("rule_versions", {"version": row.version}, source=text)
            if source.get("grants"):
                with_grants[row.version] = rule
    return with_grants


def _refile_attempts(clock: float) -> None:
    """Files the attempts under today's topics.

    The new rows are stored as of `clock`, so they outlast the wait for their first watch.
    """
    accounts = [row.account for row in _run("SELECT DISTINCT account FROM timelines")]
    filings: list[Body] = []
    for row in _rows("attempts", "topic, time, event", "stored_at <> :clock", clock=clock):
        with suppress(*_UNREADABLE):
            filings += _refiled(bytes(row.topic), row.body, accounts)
        if len(filings) >= _PAGE:
            _insert("attempts", filings, stored_at=clock)
            filings = []
    _insert("attempts", filings, stored_at=clock)
    _run("DELETE FROM attempts WHERE stored_at <> :clock", clock=clock)


def _refiled(topic: bytes, body: bytes, accounts: list[str | None]) -> list[Body]:
    """An old attempt's new rows. Only the digest of its topic tells its account."""
    event, attempt = msgpack.decode(body)
    event, attempt = _padded(event, 11), _padded(attempt, 4)
    caller, target = event[_CALLER], "" if attempt[0] == "existence" else attempt[1] or ""
    for account in (*(caller or "").split(":")[4:5], *accounts):
        if topic == _digest(f"refusals {account} {caller}"):
            return _filings(account, event, attempt)
        if topic == _digest(f"attempts {account} {caller} {_comparable(target)}"):
            return [] if event[_ERROR] else _filings(account, event, attempt)
    return []


def _convert_entries(ledger_rules: set[str], clock: float) -> None:
    """Gives old refusals their attempts, and has old resolves by hand hold under today's rules."""
    for row in _rows("entries", "timeline, time, event", "NOT is_denial"):
        if not re.search(b"refused|detector:Resolve", row.body):
            continue
        with suppress(*_UNREADABLE):
            entry: Any = msgpack.decode(row.body)
            entry += [(), None, None, None, (), None][len(entry) - 2 :]
            _, event, matches, _, resolve, _, _, attempt, *_ = entry
            refused = [
                match for match in matches if match[1] == "refused" and match[0] in _BUILT_IN
            ]
            if resolve:
                entry[2] += _other_resolves(matches[0], ledger_rules, row.timeline)
            elif refused and attempt is None:
                # Only a tracker counted it: it is a drill's, or from the first release.
                event = _padded(event, 11)
                entry[7] = _attempt(event, entry[0], _padded(refused[0], 3)[2])
                filings = _filings(_timeline(row.timeline).account, event, entry[7])
                _insert("attempts", filings, stored_at=clock)
            else:
                continue
            key = {"timeline": row.timeline, "time": row.time, "event": row.event}
            _update("entries", key, body=msgpack.encode(entry))


def _other_resolves(match: list[Any], ledger_rules: set[str], timeline: bytes) -> list[list[Any]]:
    """Matches by which a resolve by hand holds, whichever rule today's fold gives its losses to."""
    rule, role, key, items = _padded(match, 4)[:4]
    query = "SELECT rule FROM incidents WHERE timeline = :key AND ended_at IS NULL"
    others = ledger_rules - {rule, *(row.rule for row in _run(query, key=timeline))}
    return [[other, role, key, items] for other in sorted(others)] if items else []


def _convert_bases(with_grants: dict[str, str]) -> None:
    _run("DELETE FROM snapshots WHERE through > (SELECT base FROM timelines WHERE key = timeline)")
    _run("UPDATE timelines SET checkpoint = base WHERE checkpoint <> base")
    # Also for one that cannot be read, which then fails only the fold of its own timeline.
    _run("UPDATE snapshots SET version = 2")
    for row in _rows("snapshots", "timeline"):
        with suppress(*_UNREADABLE):
            _convert_base(row, with_grants)


def _convert_base(row: Any, with_grants: dict[str, str]) -> None:
    """Gives each stored incident that began by the base an episode there.

    A tracker's incident that was never stored was hidden by another, which today has its losses.
    The trackers stay too, for an override that has switched `grants` off.
    """
    state, base = msgpack.decode(zlib.decompress(row.state)), row.through
    episodes: Body = {name: state.pop(name, {}) for name in ("covered", "meant", "by_rule")}
    by_rule = episodes["by_rule"]
    query = """SELECT * FROM incidents WHERE timeline = :key AND started_at <= :base
        AND (resolved_at IS NULL OR resolved_at >= :settled) ORDER BY started_at"""
    for stored in _run(query, key=row.timeline, base=base, settled=row.settled_before):
        if stored.rule_version in with_grants:
            tracker = state.get("trackers", {}).get(stored.rule, {})
            _adopt(by_rule.setdefault(stored.rule, {"ended": []}), tracker, stored, base)
    still_open = [episode["incident"] for episode in by_rule.values() if "incident" in episode]
    ended = [incident for episode in by_rule.values() for incident in episode["ended"]]
    losses = [loss for incident in still_open for loss in incident["losses"].values()]
    if not all(loss.get("access") for loss in losses):
        base = _before_unseen_mends(row.timeline, base, still_open)
    for incident in (*still_open, *ended):
        _add_access(incident)
    settled = state["settled_before"] = min(row.settled_before, base)
    packed = zlib.compress(msgpack.encode(state | {"episodes": episodes}))
    key = {"timeline": row.timeline}
    _update("snapshots", key, state=packed, through=base, settled_before=settled)
    if base != row.through:
        _update("timelines", {"key": row.timeline}, base=base, checkpoint=base)


def _adopt(episode: Body, tracker: Body, stored: Any, base: int) -> None:
    """Puts the incident into its episode, as it was at the base."""
    shown: Body = {}
    with suppress(*_UNREADABLE):
        shown = dict(msgpack.decode(stored.body))
    if shown.get("resolution") == "withdrawn":
        return
    ended = [old for old in tracker.get("ended", ()) if old["started_at"] == stored.started_at]
    episode["ended"] += [old for old in ended if old not in episode["ended"]]
    incident, failures = tracker.get("incident"), tracker.get("failures", [])
    if not incident or incident["started_at"] != stored.started_at:
        if stored.ended_at is not None or not shown:
            return
        # Its sign came after the timeline's last expired entry, and may have expired too.
        incident, failures = _rewound(shown, base), _failures_of(shown)
    episode["incident"], episode["failures"] = incident, []
    for failure in failures:
        action = failure.get("linked_action") or incident["latest"][_ACTION]
        holder = _holder_of(action, incident["subject"], failure["name"])
        episode["failures"].append(failure | {"action": action, "holder": _comparable(holder)})
        incident["never_quiet"] = True


def _rewound(incident: Body, base: int) -> Body:
    """A stored incident, less what a fold from the base will count again."""
    moments = incident.get("moments", [])
    kept = [noted for noted in moments if noted["event"][_TIME] <= base]
    later = {noted["kind"] for noted in moments if noted["event"][_TIME] > base}
    losses = {
        item: loss for item, loss in incident["losses"].items() if loss["removal"][_TIME] <= base
    }
    rewound = incident | {"moments": kept, "losses": losses or incident["losses"]}
    if "failed" in later:
        rewound["count"] = rewound["failures"] = sum(noted["kind"] == "failed" for noted in kept)
    if "denied" in later:
        denied = [noted["item"] for noted in kept if noted["kind"] == "denied"]
        actions = {action: denied.count(action) for action in denied}
        rewound["impact"] = {"denied": len(denied), "actions": actions}
    return rewound


def _failures_of(incident: Body) -> list[Body]:
    """The newest refusal under each name and caller, as a tracker held them."""
    newest = {}
    for event, item in sorted(_refusals(incident), key=lambda refusal: refusal[0][_TIME]):
        name, caller = item and item.lower(), event[_CALLER]
        call = {"time": event[_TIME], "linked_action": event[_ACTION]}
        newest[name, caller] = {"name": name, "caller": caller} | call
    return list(newest.values())


def _before_unseen_mends(timeline: bytes, base: int, still_open: list[Body]) -> int:
    """A base from which the fold meets the grants that were given since these were last seen.

    Without the ledger, a tracker missed a mend by another route, such as under another name.
    """
    query = "SELECT max(resolved_at) FROM incidents WHERE timeline = :key AND resolved_at <= :base"
    times = [(_run(query, key=timeline, base=base)[0][0] or 0) + 1]
    for incident in still_open:
        times += [incident["last_seen_at"], incident.get("visible_from", 0)]
        times += [loss["removal"][_TIME] for loss in incident["losses"].values()]
    return min(base, max(times))


def _add_access(incident: Body) -> None:
    """Says what went with each loss that only a tracker knew of: all that its document allowed."""
    for loss in incident.get("losses", {}).values():
        if not loss.get("access") and (kind := _kind_of(loss["removal"][_ACTION])):
            statements = statements_of(loss.get("document") or "")
            loss["access"] = {
                "holder": incident["subject"],
                "event": loss["removal"],
                "kind": kind,
                "name": loss["name"],
                "statements": [statement for statement in statements or () if statement.allows],
                "denies": [statement for statement in statements or () if not statement.allows],
                "unknown": statements is None,
                "document": loss.get("document"),
                "as_of": loss.get("as_of"),
            }


def _convert_incidents(with_grants: dict[str, str], clock: float) -> None:
    """Labels the drills and successors, and puts back what the open incidents rest on."""
    for row in _rows("incidents", "id", "(ended_at IS NULL OR is_drill)"):
        with suppress(*_UNREADABLE):
            incident, timeline = msgpack.decode(row.body), _timeline(row.timeline)
            labels: Body = {"is_drill": True} if row.is_drill else {}
            if _is_of_successor(incident, timeline):
                labels["predecessor"] = timeline.subject
                _tell_of_predecessor(row, timeline.subject)
            if labels:
                _update("incidents", {"id": row.id}, body=msgpack.encode(incident | labels))
            is_expired = row.ended_at is None and row.started_at <= timeline.base
            if is_expired and row.rule_version in with_grants:
                _put_back_refusals(timeline, incident, clock)
                _put_back_losses(timeline, incident, clock)


def _is_of_successor(incident: Body, timeline: Any) -> bool:
    subject: str = incident["subject"]
    return subject.startswith("role/") and subject.lower() != timeline.subject


def _tell_of_predecessor(incident: Any, predecessor: str) -> None:
    """Notes that a receiver that was told of a successor knows of the old role too."""
    old, new = (f"{incident.account} {name}" for name in (incident.subject.lower(), predecessor))
    for row in _run("SELECT * FROM deliveries WHERE alert = :alert", alert=incident.alert):
        told = msgpack.decode(row.told)
        topics = told.get("subjects", [])
        renamed = [
            new + topic.removeprefix(old) for topic in topics if f"{topic} ".startswith(f"{old} ")
        ]
        body = msgpack.encode(told | {"subjects": [*topics, *renamed]})
        _update("deliveries", {"alert": row.alert, "receiver": row.receiver}, told=body)


def _put_back_refusals(timeline: Any, incident: Body, clock: float) -> None:
    query = "SELECT 1 FROM attempts WHERE topic = :topic AND time = :time AND event = :event"
    for event, item in _refusals(incident):
        topic = _digest(f"refused grants {timeline.account} {event[_CALLER]}")
        is_filed = _run(query, topic=topic, time=event[_TIME], event=_digest(event[_ID], 12))
        attempt = _attempt(event, incident["subject"], item)
        # The incident does not say at which group of its user a refusal was aimed.
        is_own = attempt[1].partition("/")[0].title() in event[_ACTION]
        if attempt[0] and is_own and not is_filed:
            _insert("attempts", _filings(timeline.account, event, attempt), stored_at=clock)


def _put_back_losses(timeline: Any, incident: Body, clock: float) -> None:
    """Gives the ledger each lost grant and its removal, by which a way back is judged safe."""
    _add_access(incident)
    deletions = _role_deletion(timeline, incident)
    for loss in filter(None, (lost.get("access") for lost in incident["losses"].values())):
        kind, removal, document = loss["kind"], loss["event"][:_MESSAGE], loss.get("document")
        if loss.get("via") or kind in ("boundary", "instance-role"):
            continue
        name, at = loss["name"] if kind in _NAMED_KINDS else "", removal[_TIME]
        if (as_of := loss.get("as_of")) is not None and as_of < at:
            put = [f"seed:{as_of}", as_of, "detector:Upgrade"]
            _record(timeline, put, [kind, True, name], clock, until=at, document=document)
        if removal[_ACTION] == "iam:DeletePolicy":
            deletions.append(removal)
        if not loss.get("narrowed") and removal[_ACTION] != "iam:DeleteRole":
            _record(timeline, removal, [kind, False, name], clock, until=at)
    for deletion in (event[:_MESSAGE] for event in deletions):
        query = "SELECT 1 FROM ledger WHERE holder = :key AND time > :time LIMIT 1"
        # The first release kept no creations, so a later grant is the only sign of one.
        is_there_again = _run(query, key=timeline.key, time=deletion[_TIME])
        if deletion[_TIME] >= incident["started_at"] and not is_there_again:
            _record(timeline, deletion, ["existence", False, ""], clock, until=_FOREVER)


def _role_deletion(timeline: Any, incident: Body) -> list[Event]:
    """The deletion of the incident's role, unless the role may have been created again."""
    if not (
        _is_of_successor(incident, timeline) or incident["latest"][_ACTION] == "iam:CreateRole"
    ):
        return []
    bases = _run("SELECT state FROM snapshots WHERE timeline = :key", key=timeline.key)
    states = (msgpack.decode(zlib.decompress(base.state)) for base in bases)
    return [state["deletion"] for state in states if state.get("deletion")]


def _record(
    timeline: Any,
    event: Event,
    grant: list[Any],
    clock: float,
    until: int,
    document: str | None = None,
) -> None:
    """Adds a row to the ledger, unless its slot has one in that second."""
    kind, puts, name = grant
    place = {"holder": timeline.key, "slot": _digest(f"{kind} {name.lower()}", 12)}
    query = "SELECT 1 FROM ledger WHERE holder = :holder AND slot = :slot AND time = :time"
    if _run(query, **place, time=event[_TIME]):
        return
    policy = f"{'aws-policy' if ':iam::aws:' in name else 'policy'}/{name.rpartition('/')[2]}"
    link = puts and {"attachment": policy, "membership": f"group/{name}"}.get(kind)
    if document:
        text = {"digest": _digest(document), "text": document.encode()}
        _insert("documents", [text], stored_at=clock)
    row = place | {
        "time": event[_TIME],
        "event": _digest(event[_ID], 12),
        "until": until,
        "account": timeline.account,
        "subject": timeline.subject,
        "region": timeline.region,
        "link": _digest(f"{timeline.account or ''} {link.lower()}") if link else None,
        "deletes_holder": kind == "existence",
        "document": _digest(document) if document else None,
        "body": msgpack.encode([timeline.subject, event, grant]),
    }
    _insert("ledger", [row], stored_at=clock)


def _file_creations(clock: float) -> None:
    """Files the roles created since an account's oldest open incident: they may be successors."""
    query = "SELECT account, min(started_at) FROM incidents WHERE ended_at IS NULL GROUP BY account"
    since = dict(_run(query))
    created = "slot = :slot AND NOT deletes_holder AND subject LIKE 'role/%' AND time >= :oldest"
    given = {"slot": _digest("existence ", 12), "oldest": min(since.values(), default=_FOREVER)}
    for row in _rows("ledger", "holder, slot, time, event", created, **given):
        with suppress(*_UNREADABLE):
            subject, event, _ = msgpack.decode(row.body)
            if event[_ACTION] == "iam:CreateRole" and row.time >= since.get(row.account, _FOREVER):
                attempt = ["existence", subject, subject.partition("/")[2]]
                filings = _filings(row.account, _padded(event, 11), attempt)
                _insert("attempts", filings, stored_at=clock)


def _mark_stale() -> None:
    """Has timelines folded from their bases, which watches what they rest on under the new topics.

    Denials now keep an incident open for longer, so a fold would page again for one that has just
    ended. Its timeline waits for an event of its own.
    """
    _run("DELETE FROM stale WHERE timeline NOT IN (SELECT key FROM timelines)")
    _run(
        """INSERT INTO stale SELECT key, 0 FROM timelines
        WHERE key IN (SELECT timeline FROM incidents WHERE ended_at IS NULL)
            OR key IN (SELECT timeline FROM watches) AND key NOT IN (
                SELECT timeline FROM incidents
                WHERE rule = :rule AND resolved_at > (SELECT max(now) FROM watermark) - :quiet
            )
        ON CONFLICT (timeline) DO UPDATE SET since = 0""",
        rule=_DENIALS,
        quiet=_DENIALS_QUIET,
    )


def _convert_watches() -> None:
    """Adds `named_like`. The old watches stay, or a clean-up could take what has yet to be read."""
    _run("CREATE TABLE old_watches AS SELECT timeline, topic, since, until FROM watches")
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
    _run("INSERT INTO watches SELECT timeline, topic, '', since, until FROM old_watches")
    op.drop_table("old_watches")


def _refusals(incident: Body) -> Iterator[tuple[Event, str | None]]:
    """The refusals that an incident has kept, the whole ones first."""
    latest = {"event": incident["latest"], "item": incident.get("latest_item")}
    failed = (noted for noted in incident.get("moments", ()) if noted["kind"] == "failed")
    for noted in (latest, *incident.get("earlier_refusals", ()), *failed):
        event = _padded(noted["event"], 11)
        if event[_ERROR]:
            yield event, noted.get("item")


def _attempt(event: Event, subject: str, item: str | None) -> list[Any]:
    """The attempt of a refused call that was counted against `subject`, under the name `item`."""
    kind, holder = _kind_of(event[_ACTION]), _holder_of(event[_ACTION], subject, item)
    name = None if kind == "bucket-policy" else item
    return [kind, holder, name, event[_DOCUMENT], [], item == "cloudtrail-detector-drill"]


def _holder_of(action: str, subject: str, item: str | None) -> str:
    is_creation = item and _kind_of(action) == "existence"
    return f"{action.removeprefix('iam:Create').lower()}/{item}" if is_creation else subject


def _filings(account: str | None, event: Event, attempt: list[Any]) -> list[Body]:
    """The rows of `attempts` for one call."""
    kind, holder, caller, failed = attempt[0], attempt[1], event[_CALLER], event[_ERROR]
    whole = msgpack.encode([event, attempt])
    brief = msgpack.encode([[*event[:_MESSAGE], None, None, *event[_DOCUMENT + 1 :]], attempt[:3]])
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
    row = {"time": event[_TIME], "event": _digest(event[_ID], 12)}
    return [row | {"topic": _digest(topic), "body": body} for topic, body in topics.items()]


def _kind_of(action: str) -> str | None:
    return next((kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, action)), None)


def _comparable(subject: str) -> str:
    return subject.lower() if subject.startswith(_GLOBAL[:-1]) else subject


def _padded(values: list[Any], length: int) -> list[Any]:
    return values + [None] * (length - len(values))


def _digest(text: str, size: int = 16) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size).digest()


def _timeline(key: bytes) -> Any:
    return _run("SELECT * FROM timelines WHERE key = :key", key=key)[0]


def _rows(table: str, key: str, where: str = "TRUE", **values: Any) -> Iterator[Any]:
    """The table's rows, a page at a time, in the order of a unique, indexed key."""
    columns, after = key.split(", "), ""
    while page := _run(
        f"SELECT * FROM {table} WHERE {where} {after} ORDER BY {key} LIMIT {_PAGE}", **values
    ):
        yield from page
        after = f"AND ({key}) > ({', '.join(f':last_{column}' for column in columns)})"
        values |= {f"last_{column}": getattr(page[-1], column) for column in columns}


def _insert(table: str, rows: list[Body], **shared: Any) -> None:
    if rows := [row | shared for row in rows]:
        values = f"({', '.join(rows[0])}) VALUES (:{', :'.join(rows[0])})"
        op.get_bind().execute(sa.text(f"INSERT INTO {table} {values} ON CONFLICT DO NOTHING"), rows)


def _update(table: str, key: Body, /, **values: Any) -> None:
    changes, where = ([f"{column} = :{column}" for column in part] for part in (values, key))
    _run(f"UPDATE {table} SET {', '.join(changes)} WHERE {' AND '.join(where)}", **key, **values)


def _run(sql: str, /, **values: Any) -> list[Any]:
    result = op.get_bind().execute(sa.text(sql), values)
    return list(result) if result.returns_rows else []
