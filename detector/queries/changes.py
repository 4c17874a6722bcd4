"""Describes the changes of one second: who made each, and what it gave and took."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from detector.access.changes import (
    Reach,
    change_call,
    changes_key,
    control_policy_at,
)
from detector.access.directory import is_resource, named_link
from detector.access.grants import ADMITTING, BOOKKEEPING, GrantKind, Slot
from detector.access.holdings import BOUNDARY, Grant, Holdings, grant_name, holdings_at
from detector.access.ledger import Ledger, LedgerRow
from detector.access.losses import cause_of, losses_at
from detector.access.service_accounts import ASSOCIATION
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, short_name
from detector.policy.patterns import Patterns
from detector.policy.permissions import action_names, lost_between
from detector.policy.statements import Statement
from detector.report.access import EFFECTS, Json
from detector.report.fallback import json_document
from detector.report.scope import principal_name
from detector.report.who import actor, identity_center_user
from detector.store.ledger import StoredLedger
from detector.store.ledger_queries import Moment
from detector.util.durations import format_time

_CONTROL_POLICIES = {"SERVICE_CONTROL_POLICY": "SCP", "RESOURCE_CONTROL_POLICY": "RCP"}
_WITHOUT_DOCUMENT = (GrantKind.PROVIDER, GrantKind.INSTANCE_ROLE)
_Effect = dict[Statement, bool]
"""Some statements, and whether each is of a resource's policy."""


@dataclass(slots=True)
class Change:
    """One call, with what the second in which it came gave and took through its grants."""

    key: SubjectKey
    event: Event
    subject: str
    """What the call was made on: the holder, or one of its policies or groups."""
    rows: list[LedgerRow] = field(default_factory=list)
    """The ledger's rows that the call left on the holder itself."""
    names: list[str] = field(default_factory=list)
    gave: _Effect = field(default_factory=dict)
    took: _Effect = field(default_factory=dict)
    new_denies: _Effect = field(default_factory=dict)
    lifted_denies: _Effect = field(default_factory=dict)
    """Denies are listed apart, since they may bear on an Allow that was never seen."""
    unknown: list[str] = field(default_factory=list)
    """The grants that came or went, and whose documents were never seen."""
    grants: list[Json] = field(default_factory=list)
    what: str | None = None
    """For a change whose effect the ledger cannot work out: words such as `attached SCP lock`."""

    def names_link(self, link: SubjectKey) -> bool:
        return any(named_link(self.key, row.grant) == link for row in self.rows)

    def may_reach(self, account: str | None) -> bool:
        """Whether the change may concern the account. An SCP attached to another does not."""
        accounts = {name for name in self.names if name.isdigit()}
        is_own = account == Arn.parse(self.event.caller).account
        return self.key.account == account or (
            self.what is not None and (is_own or not accounts or account in accounts)
        )

    def brief(self) -> Json:
        """The JSON without documents and statements."""
        event = self.event
        return {
            "time": format_time(event.time),
            "action": event.action,
            "account": self.key.account or Arn.parse(event.caller).account or None,
            "region": self.key.region or (event.service_region if self.what else None),
            "subject": self.subject,
            "names": self.names,
            "what": self.what,
            "caller": event.caller,
            "session": event.session,
            "source_identity": event.source_identity,
            "identity_center_user": identity_center_user(event),
            "tool": event.tool,
            "who": actor(event) if event.caller or event.tool else None,
            "event_id": event.id,
        }

    def as_json(self) -> Json:
        return self.brief() | {
            "gained": action_names(self.gave),
            "lost": action_names(self.took),
            "unknown": self.unknown,
            **{name: _describe_effect(getattr(self, name)) for name in EFFECTS},
            "grants": self.grants,
        }


def changes_at(ledger: StoredLedger, moment: Moment) -> list[Change]:
    """The changes of a moment. Ask one ledger about ever earlier ones, as it loads no later row."""
    ledger.as_of = time = moment.place[0]
    if (key := moment.key) is None:
        return []
    rows = list(ledger.rows(key, time, time))
    if is_resource(key):
        return _understood(ledger, key, time, rows)
    if key.subject.startswith(ASSOCIATION):
        rows = list({row.event.id: row for row in rows}.values())
    return [_not_understood(ledger, key, row) for row in rows]


