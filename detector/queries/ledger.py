"""What people ask the ledger: who changed a holder, and whether it may do something."""

from typing import NamedTuple

from detector.access.grants import ADMITTING, BOOKKEEPING, GrantKind
from detector.access.holdings import BOUNDARY, Holdings, grant_name, holdings_at
from detector.access.ledger import EXISTENCE, Ledger, LedgerRow
from detector.access.losses import cause_of, change_times, losses_at
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.event import Event
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_key, subject_of_arn
from detector.policy.evaluation import Request, applies
from detector.policy.permissions import Permissions, action_names, lacking, lost_between
from detector.util.errors import NotFoundError, UserError
from detector.util.text import listed


class UnknownHolderError(NotFoundError):
    """The ledger has no change and no snapshot of this holder."""


class AccessChange(NamedTuple):
    """One call, with what the second in which it came gained and lost through its grants."""

    event: Event
    subject: str
    """What the call was made on: the holder, or one of its policies or groups."""
    names: list[str]
    gained: list[str]
    lost: list[str]
    unknown: list[str]
    """The grants that came or went, and whose documents were never seen."""


def find_holder(ledger: Ledger, text: str, account: str | None, region: str | None) -> SubjectKey:
    """The holder that a subject, an ARN or a bare name means."""
    text = text.strip()
    kind, _, name = text.partition("/")
    subjects = [f"{type_name}/{text}" for type_name in RESOURCE_TYPES]
    if arn := Arn.parse(text):
        account = arn.account if arn.account.isdigit() else account
        region, subjects = arn.region or region, [subject_of_arn(text) or text]
    elif name and (resource := RESOURCE_TYPES.get(kind.lower())):
        subjects = [resource.subject(name)]
    found = [
        key
        for subject in subjects
        for key in ledger.subjects(subject_key(subject))
        if account in (None, key.account) and (region is None or key.region in (None, region))
    ]
    if len(found) == 1:
        return found[0]
    if not found:
        where = f" in account {account}" if account else ""
        raise UnknownHolderError(
            f"the ledger knows nothing of {text}{where}; expected role/NAME or an ARN"
        )
    choices = listed(sorted(str(key).strip() for key in found))
    raise UserError(f"{text} could be {choices}; give its type, --account or --region")


def held_at(ledger: Ledger, key: SubjectKey, time: int) -> Holdings:
    """What the holder has. Of one that was deleted, that is known to be nothing."""
    holdings, latest = holdings_at(ledger, key, time), ledger.slots(key, time).get(EXISTENCE)
    return Holdings({}, True) if latest and latest.is_deletion and not holdings.grants else holdings


def changes_of(ledger: Ledger, key: SubjectKey, start: int, end: int) -> list[AccessChange]:
    """Oldest first."""
    seconds = change_times(ledger, key, start, end).items()
    return [change for time, rows in seconds for change in _changes_at(ledger, key, time, rows)]


def change_that_took(
    ledger: Ledger, key: SubjectKey, request: Request, has: Permissions, time: int, admitting: bool
) -> AccessChange | None:
    """The last change that took away something that the request needs, and that is not back."""
    for at, rows in reversed(change_times(ledger, key, 0, time).items()):
        for loss in losses_at(ledger, key, at):
            gone = lacking(has, loss.statements) if loss.admitting == admitting else ()
            if any(applies(each, request) is not False for each in gone):
                return next(e for e in _changes_at(ledger, key, at, rows) if e.event == loss.event)
    return None


def _changes_at(
    ledger: Ledger, key: SubjectKey, time: int, rows: list[LedgerRow]
) -> list[AccessChange]:
    before, after = (holdings_at(ledger, key, each) for each in (time - 1, time))
    own = [row for row in rows if subject_key(row.subject) == key.subject]
    changes: dict[str, AccessChange] = {}

    def change_by(event: Event, subject: str) -> AccessChange:
        return changes.setdefault(event.id, AccessChange(event, subject, [], [], [], []))

    for row in own:
        change = change_by(row.event, row.subject)
        if row.grant.kind not in BOOKKEEPING:
            change.names.append(grant_name(row.subject, row.grant))
    for loss in losses_at(ledger, key, time):
        if loss.kind is GrantKind.NAMED_BY:  # That is about another holder's policy.
            continue
        change = change_by(loss.event, loss.via or loss.holder)
        change.lost.extend(action_names(loss.statements))
        change.unknown.extend([loss.name] * (loss.unknown and not loss.narrowed))
    for slot in sorted({*before.grants, *after.grants}):
        old, new = before.grants.get(slot), after.grants.get(slot)
        is_same = old and new and old.policies == new.policies
        if not is_same and (cause := cause_of(ledger, key, slot, own, new or old, time)):
            had, has = (
                each.permissions(admitting=slot[0] in ADMITTING) for each in (before, after)
            )
            lifts = slot == BOUNDARY or (old and not all(each.allows for each in old.statements))
            among = has.statements if lifts else new.statements if new else ()
            change = change_by(cause.event, cause.subject)
            change.gained.extend(action_names(lost_between(has, had, among)))
            change.unknown.extend(
                [grant_name(new.row.subject, new.row.grant)] if new and new.is_opaque else []
            )
    return [
        each._replace(gained=sorted({*each.gained}), lost=sorted({*each.lost}))
        for each in changes.values()
    ]
