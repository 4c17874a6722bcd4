"""The changes that may have caused a denial, and the change that mends it.

A suspect touches the call, and is not known to leave its answer as it was. It is proven if the
evaluator shows it, or if AWS's message blames that kind of policy.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from detector.access.changes import Reach, change_call, changes_key, control_policy_key
from detector.access.denials import DeniedCall
from detector.access.grants import ADMITTING, BOOKKEEPING, GrantKind, Slot
from detector.access.holdings import BOUNDARY, Grant, grant_name, holdings_at, link_of
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.access.losses import (
    SNAPSHOT_ACTION,
    cause_of,
    change_times,
    last_change_at,
    next_change,
)
from detector.access.missed import is_allowed
from detector.access.named import names_old_role
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, short_name, subject_key, subject_name
from detector.policy.evaluation import applies
from detector.policy.statements import Statement, statements_of
from detector.usage.calls import resource_holder
from detector.util.durations import MINUTE

MOST_SUSPECTS = 5
PRESUMED_MENDED_AFTER = 10 * MINUTE
# A role with grants that come and go all day has any number of changes.
_MOST_WEIGHED = 30
MOST_HOLDERS = 50
_CONTAINING = re.compile(r"AWSRevokeOlderSessions|AWSCompromisedKeyQuarantine|AWSDenyAll")
_OVERWRITTEN = frozenset(GrantKind) - {
    GrantKind.ATTACHMENT,
    GrantKind.MEMBERSHIP,
    GrantKind.BOUNDARY,
}
_CONTROL_POLICIES = {"SERVICE_CONTROL_POLICY": "scp", "RESOURCE_CONTROL_POLICY": "rcp"}


class Suspect(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A change that may have caused a denial."""

    event: Event
    subject: str
    """The holder that it changed, or the first thing that it names."""
    account: str | None
    what: str
    """Words that follow its caller, such as `attached SCP region-lock`."""
    proven: bool = False
    is_containment: bool = False
    before: str | None = None
    after: str | None = None
    """The documents either side of it, where they are known."""
    others: tuple[str, ...] = ()
    """The other holders of what it changed."""
    holder: SubjectKey | None = None
    slot: Slot | None = None
    """For a change that the ledger understands: the caller or resource, and its grant."""


class Mend(NamedTuple):
    time: int
    event: Event
    is_presumed: bool = False
    """The change left the answer unknown, and the denial has not come again since."""


def best_first(suspects: list[Suspect]) -> list[Suspect]:
    """The proven ones first, then the newest. One event is one suspect."""
    ranked = sorted(suspects, key=lambda one: (not one.proven, -one.event.time, one.event.id))
    firsts: dict[str, Suspect] = {}
    for suspect in ranked:
        firsts.setdefault(suspect.event.id, suspect)
    return list(firsts.values())[:MOST_SUSPECTS]


class _Side(NamedTuple):
    """The caller's policies, or the resource's."""

    key: SubjectKey
    denied: DeniedCall

    @property
    def admitting(self) -> bool:
        return self.denied.denial.principal is not None


