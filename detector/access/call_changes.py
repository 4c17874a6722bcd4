"""The changes that touch one denied call: which are its suspects, and which mends it.

This weighs the changes that the ledger understands. `other_changes.py` weighs the rest.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from detector.access.denials import DeniedCall
from detector.access.grants import BOOKKEEPING, CREATING, GrantChange, GrantKind, Slot, slot_of
from detector.access.holdings import BOUNDARY, Grant, grant_name, holdings_at, link_of
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.access.losses import SNAPSHOT_ACTION, cause_of, change_times, next_change, rows_at
from detector.access.named import names_old_role
from detector.access.other_changes import OtherChanges
from detector.access.sides import Side, resources_of, sides_of
from detector.access.suspects import (
    MOST_HOLDERS,
    MOST_SUSPECTS,
    MOST_WEIGHED,
    PRESUMED_MENDED_AFTER,
    Mend,
    Suspect,
    best_first,
    denies_everything,
)
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, short_name, subject_key
from detector.policy.evaluation import applies
from detector.policy.statements import statements_of

_CONTAINING = re.compile(r"AWSRevokeOlderSessions|AWSCompromisedKeyQuarantine|AWSDenyAll")
# A put of these kinds only adds a link, and so can overwrite no document.
_LINKS = (GrantKind.ATTACHMENT, GrantKind.MEMBERSHIP, GrantKind.BOUNDARY, GrantKind.PROVIDER)


class _Change(NamedTuple):
    """One second's change to one grant of a side."""

    side: Side
    slot: Slot
    cause: LedgerRow
    old: Grant | None
    new: Grant | None
    hides_old: bool
    """The change removed or may have overwritten a grant that was never seen."""