def _understood(ledger: Ledger, key: SubjectKey, time: int, rows: list[LedgerRow]) -> list[Change]:
    changes: dict[str, Change] = {}

    def change_by(event: Event, subject: str) -> Change:
        return changes.setdefault(event.id, Change(key, event, subject))

    before, after = (holdings_at(ledger, key, second) for second in (time - 1, time))
    for row in rows:
        change = change_by(row.event, row.subject)
        change.rows.append(row)
        if row.grant.kind not in BOOKKEEPING:
            change.names.append(grant_name(row.subject, row.grant))
    for loss in losses_at(ledger, key, time):
        # A recreated role's loss is about another holder's policy.
        if loss.kind not in (GrantKind.NAMED_BY, *_WITHOUT_DOCUMENT):
            change = change_by(loss.event, loss.via or loss.holder)
            change.took |= dict.fromkeys(loss.statements, loss.admitting)
            change.unknown += [loss.name] * (loss.unknown and not loss.narrowed)
    for slot in sorted({*before.grants, *after.grants}):
        old, new = before.grants.get(slot), after.grants.get(slot)
        if slot[0] in _WITHOUT_DOCUMENT or (old and new and old.policies == new.policies):
            continue
        if cause := cause_of(ledger, key, slot, rows, new or old, time):
            change, admitting = change_by(cause.event, cause.subject), slot[0] in ADMITTING
            change.gave |= dict.fromkeys(_given(slot, before, after), admitting)
            change.new_denies |= dict.fromkeys(_denies_only_in(new, old), admitting)
            change.lifted_denies |= dict.fromkeys(_denies_only_in(old, new), admitting)
            # A call that creates a key or an access entry replaces nothing. A new version does.
            creates = ":Create" in cause.event.action and slot[0] is not GrantKind.POLICY
            is_new = before.is_complete or creates or any(row.is_creation for row in rows)
            change.grants += _edits(old, new, is_own=cause in rows, is_new=is_new)
            if new and new.is_opaque:
                change.unknown.append(grant_name(new.row.subject, new.row.grant))
    return list(changes.values())


def _denies_only_in(grant: Grant | None, other: Grant | None) -> list[Statement]:
    shared = set(other.statements if other else ())
    return [
        statement
        for statement in (grant.statements if grant else ())
        if not (statement.allows or statement in shared)
    ]


def _given(slot: Slot, before: Holdings, after: Holdings) -> tuple[Statement, ...]:
    """What the holder has gained by a change in this slot."""
    old, new = before.grants.get(slot), after.grants.get(slot)
    had, has = (held.permissions(admitting=slot[0] in ADMITTING) for held in (before, after))
    lifts = slot == BOUNDARY or (old and not all(statement.allows for statement in old.statements))
    return lost_between(has, had, has.statements if lifts else new.statements if new else ())


def _edits(old: Grant | None, new: Grant | None, *, is_own: bool, is_new: bool) -> Iterator[Json]:
    """The documents either side of a change to one grant. An attach or a detach changes none."""
    known = new or old
    assert known is not None
    grant = known.row.grant
    verb = "removed" if new is None else "changed" if old else "added" if is_new else "put"
    if is_own and grant.link:
        yield _edit(grant.kind.value, grant.name, verb, None, None) | {"link": grant.link}
        return
    before, after = (dict(held.policies if held else ()) for held in (old, new))
    for name in sorted({*before, *after}):
        if before.get(name, "") != after.get(name, ""):
            edit = _edit(grant.kind.value, name, verb, before.get(name), after.get(name))
            yield edit | {"link": grant.link}


def _edit(kind: str, name: str, verb: str, before: str | None, after: str | None) -> Json:
    documents = {
        "before": before and json_document(before),
        "after": after and json_document(after),
    }
    return {"kind": kind, "name": name, "link": None, "verb": verb} | documents


def _not_understood(ledger: Ledger, key: SubjectKey, row: LedgerRow) -> Change:
    """A change of which only the names are kept, and for a policy of Organizations the content."""
    event, call = row.event, change_call(row.event.action)
    names = row.grant.name.split() if key == changes_key(key.account) else [key.subject]
    change, label = Change(key, event, names[0], [row], names), short_name(names[0])
    if call and call.reach is Reach.ORGANIZATION and label.startswith("p-"):
        old, new = (
            control_policy_at(ledger, names[0], time) for time in (event.time - 1, event.time)
        )
        change.subject = new.name or label
        label = f"{_CONTROL_POLICIES.get(new.type or '', 'the policy')} {change.subject}"
        before, after, verb = old.content, new.content, "changed"
        if event.action.endswith("AttachPolicy"):
            before, verb, label = None, "added", f"{label} to {names[-1]}"
        elif event.action.endswith("DetachPolicy"):
            after, verb, label = None, "removed", f"{label} from {names[-1]}"
        change.grants.append(_edit("control-policy", change.subject, verb, before, after))
    change.what = call.words.format(label) if call else f"changed {label}"
    return change


def _describe_effect(effect: _Effect) -> list[Json]:
    return [
        {
            "actions": sorted(pattern_names(statement.actions)),
            "resources": pattern_names(statement.resources),
            "principals": pattern_names(statement.principals, principal_name) if admitting else [],
            "conditions": [
                f"{test.operator} {test.key} {', '.join(test.values)}"
                for test in statement.conditions
                if not test.key.startswith("detector:")
            ],
        }
        for statement, admitting in effect.items()
    ]


def pattern_names(patterns: Patterns, spell: Callable[[str], str] = str) -> list[str]:
    """The patterns in words, such as `["* but iam:*"]` for a NotAction."""
    listed, excepted = (list(map(spell, side)) for side in patterns.sides())
    return [f"{name} but {', '.join(excepted)}" if excepted else name for name in listed]