class CallChanges:
    """The changes that touch one denied call."""

    def __init__(self, ledger: Ledger, denied: DeniedCall) -> None:
        self._ledger, self._denied, self._denial = ledger, denied, denied.denial
        denial, key, caller = denied.denial, denied.key, denied.event.caller
        self.sides = [_Side(key, denied)]
        resource = resource_holder(denial.action, denial.resource, key.account)
        if resource and caller and not denial.principal:
            as_resource = denied._replace(key=resource, denial=replace(denial, principal=caller))
            self.sides.append(_Side(resource, as_resource))
        self._resource = resource

    def suspects(self, start: int, time: int) -> list[Suspect]:
        """The suspects among the changes of the period, as things stand at its end."""
        found = list(self._recreations(start, time))
        for side in self.sides:
            seconds = list(change_times(self._ledger, side.key, start, time).items())
            for second, rows in seconds[-_MOST_WEIGHED:]:
                found += self._in_ledger(side, second, rows, time)
        others = list(self._other_changes(start, time))
        for row in others[-_MOST_WEIGHED:]:
            if not any(_undoes(later, row) for later in others if later.time > row.time):
                found += filter(None, [self._other(row)])
        return best_first(found)

    def may_have_suspect(self, start: int, end: int) -> bool:
        """Whether anything that touches the call changed in the period. Far cheaper."""
        return any(self._other_changes(start, end)) or any(
            change_times(self._ledger, side.key, start, end) for side in self.sides
        )

    def mend(self, suspect: Suspect | None) -> Mend | None:
        """The first change after the denial that undoes its suspect, or allows the call again."""
        after, presumed = self._denied.event.time, None
        for time, event, side in sorted(self._later_changes(after), key=lambda change: change[0]):
            if presumed and presumed.time < time:
                break
            if self._is_undone(suspect, time) or (side and self._allows_again(side, time)):
                return Mend(time, event)
            if not (side and self._is_denied(side, time)):
                presumed = presumed or Mend(time + PRESUMED_MENDED_AFTER, event, is_presumed=True)
        return presumed

    def next_change(self) -> int:
        """The time of the first change after the denial that may touch the call, or FOREVER."""
        after = self._denied.event.time
        times = [next_change(self._ledger, side.key, after) for side in self.sides]
        return min([*times, *(row.time for row in self._other_changes(after + 1, min(times)))])

    def _later_changes(self, after: int) -> Iterator[tuple[int, Event, _Side | None]]:
        """The changes after a time that bear on the call."""
        for side in self.sides:
            seen = self._bearing(side, after)
            for time in change_times(self._ledger, side.key, after + 1, FOREVER):
                before, seen = seen, self._bearing(side, time)
                if seen != before:
                    yield time, last_change_at(self._ledger, side.key, time), side
        for row in self._other_changes(after + 1, FOREVER):
            if not (self._denial.is_explicit and row.event.action.endswith(":AttachPolicy")):
                yield row.time, row.event, None

    def _bearing(self, side: _Side, time: int) -> set[object]:
        """The statements that may apply to the call, and the grants whose documents are unknown."""
        found: set[object] = set()
        for slot, grant in holdings_at(self._ledger, side.key, time).grants.items():
            if (slot[0] in ADMITTING) == side.admitting:
                found |= {*_applying(grant, side), *([slot] if grant.is_opaque else ())}
                found |= {(slot, grant.row.grant.name)} if slot == BOUNDARY else set()
                found |= {grant.row.time} if side.admitting and _applying(grant, side) else set()
        return found

    def _is_undone(self, suspect: Suspect | None, time: int) -> bool:
        if suspect is None:
            return False
        standing = self.suspects(suspect.event.time, time)
        return len(standing) < MOST_SUSPECTS and all(e.event != suspect.event for e in standing)

    def _allows_again(self, side: _Side, time: int) -> bool:
        was_lacking = not (
            self._denial.is_explicit or self._is_allowed(side, side.denied.event.time)
        )
        may_matter = not side.admitting or side is self.sides[0]
        return was_lacking and may_matter and self._is_allowed(side, time)

    def _is_allowed(self, side: _Side, time: int) -> bool:
        return is_allowed(self._ledger, side.denied, time)

    def _is_denied(self, side: _Side, time: int) -> bool:
        holdings = holdings_at(self._ledger, side.key, time)
        decision = holdings.decide(side.denied.denial.request, admitting=side.admitting)
        return decision.outcome == "denied"

    def _in_ledger(
        self, side: _Side, second: int, rows: list[LedgerRow], time: int
    ) -> Iterator[Suspect]:
        """The suspects of one second: the grants that it changed and that are so at `time`."""
        ledger, key = self._ledger, side.key
        before, after, now = (holdings_at(ledger, key, at) for at in (second - 1, second, time))
        own = [row for row in rows if subject_key(row.subject) == key.subject]
        written = {row.grant.slot for row in own if row.grant.kind not in BOOKKEEPING}
        for slot in sorted({*before.grants, *after.grants, *written}):
            old, new = before.grants.get(slot), after.grants.get(slot)
            is_same = old and new and old.policies == new.policies
            if is_same or (slot[0] in ADMITTING) != side.admitting:
                continue
            cause = cause_of(ledger, key, slot, own, old or new, second)
            if cause is None or (
                cause.event.action == SNAPSHOT_ACTION and not (old and not old.is_opaque)
            ):
                continue  # An IAM snapshot that only fills in what was unknown changed nothing.
            is_unseen = not (old or before.is_complete or any(row.is_creation for row in own))
            hides = is_unseen and (new is None or slot[0] in _OVERWRITTEN) and slot != BOUNDARY
            weighed = self._weigh(side, slot, old, now.grants.get(slot), time, hides_old=hides)
            if weighed is not None:
                yield self._described(side, slot, cause, old, new, proven=weighed)

    def _weigh(
        self,
        side: _Side,
        slot: Slot,
        old: Grant | None,
        new: Grant | None,
        time: int,
        *,
        hides_old: bool,
    ) -> bool | None:
        """Whether going from `old` to `new` is proven to deny the call. None if it cannot."""
        denial = self._denial
        had, has = _applying(old, side), _applying(new, side)
        kind = "boundary" if slot == BOUNDARY else "resource" if side.admitting else "identity"
        is_blamed = denial.blames == kind
        if slot == BOUNDARY:
            is_new = new is not None and (old is None or old.policies != new.policies)
            may_deny = is_new and denial.blames in ("", kind) and not self._is_allowed(side, time)
            return (is_blamed or self._is_denied(side, time)) if may_deny else None
        denies = [statement for statement in has - had if not statement.allows]
        may_hide_deny = is_blamed and _unknown(new) - _unknown(old)
        if (denies or may_hide_deny) and (not denial.blames or (is_blamed and denial.is_explicit)):
            return is_blamed or any(applies(deny, side.denied.denial.request) for deny in denies)
        # KMS blames the identity's policies when it is the key's that no longer admits the caller.
        if denial.is_explicit or denial.blames not in ("", "identity", "resource"):
            return None
        took_allow = any(statement.allows for statement in had - has)
        is_back = new is not None and slot[0] not in _OVERWRITTEN
        took_unknown = _unknown(old) - _unknown(new) or (hides_old and not is_back)
        if not (took_allow or took_unknown) or self._is_allowed(side, time):
            return None
        return is_blamed or (took_allow and self._is_denied(side, time))

    def _described(
        self,
        side: _Side,
        slot: Slot,
        cause: LedgerRow,
        old: Grant | None,
        new: Grant | None,
        *,
        proven: bool,
    ) -> Suspect:
        known, key = new or old, side.key
        grant = known.row.grant if known else cause.grant
        name, is_own = (
            short_name(grant_name(cause.subject, grant)),
            subject_key(cause.subject) == key.subject,
        )
        verb = "removed" if new is None else "changed" if old else "put"
        what = f"{verb} {name} {'from' if new is None else 'on'} {cause.subject}"
        link = None if is_own else link_of(key, grant)
        holders = self._ledger.holders(link, cause.time, cause.time) if link else []
        others = {row.subject for row in holders if subject_key(row.subject) != key.subject}
        added = set(new.statements if new else ()) - set(old.statements if old else ())
        if cause.grant.kind is GrantKind.EXISTENCE:
            what = f"deleted {cause.subject}"
        elif not is_own:
            what = f"changed {cause.subject}"
        elif grant.kind is GrantKind.MEMBERSHIP:
            what = (
                f"{'added' if new else 'removed'} {cause.subject} {'to' if new else 'from'} {name}"
            )
        elif side.admitting:
            what = (
                f"{verb} the {grant.kind.value.removesuffix('-policy')} policy of {cause.subject}"
            )
        return Suspect(
            event=cause.event,
            subject=cause.subject,
            account=key.account,
            what=what,
            proven=proven,
            is_containment=bool(new and _CONTAINING.match(name)) or any(map(_denies_all, added)),
            before=old.document if old else None,
            after=new.document if new else None,
            others=tuple(sorted(others)[:MOST_HOLDERS]),
            holder=key,
            slot=slot,
        )

    def _recreations(self, start: int, time: int) -> Iterator[Suspect]:
        """The caller's creation, if a role of its name was there before."""
        ledger, key = self._ledger, self._denied.key
        created = None if self._denial.principal else ledger.slots(key, time).get(EXISTENCE)
        if not (created and created.is_creation and created.time >= start):
            return
        if self._denial.is_explicit or self._denial.blames not in ("", "identity", "resource"):
            return
        earlier = ledger.slots(key, created.time - 1).get(EXISTENCE)
        deleted = (row.is_deletion for row in ledger.rows(key, created.time, created.time))
        if (earlier and earlier.is_deletion) or any(deleted):
            resource = self._resource
            is_named = resource and names_old_role(ledger, resource, key, created.time, time)
            yield Suspect(
                event=created.event,
                subject=created.subject,
                account=key.account,
                what=f"created {created.subject} again, as a new principal",
                proven=bool(is_named) or self._denial.blames == "resource",
            )

    def _other_changes(self, start: int, end: int) -> Iterator[LedgerRow]:
        """The changes that the ledger cannot work out, and that touch the call, oldest first."""
        accounts = dict.fromkeys(side.key.account for side in self.sides)
        may_be_wide = self._denial.blames in ("scp", "rcp", "endpoint") or self._denial.by_person
        keys = map(changes_key, [*accounts, *([None] if may_be_wide else [])])
        rows = (row for key in dict.fromkeys(keys) for row in self._ledger.rows(key, start, end))
        return iter(sorted(filter(self._touches, rows), key=lambda row: (row.time, row.event.id)))

    def _touches(self, row: LedgerRow) -> bool:
        denied, denial, names = self._denied, self._denial, row.grant.name.split()
        elsewhere = [name for name in names if name.isdigit() and name != denied.key.account]
        match (call := change_call(row.event.action)) and call.reach:
            case Reach.ORGANIZATION:
                return denial.blames in ("scp", "rcp") and not elsewhere
            case Reach.ENDPOINT:
                return denial.blames == "endpoint" and row.event.region == denied.event.region
            case Reach.PERMISSION_SET:
                return "/awsreservedsso_" in denied.key.subject and not elsewhere
        if denial.blames not in ("", "identity", "resource"):
            return False
        own = {subject_name(denied.key.subject), (denied.event.session or "").lower()}
        service = row.event.action.partition(":")[0]
        if service in ("ec2", "eks", "iam"):
            own.add(subject_name(denial.principal or "").lower())
            return not own.isdisjoint(subject_name(name).lower() for name in names)
        resource = denial.resource or ""
        is_near = Arn.parse(resource).service == service and row.event.region == denied.event.region
        return is_near and any(
            re.search(rf"(^|[:/]){re.escape(e)}($|[:/])", resource) for e in names
        )

    def _other(self, row: LedgerRow) -> Suspect | None:
        call, (first, *rest) = change_call(row.event.action), row.grant.name.split()
        if call is None or call.gives:
            return None
        account = Arn.parse(row.event.caller).account or None
        suspect = Suspect(
            event=row.event,
            subject=first,
            account=account,
            what=call.words.format(short_name(first)),
        )
        if call.reach is Reach.ORGANIZATION and first.startswith("p-"):
            return self._of_control_policy(suspect, call.words, rest)
        is_blamed = call.reach is not Reach.NAMED or self._denial.blames == "resource"
        is_near = call.reach is Reach.ORGANIZATION or account in (None, self._denied.key.account)
        return replace(suspect, proven=bool(self._denial.blames) and is_blamed and is_near)

    def _of_control_policy(
        self, suspect: Suspect, words: str, targets: list[str]
    ) -> Suspect | None:
        """The suspect with what is known of its policy, or None if that cannot be the cause."""
        event, policy_id = suspect.event, suspect.subject
        old, new = (self._control_policy(policy_id, at) for at in (event.time - 1, event.time))
        kind = _CONTROL_POLICIES.get(new.get("type") or "", "" if new.get("type") else None)
        if kind not in (None, self._denial.blames):
            return None
        attaches, detaches = map(event.action.endswith, ("AttachPolicy", "DetachPolicy"))
        if detaches and self._denial.is_explicit:
            return None
        before = None if attaches else old.get("content")
        after = None if detaches else new.get("content")
        context = {"aws:requestedregion": [self._denied.event.region or ""]}
        request = dataclasses.replace(self._denial.request, context=context)
        had, has = (
            {
                each
                for each in statements_of(text or "") or ()
                if applies(each, request) is not False
            }
            for text in (before, after)
        )
        is_known = before if targets or not after else before and after
        may_deny = any(not each.allows for each in has - had) or any(e.allows for e in had - has)
        if (is_known or (targets and after)) and not may_deny:
            return None
        label = (
            f"{(kind or self._denial.blames).upper()} {new['name']}" if new.get("name") else None
        )
        side = "from" if event.action.endswith("DetachPolicy") else "to"
        where = f" {side} {targets[0]}" if targets else ""
        return replace(
            suspect,
            subject=new.get("name") or policy_id,
            what=words.format(label or f"the policy {policy_id}") + where,
            proven=True,
            is_containment=any(map(_denies_all, has - had)),
            before=before,
            after=after,
            others=tuple(targets),
        )

    def _control_policy(self, policy_id: str, time: int) -> dict[str, str | None]:
        rows = self._ledger.slots(control_policy_key(policy_id), time).values()
        return {row.grant.name: row.grant.document for row in rows}


def _applying(grant: Grant | None, side: _Side) -> set[Statement]:
    request, statements = side.denied.denial.request, grant.statements if grant else ()
    if (request.principal or "").isdigit():  # Only the account is known, and any role of it may be.
        request = dataclasses.replace(request, principal=None)
    return {statement for statement in statements if applies(statement, request) is not False}


def _unknown(grant: Grant | None) -> set[str]:
    """The names of the grant's policies whose documents were never seen."""
    policies = grant.policies if grant else ()
    return {policy.name for policy in policies if statements_of(policy.document or "") is None}


def _denies_all(statement: Statement) -> bool:
    listed, excepted = statement.actions.sides()
    return not (statement.allows or statement.conditions or excepted) and "*" in listed


def _undoes(later: LedgerRow, row: LedgerRow) -> bool:
    call, names = (
        change_call(later.event.action),
        (later.grant.name.split(), row.grant.name.split()),
    )
    is_inverse = call is not None and call.undoes == row.event.action
    # A move is undone by one with the same names the other way round, and not by a repeat.
    is_repeat = later.event.action == row.event.action and names[0] == names[1]
    return is_inverse and set(names[1]) <= set(names[0]) and not is_repeat