class CallChanges:
    """The changes that touch one denied call."""

    def __init__(self, ledger: Ledger, denied: DeniedCall) -> None:
        self._ledger, self._denied, self._denial = ledger, denied, denied.denial
        resources = resources_of(ledger, denied)
        self.sides = sides_of(ledger, denied, resources)
        self._others = OtherChanges(ledger, denied, self.sides, resources)

    def suspects(self, start: int, time: int) -> list[Suspect]:
        """The suspects among the changes of the period, as things stand at its end."""
        found = [*self._recreations(start, time), *self._others.suspects(start, time)]
        for side in self.sides:
            found += self.suspects_on(side, start, time)
        return best_first(found)

    def suspects_on(self, side: Side, start: int, time: int) -> Iterator[Suspect]:
        """The suspects among the changes to one side's grants, newest first."""
        seconds = list(change_times(self._ledger, side.key, start, time).items())
        before_next_suspect = time
        for second, rows in reversed(seconds[-MOST_WEIGHED:]):
            # A removal that had been undone by the next one, as when a grant flaps, is over.
            standing = [
                _described(change, proven=proven)
                for change in _changes_in(side, second, rows)
                if (proven := self._weigh(change, time)) is not None
                and self._weigh(change, before_next_suspect) is not None
            ]
            before_next_suspect = second - 1 if standing else before_next_suspect
            yield from standing

    def may_have_suspect(self, start: int, end: int) -> bool:
        """Whether anything that touches the call changed in the period. Far cheaper."""
        return bool(self._others.rows(start, end)) or any(
            change_times(self._ledger, side.key, start, end) for side in self.sides
        )

    def next_change(self) -> int:
        """The time of the first change after the denial that may touch the call, or FOREVER."""
        after = self._denied.event.time
        first = min(next_change(self._ledger, side.key, after) for side in self.sides)
        return min([first, *(row.time for row in self._others.rows(after + 1, first))])

    def mend(self, suspects: list[Suspect], *, has_loss: bool) -> Mend | None:
        """The first change after the denial that undoes its first suspect, or allows the call.

        A change that only may have done so is presumed to, once the denial has stayed away.
        So is deleting the caller or resource, unless the incident `has_loss` and follows it on.
        """
        presumed = None
        for time, event, side, may_help in self._later_changes(suspects, has_loss=has_loss):
            if presumed and presumed.time < time:
                break
            if any(other.has_deny(time) for other in self.sides):
                presumed = None
            elif self._is_undone(suspects, time) or self._allows_again(suspects, time):
                return Mend(time, event)
            elif may_help and not presumed and not (side and self._still_lacks(side, time)):
                presumed = Mend(time + PRESUMED_MENDED_AFTER, event, is_presumed=True)
        return presumed

    def _later_changes(
        self, suspects: list[Suspect], *, has_loss: bool
    ) -> list[tuple[int, Event, Side | None, bool]]:
        """Each change after the denial, with its side and whether it may have mended the call."""
        start, found = self._denied.event.time + 1, []
        for side in self.sides:
            for time, rows in change_times(self._ledger, side.key, start, FOREVER).items():
                own = (row for row in rows if subject_key(row.subject) == side.key.subject)
                is_retired = not has_loss and any(row.is_deletion for row in own)
                found.append((time, rows[-1].event, side, is_retired or self._may_help(side, time)))
        others = [
            (row.time, row.event, None, self._others.may_help(row, suspects))
            for row in self._others.rows(start, FOREVER)
        ]
        return sorted([*found, *others], key=lambda change: change[0])

    def _may_help(self, side: Side, time: int) -> bool:
        """Whether that second's change may have given the lacking Allow, or lifted the Deny."""
        denial, before, after = self._denial, side.grants(time - 1), side.grants(time)
        for slot in {*before, *after}:
            old, new = before.get(slot), after.get(slot)
            had, has = side.applying(old), side.applying(new)
            is_blamed = denial.blames in ("", side.kind_of(slot))
            # Saving a policy again makes it name a recreated role's new id.
            is_saved = side.admitting and new is not None and new.row.time == time
            is_hidden = _is_hidden_edit(side, old, new, time)
            is_swap = is_hidden and slot[0] is not GrantKind.MEMBERSHIP
            gives = is_swap or _unseen(new) - _unseen(old) or any(s.allows for s in has - had)
            lifts = is_hidden or _unseen(old) - _unseen(new) or any(not s.allows for s in had - has)
            if slot == BOUNDARY:
                helps = is_blamed and old is not None and bool(new is None or gives or lifts)
            else:
                helps = bool(denial.may_lack_allow and (gives or (is_saved and has))) or bool(
                    denial.may_be_explicit and is_blamed and lifts
                )
            if helps:
                return True
        return False

    def _still_lacks(self, side: Side, time: int) -> bool:
        return not self._denial.is_explicit and side.denies(time)

    def _is_undone(self, suspects: list[Suspect], time: int) -> bool:
        if not suspects:
            return False
        first = suspects[0].event
        standing = [suspect.event for suspect in self.suspects(first.time, time)]
        return len(standing) < MOST_SUSPECTS and first not in standing

    def _allows_again(self, suspects: list[Suspect], time: int) -> bool:
        """Whether the denied side now has the Allow that it lacked, and no other is suspected."""
        side, denial = self.sides[0], self._denial
        kinds = ("", "identity", "resource" if side.admitting else "boundary")
        lies_elsewhere = suspects and suspects[0].holder not in (None, side.key)
        if denial.is_explicit or denial.blames not in kinds or lies_elsewhere:
            return False
        return side.allows(time) and not side.allows(side.denied.event.time)

    def _weigh(self, change: _Change, time: int) -> bool | None:
        """Whether the change is proven to deny the call at `time`. None if it cannot deny it."""
        (side, slot, _, old, *_), denial = change, self._denial
        now = side.grants(time).get(slot)
        had, has = side.applying(old), side.applying(now)
        is_blamed = denial.blames == side.kind_of(slot)
        may_be_blamed = is_blamed or not denial.blames
        # One version that was never seen has taken the place of another.
        is_swap = change.hides_old and old and now and slot[0] is not GrantKind.MEMBERSHIP
        if slot == BOUNDARY:
            is_new = now is not None and (old is None or old.policies != now.policies or is_swap)
            may_deny = is_new and may_be_blamed and not side.allows(time)
            return (is_blamed or side.denies(time)) if may_deny else None
        denies = [statement for statement in has - had if not statement.allows]
        unseen = () if slot[0] is GrantKind.PROVIDER else _unseen(now) - _unseen(old)
        may_hide_deny = is_swap or any(is_blamed or _may_have_deny(name) for name in unseen)
        if (denies or may_hide_deny) and may_be_blamed and denial.may_be_explicit:
            return is_blamed or any(applies(deny, side.denied.denial.request) for deny in denies)
        took_allow = any(statement.allows for statement in had - has)
        is_back = old is None and now is not None and slot[0] in _LINKS
        took_unseen = _unseen(old) - _unseen(now) or (change.hides_old and not is_back)
        if not (denial.may_lack_allow and (took_allow or took_unseen)) or side.allows(time):
            return None
        return is_blamed or (took_allow and side.denies(time))

    def _recreations(self, start: int, time: int) -> Iterator[Suspect]:
        """The caller's creation, if a role of its name was there before."""
        ledger = self._ledger
        key = next((side.key for side in self.sides if not side.admitting), None)
        if key is None or not self._denial.may_lack_allow:
            return
        created = ledger.slots(key, time).get(EXISTENCE)
        if not (created and created.is_creation and created.time >= start):
            return
        earlier = ledger.slots(key, created.time - 1).get(EXISTENCE)
        deleted = (row.is_deletion for row in ledger.rows(key, created.time, created.time))
        if (earlier and earlier.is_deletion) or any(deleted):
            resources = (side.key for side in self.sides if side.admitting)
            is_named = any(names_old_role(ledger, r, key, created.time, time) for r in resources)
            yield Suspect(
                event=created.event,
                subject=created.subject,
                account=key.account,
                what=f"created {created.subject} again, as a new principal",
                proven=is_named or self._denial.blames == "resource",
            )


