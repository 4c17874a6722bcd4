"""Which refused writes were meant to replace a loss.

Links are by structure or by name, never by overlapping actions: many roles share a document.
Content only vetoes.
"""

from detector.access.attempts import Attempt
from detector.access.grants import (
    ADMITTING,
    ALWAYS_IN_PLACE,
    GrantChange,
    GrantKind,
    action_for,
    slot_of,
)
from detector.access.holdings import holdings_at
from detector.access.ledger import AttemptedCall, Ledger, LedgerRow
from detector.access.losses import AccessLoss
from detector.access.names import are_similar
from detector.access.successors import fate_of, likely_successors
from detector.cloudtrail.error_codes import DENIAL_CODES
from detector.cloudtrail.subjects import SubjectKey, short_name, subject_key
from detector.policy.permissions import Statements, overlap
from detector.policy.statements import intended_statements, statements_of
from detector.util.durations import DAY

# A write that was refused in this time before the window is no part of the change.
_FAILING_BEFORE = DAY


def linked_refusals(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, start: int, end: int, within: int
) -> list[AttemptedCall]:
    """The refusals, in time order, by which the caller of a loss tried to make up for it."""

    def is_linked(call: AttemptedCall) -> bool:
        if not call.attempt.target:
            return _is_linked_by_name(ledger, key, loss, call, within)
        if key.region not in (None, call.event.service_region):
            return False
        # Only what had happened by then may count, or a later event would change the past.
        return call.attempt.target in _targets(ledger, key, loss, call.event.time, within)

    if loss.event.caller is None:
        return []
    targets = _targets(ledger, key, loss, min(end, loss.time + 2 * within), within)
    found = [
        call
        for target in (*targets, "")
        for call in ledger.attempts(key.account, loss.event.caller, start, end, target)
        if call.event.error_code and is_linked(call)
    ]
    return sorted(found, key=lambda call: (call.event.time, call.event.id))


def may_have_linked_refusal(
    ledger: Ledger, key: SubjectKey, caller: str | None, start: int, end: int
) -> bool:
    """False if `linked_refusals` has none in a period in which the holder exists. Far cheaper."""
    if caller is None:
        return False
    if key.subject.startswith(("user/", "group/")):
        return any(ledger.refusals(key.account, caller, start, end))
    return any(
        call.event.error_code
        for target in (key.subject, "")
        for call in ledger.attempts(key.account, caller, start, end, target)
    )


def was_failing_before(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, call: AttemptedCall, within: int
) -> bool:
    """Whether the write was being refused well before the loss, and is not of the lost name."""
    if names_the_loss(call.attempt.name, loss):
        return False
    end = loss.time - within - 1
    caller, target = call.event.caller or "", call.attempt.target
    earlier = ledger.attempts(key.account, caller, end - _FAILING_BEFORE, end, target)
    same = [e for e in earlier if e.event.error_code and _identity(e) == _identity(call)]
    return bool(same) and not got_through(ledger, key.account, same[-1], end)


def is_vetoed(ledger: Ledger, key: SubjectKey, loss: AccessLoss, call: AttemptedCall) -> bool:
    """Whether the content of the refused write shows that it was no replacement."""
    attempt = call.attempt
    if (attempt.holder or "").startswith("role/") and attempt.kind is GrantKind.EXISTENCE:
        return False
    if loss.with_holder:
        return True
    if not loss.narrowed and _is_same_slot(key, loss, attempt):
        return False
    gives_back = _gives_back(loss, attempt.kind, offered_by(ledger, key, attempt, call.event.time))
    return gives_back is False or (gives_back is None and _overwrites(ledger, key, call))


def gives_none_back(ledger: Ledger, key: SubjectKey, loss: AccessLoss, row: LedgerRow) -> bool:
    """Whether a grant that went through is known to give back none of the loss."""
    attempt = Attempt(row.grant.kind, row.subject, row.grant.name, row.grant.document)
    return _gives_back(loss, attempt.kind, offered_by(ledger, key, attempt, row.time)) is False


