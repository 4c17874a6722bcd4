"""Which refused writes were meant to replace a loss.

Links are by structure or by name, never by overlapping actions: many roles share a document.
Content only vetoes.
"""

from collections.abc import Iterator
from itertools import islice

from detector.access.attempt_log import AttemptedCall
from detector.access.attempts import Attempt
from detector.access.cluster_access import principal_of
from detector.access.grants import (
    ADMITTING,
    ALWAYS_IN_PLACE,
    CLUSTER_ACCESS,
    GrantChange,
    GrantKind,
    action_for,
    slot_of,
)
from detector.access.holder import Holder
from detector.access.holdings import holdings_at
from detector.access.ledger import Ledger, LedgerRow
from detector.access.losses import AccessLoss
from detector.access.names import are_similar
from detector.access.successors import created_like, deletion_since, fate_of, likely_successors
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, short_name, subject_name
from detector.policy.permissions import Statements, overlap
from detector.policy.statements import intended_statements, statements_of
from detector.util.durations import DAY, MINUTE

# A write that was refused in this time before the window is no part of the change.
_FAILING_BEFORE = DAY
# A refusal that names no holder fits every loss of a rollout, so each loss takes only a few.
_MOST_UNAIMED = 20
_MOST_HOLDERS_NAMED = 20
# A large apply has thousands of refused grants whose retries go through.
_MOST_GRANTS = 20
RETRIED_WITHIN = MINUTE
"""How long a tool takes to retry a write that was throttled, or came before IAM had caught up."""


def linked_refusals(holder: Holder, loss: AccessLoss, start: int, end: int) -> list[AttemptedCall]:
    """The refusals by which the caller of a loss tried to make up for it."""
    found = [
        *_aimed_at_relatives(holder, loss, start, end),
        *_refused_creations(holder, loss, start, end),
        *unaimed_counterparts(holder, loss, start, end),
    ]
    return [call for call in found if not call.attempt.is_drill]


def unaimed_counterparts(
    holder: Holder, loss: AccessLoss, start: int, end: int
) -> Iterator[AttemptedCall]:
    """The remover's denied calls that would undo the removal, but name no holder.

    For example, `RemoveUserFromGroup` succeeds, and then `AddUserToGroup` is denied.
    """
    action = action_for(holder.key.subject, loss.kind, puts=True) or ""
    calls = holder.ledger.unaimed(holder.key.account, loss.event.caller, action, start, end)
    return islice(calls, _MOST_UNAIMED)


def refusals_around(
    ledger: Ledger, account: str | None, removal: Event, start: int, end: int
) -> Iterator[AttemptedCall]:
    """The remover's refused writes in a period, linked or not: grants after the removal first."""
    for first, last in ((removal.time, end), (start, min(removal.time - 1, end))):
        yield from islice(ledger.refused_grants(account, removal.caller, first, last), _MOST_GRANTS)
    yield from ledger.other_refusals(account, removal.caller, start, end)


def is_counterpart(holder: Holder, loss: AccessLoss, call: AttemptedCall) -> bool:
    """Whether the call puts the removed kind of grant on the very holder that lost it."""
    kind = GrantKind.EXISTENCE if loss.deletes_policy else loss.kind
    is_removal = not (loss.narrowed or loss.with_holder or loss.via)
    is_aimed = call.attempt.kind is kind and call.holder_key(holder.key.account) == holder.key
    return is_removal and is_aimed


def is_same_slot(holder: Holder, loss: AccessLoss, call: AttemptedCall) -> bool:
    """Whether the call is under the lost name, or the holder has only one grant of the kind."""
    is_own = call.attempt.kind is loss.kind and call.holder_key(holder.key.account) == holder.key
    return (is_own and not loss.slot[1]) or names_the_loss(call.attempt.name, loss)


def names_the_loss(name: str | None, loss: AccessLoss) -> bool:
    return name is not None and short_name(name).lower() == short_name(loss.name).lower()


def was_failing_before(holder: Holder, loss: AccessLoss, call: AttemptedCall, end: int) -> bool:
    """Whether the write was being refused in the day before `end`, and is not of the lost name."""
    if names_the_loss(call.attempt.name, loss):
        return False
    ledger, account, start = holder.ledger, holder.key.account, end - _FAILING_BEFORE
    if key := call.holder_key(account):
        earlier = ledger.aimed_at(key, start, end)
    else:
        earlier = ledger.unaimed(account, call.event.caller, call.event.action, start, end)
    same = (other for other in reversed(list(earlier)) if _identity(other) == _identity(call))
    return (last := next(same, None)) is not None and not ledger.got_through(account, last, end)


def is_vetoed(holder: Holder, loss: AccessLoss, call: AttemptedCall) -> bool:
    """Whether the content of the refused write shows that it was no replacement."""
    attempt = call.attempt
    if call.creates and (attempt.holder or "").startswith("role/"):
        return False
    if loss.with_holder:
        return True
    if loss.kind in CLUSTER_ACCESS and attempt.name:  # Each entry is for a principal of its own.
        old, new = (short_name(principal_of(name)) for name in (loss.name, attempt.name))
        return not are_similar(old, new)
    if not loss.narrowed and is_same_slot(holder, loss, call):
        return False
    offered = offered_by(holder.ledger, holder.key, attempt, call.event.time)
    gives_back = _gives_back(loss, attempt.kind, offered)
    return gives_back is False or (gives_back is None and _overwrites(holder, call))