def _changes_in(side: Side, second: int, rows: list[LedgerRow]) -> Iterator[_Change]:
    """The changes that one second's rows made to the side's grants."""
    before, after = side.holdings(second - 1), side.holdings(second)
    own = [row for row in rows if subject_key(row.subject) == side.key.subject]
    written = {row.grant.slot for row in own if row.grant.kind not in BOOKKEEPING}
    if side.key.subject.startswith("role/") and any(row.is_deletion for row in own):
        written.add(slot_of(GrantKind.TRUST, ""))  # Every role has one, seen or not.
    is_known = before.is_complete or any(row.event.action in CREATING for row in own)
    for slot in filter(side.has_say, sorted({*before.grants, *after.grants, *written})):
        old, new = before.grants.get(slot), after.grants.get(slot)
        is_hidden = _is_hidden_edit(side, old, new, second)
        if old and new and old.policies == new.policies and not is_hidden:
            continue
        cause = cause_of(side.ledger, side.key, slot, own, old or new, second)
        # An IAM snapshot that only fills in what was unknown changed nothing.
        if cause and (cause.event.action != SNAPSHOT_ACTION or (old and not old.is_opaque)):
            may_take = slot != BOUNDARY and (new is None or slot[0] not in _LINKS)
            hides_old = is_hidden or (may_take and not (old or is_known))
            yield _Change(side, slot, cause, old, new, hides_old)


def _is_hidden_edit(side: Side, old: Grant | None, new: Grant | None, second: int) -> bool:
    """Whether a linked policy or group lost an unseen document, and is as unknown as it was.

    For example, `SetDefaultPolicyVersion` swaps two versions that are older than the trail.
    """
    link = old and old.is_opaque and link_of(side.key, old.row.grant)
    if not link or new is None or _unseen(old) != _unseen(new):
        return False
    for row in rows_at(side.ledger, link, second):
        is_edit = row.grant.kind in (GrantKind.INLINE, GrantKind.POLICY)
        if is_edit and row.event.action != SNAPSHOT_ACTION:
            before = holdings_at(side.ledger, SubjectKey.of(link.account, row.subject), second - 1)
            had = before.grants.get(row.grant.slot)
            if had.is_opaque if had else not before.is_complete:
                return True
    return False


def _may_have_deny(policy: str) -> bool:
    """Whether an unseen policy is worth suspecting of a Deny. AWS's own rarely have one."""
    return "::aws:policy/" not in policy or _CONTAINING.match(short_name(policy)) is not None


def _described(change: _Change, *, proven: bool) -> Suspect:
    side, slot, cause, old, new, _ = change
    known, key = new or old, side.key
    grant = known.row.grant if known else cause.grant
    is_own = subject_key(cause.subject) == key.subject
    link = None if is_own else link_of(key, grant)
    holders = side.ledger.holders(link, cause.time, cause.time) if link else []
    others = {row.subject for row in holders if subject_key(row.subject) != key.subject}
    added = set(new.statements if new else ()) - set(old.statements if old else ())
    is_containing = new is not None and _CONTAINING.match(short_name(grant.name)) is not None
    return Suspect(
        event=cause.event,
        subject=cause.subject,
        account=key.account,
        what=_words(change, grant) if is_own else f"changed {cause.subject}",
        proven=proven,
        is_containment=is_containing or any(map(denies_everything, added)),
        before=old.document if old else None,
        after=new.document if new else None,
        others=tuple(sorted(others)[:MOST_HOLDERS]),
        holder=key,
        slot=slot,
    )


def _words(change: _Change, grant: GrantChange) -> str:
    """What a change to the side's own grant did, such as `removed app from role/api`."""
    subject, is_removal = change.cause.subject, change.new is None
    name = short_name(grant_name(subject, grant))
    verb = "removed" if is_removal else "changed" if change.old else "put"
    if change.cause.grant.kind in (GrantKind.EXISTENCE, GrantKind.PROVIDER):
        return f"deleted {subject}"
    if grant.kind is GrantKind.MEMBERSHIP:
        return f"removed {subject} from {name}" if is_removal else f"added {subject} to {name}"
    if grant.kind is GrantKind.BOUNDARY:
        return f"set the permissions boundary of {subject} to {short_name(grant.name)}"
    if change.side.admitting:
        return f"{verb} the {grant.kind.value.removesuffix('-policy')} policy of {subject}"
    return f"{verb} {name} {'from' if is_removal else 'on'} {subject}"


def _unseen(grant: Grant | None) -> set[str]:
    """The names of the grant's policies whose documents were never seen."""
    policies = grant.policies if grant else ()
    return {policy.name for policy in policies if statements_of(policy.document or "") is None}