def got_through(ledger: Ledger, account: str | None, call: AttemptedCall, until: int) -> bool:
    """Whether a refused grant was made after all, by the same call, target and name."""
    event, attempt = call
    if attempt.holder is None:
        return False
    key = SubjectKey.of(account, attempt.holder, event.service_region)
    name = attempt.name if attempt.kind is not GrantKind.EXISTENCE else None
    return any(
        row.event.action == event.action and (not name or row.grant.name.lower() == name.lower())
        for row in ledger.rows(key, event.time, until)
    )


def names_the_loss(name: str | None, loss: AccessLoss) -> bool:
    return name is not None and short_name(name).lower() == short_name(loss.name).lower()


def _is_same_slot(key: SubjectKey, loss: AccessLoss, attempt: Attempt) -> bool:
    if attempt.kind is loss.kind and attempt.target == key.subject and not loss.slot[1]:
        return True
    return names_the_loss(attempt.name, loss)


def _identity(call: AttemptedCall) -> tuple[str, str, str]:
    return call.event.action, (call.attempt.holder or "").lower(), (call.attempt.name or "").lower()


def _targets(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, until: int, within: int
) -> list[str]:
    """The holder, its successors, its groups, and a group's members."""
    targets, until = [key.subject], max(until, loss.time)
    for time in (loss.time - 1, until):
        rows = ledger.slots(key, time).values()
        targets += [row.grant.link or "" for row in rows if row.grant.kind is GrantKind.MEMBERSHIP]
    if key.subject.startswith("group/"):
        targets += [row.subject for row in ledger.holders(key, loss.time, loss.time)]
    if deletion := fate_of(ledger, key, loss.time, until, within).deletion:
        targets += [each.subject for each in likely_successors(ledger, key, deletion, until)]
    return list(dict.fromkeys(map(subject_key, targets)))


def _is_linked_by_name(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, call: AttemptedCall, within: int
) -> bool:
    event, attempt = call
    if attempt.kind is not GrantKind.EXISTENCE:
        is_counterpart = event.action == action_for(key.subject, loss.kind, puts=True)
        return is_counterpart and event.error_code in DENIAL_CODES
    created = attempt.holder or ""
    if created.startswith("role/"):
        deletion = fate_of(ledger, key, loss.time, max(loss.time, event.time), within).deletion
        return deletion is not None and are_similar(created, key.subject)
    names = [key.subject, *loss.holders]
    if loss.kind in (GrantKind.INLINE, GrantKind.ATTACHMENT):
        names.append(loss.name)
    return created.startswith("policy/") and any(are_similar(created, name) for name in names)


def _overwrites(ledger: Ledger, key: SubjectKey, call: AttemptedCall) -> bool:
    event, attempt = call
    if attempt.kind is None or attempt.kind is GrantKind.EXISTENCE or attempt.holder is None:
        return False
    slots = ledger.slots(SubjectKey.of(key.account, attempt.holder, key.region), event.time)
    return attempt.kind in ALWAYS_IN_PLACE or slot_of(attempt.kind, attempt.name or "") in slots


def offered_by(ledger: Ledger, key: SubjectKey, attempt: Attempt, time: int) -> Statements | None:
    """What the write would grant, or None if that is unknown."""
    link = attempt.kind and attempt.name and GrantChange(attempt.kind, True, attempt.name).link
    if not link:
        return intended_statements(attempt.document) if attempt.document else None
    linked = holdings_at(ledger, SubjectKey.of(key.account, link), time)
    is_known = linked.is_complete and not any(each.is_opaque for each in linked.grants.values())
    return linked.permissions().statements if is_known else None


def _gives_back(
    loss: AccessLoss, kind: GrantKind | None, offered: Statements | None
) -> bool | None:
    if (kind in ADMITTING) != loss.admitting:
        return False
    if offered is None:
        return None
    # Where other grants cover all of it, the grant's own document says what it was for.
    lost = loss.statements or (() if loss.unknown else statements_of(loss.document or "") or ())
    if overlap(lost, offered) or (loss.denies and not all(each.allows for each in offered)):
        return True
    return None if loss.unknown or not (lost or loss.denies) else False