def gives_none_back(holder: Holder, loss: AccessLoss, row: LedgerRow) -> bool:
    """Whether a grant that went through is known to give back none of the loss."""
    attempt = Attempt(row.grant.kind, row.subject, row.grant.name, row.grant.document)
    offered = offered_by(holder.ledger, holder.key, attempt, row.time)
    return _gives_back(loss, attempt.kind, offered) is False


def offered_by(ledger: Ledger, key: SubjectKey, attempt: Attempt, time: int) -> Statements | None:
    """The statements that the write would grant, or None if they are unknown."""
    link = attempt.kind and attempt.name and GrantChange(attempt.kind, True, attempt.name).link
    if not link:
        return intended_statements(attempt.document) if attempt.document else None
    linked = holdings_at(ledger, SubjectKey.of(key.account, link), time)
    is_known = linked.is_complete and not any(grant.is_opaque for grant in linked.grants.values())
    return linked.permissions().statements if is_known else None


def _aimed_at_relatives(
    holder: Holder, loss: AccessLoss, start: int, end: int
) -> Iterator[AttemptedCall]:
    for relative in _relatives(holder, loss, end):
        for call in holder.ledger.aimed_at(relative.key, start, end):
            is_own = call.event.caller == loss.event.caller and not call.creates
            # Only what had happened by then may count, or a later event would change the past.
            if is_own and relative in _relatives(holder, loss, linked_at(holder, loss, call)):
                yield call


def linked_at(holder: Holder, loss: AccessLoss, call: AttemptedCall) -> int:
    """When a refusal is seen to be for the loss. On a new role, only once the old one has gone."""
    time, key = max(loss.time, call.event.time), call.holder_key(holder.key.account)
    if call.creates or key in (None, holder.key) or not holder.is_a("role"):
        return time
    deletion = deletion_since(holder, loss.time, loss.time + holder.successor_within)
    return max(time, deletion.time) if deletion else time


def _relatives(holder: Holder, loss: AccessLoss, until: int) -> list[Holder]:
    """The holder, its successors, its groups, and a group's members."""
    names, until = [], max(until, loss.time)
    for time in (loss.time - 1, until) if holder.is_a("user") else ():
        rows = holder.slots(time).values()
        names += [row.grant.link or "" for row in rows if row.grant.kind is GrantKind.MEMBERSHIP]
    if holder.is_a("group"):
        names += [row.subject for row in holder.holders(loss.time, loss.time)]
    deletion = fate_of(holder, loss.time, until).deletion
    successors = likely_successors(holder, deletion, until) if deletion else []
    return list(dict.fromkeys([holder, *map(holder.other, names), *successors]))


def _refused_creations(
    holder: Holder, loss: AccessLoss, start: int, end: int
) -> Iterator[AttemptedCall]:
    """The remover's refused creations of a successor, or of a policy named like the loss."""
    names = [holder.key.subject, *loss.holders[:_MOST_HOLDERS_NAMED]]
    if loss.kind in (GrantKind.INLINE, GrantKind.ATTACHMENT):
        names.append(loss.name)
    models = [holder.other(f"policy/{subject_name(name)}") for name in names]
    if holder.is_a("role") and fate_of(holder, loss.time, end).deletion:
        models.append(holder)
    created = (target for model in models for target in created_like(model, loss.event, start, end))
    for target in dict.fromkeys(created):
        for call in holder.ledger.aimed_at(target.key, start, end):
            time = max(loss.time, call.event.time)
            is_needed = target.is_a("policy") or fate_of(holder, loss.time, time).deletion
            if call.creates and call.event.caller == loss.event.caller and is_needed:
                yield call


def _identity(call: AttemptedCall) -> tuple[str | None, str, str]:
    return call.event.caller, call.event.action, (call.attempt.name or "").lower()


def _overwrites(holder: Holder, call: AttemptedCall) -> bool:
    event, attempt = call
    if attempt.kind is None or call.creates or attempt.holder is None:
        return False
    slots = holder.other(attempt.holder).slots(event.time)
    return attempt.kind in ALWAYS_IN_PLACE or slot_of(attempt.kind, attempt.name or "") in slots


def _gives_back(
    loss: AccessLoss, kind: GrantKind | None, offered: Statements | None
) -> bool | None:
    """Whether the offered statements give back any of the loss, or None if that is unknown."""
    if (kind in ADMITTING) != loss.admitting:
        return False
    if offered is None:
        return None
    # Where other grants cover all of it, the grant's own document says what it was for.
    lost = loss.statements or (() if loss.unknown else statements_of(loss.document or "") or ())
    if overlap(lost, offered) or (loss.denies and not all(offer.allows for offer in offered)):
        return True
    return None if loss.unknown or not (lost or loss.denies) else False
