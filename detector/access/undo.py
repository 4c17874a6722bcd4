"""What else must be done to undo a loss, given what has happened since.

A policy cannot be attached again once it is deleted, nor put on a role that is gone. What those
took with them is described as further losses, so that the rules' `restore` says how to undo each.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from detector.access.grants import GrantKind, Slot
from detector.access.holdings import BOUNDARY, SNAPSHOT, Grant, grant_name, holdings_at
from detector.access.ledger import EXISTENCE, Ledger, LedgerRow
from detector.access.losses import AccessLoss, losses_at
from detector.access.quota import quota_taken
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_name
from detector.policy.documents import same_document
from detector.util.durations import MINUTE

# How far one run of a tool is taken to reach on either side of a removal.
_ONE_RUN = 15 * MINUTE
_TRUST: Slot = (GrantKind.TRUST, "")


class Undo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    before: tuple[AccessLoss, ...] = ()
    after: tuple[AccessLoss, ...] = ()
    """Further losses to undo, before and after the loss's own."""
    is_replaced: bool = False
    """The loss's own call is not needed, or has nowhere to go."""
    version: str | None = None
    """The version of a narrowed managed policy that has the earlier document."""
    added: dict[str, int] = {}
    """The grants of its kind that the same run made, newest first, with the quota each takes."""
    used: int | None = None
    """How much of that quota the holder has taken, if all its grants are known."""


def undo_of(ledger: Ledger, key: SubjectKey, loss: AccessLoss, now: int) -> Undo:
    if loss.narrowed and loss.via and loss.via.startswith("group/"):
        found = losses_at(ledger, SubjectKey.of(key.account, loss.via), loss.time)
        return Undo(after=tuple(e for e in found if not e.is_harmless), is_replaced=True)
    if loss.narrowed and (loss.via or loss.kind is GrantKind.POLICY):
        policy = SubjectKey.of(key.account, loss.via) if loss.via else key
        return Undo(version=_version_with(ledger, policy, loss.document, now))
    if loss.kind is GrantKind.POLICY:
        return Undo(is_replaced=_was_created_since(ledger, key, loss.time, now))

    before = list(_deleted_link(ledger, key.account, loss, now))
    after: list[AccessLoss] = []
    holder = SubjectKey.of(key.account, loss.holder, key.region)
    if key.subject.startswith("role/") and (deletion := _deletion(ledger, key, loss.time, now)):
        before += _creation(ledger, key, deletion, now)
        # A successor under another name gets the lost grant too: either may be the one in use.
        grants = _former_grants(ledger, key, deletion, now)
        after += (each for each in grants if holder != key or each.slot != loss.slot)
        after += _instance_profile(ledger, key, deletion, now)
    is_rolled_back = holder != key and _is_deleted(ledger, holder, now)
    used, added = _quota(ledger, holder, loss, now)
    return Undo(
        before=tuple(before),
        after=tuple(after),
        is_replaced=loss.with_holder or is_rolled_back,
        added=added,
        used=used,
    )


def _version_with(ledger: Ledger, key: SubjectKey, document: str | None, now: int) -> str | None:
    for (kind, _), row in sorted(ledger.slots(key, now).items()) if document else ():
        if kind is GrantKind.VERSION and same_document(row.grant.document, document):
            return row.grant.name
    return None


def _was_created_since(ledger: Ledger, key: SubjectKey, since: int, now: int) -> bool:
    row = ledger.slots(key, now).get(EXISTENCE)
    return row is not None and row.is_creation and row.time >= since


def _is_deleted(ledger: Ledger, key: SubjectKey, now: int) -> bool:
    row = ledger.slots(key, now).get(EXISTENCE)
    return row is not None and row.is_deletion


def _deletion(ledger: Ledger, key: SubjectKey, since: int, now: int) -> LedgerRow | None:
    """The first deletion of the subject since then."""
    latest = ledger.slots(key, now).get(EXISTENCE)
    if latest is None or latest.time < since:
        return None
    return next((row for row in ledger.rows(key, since, latest.time) if row.is_deletion), None)


def _deleted_link(
    ledger: Ledger, account: str | None, loss: AccessLoss, now: int
) -> Iterator[AccessLoss]:
    """The policy or group to which the grant leads, if that is deleted."""
    link = loss.link and SubjectKey.of(account, loss.link)
    if not (link and _is_deleted(ledger, link, now)):
        return
    deletion = ledger.slots(link, now)[EXISTENCE]
    gone = AccessLoss(
        holder=deletion.subject,
        event=deletion.event,
        kind=GrantKind.EXISTENCE,
        name=subject_name(deletion.subject),
    )
    if loss.kind is GrantKind.MEMBERSHIP:
        yield replace(gone, path=_path(ledger, link, deletion.time - 1))
        yield from _former_grants(ledger, link, deletion, now)
    else:
        yield replace(gone, kind=GrantKind.POLICY, document=loss.document)


def _creation(
    ledger: Ledger, key: SubjectKey, deletion: LedgerRow, now: int
) -> Iterator[AccessLoss]:
    """The role itself, with its trust policy and its boundary, unless it exists again."""
    if not _is_deleted(ledger, key, now):
        return
    had = _held_before(ledger, key, deletion)
    trust, boundary = had.get(_TRUST), had.get(BOUNDARY)
    if boundary:
        limit = replace(_as_loss(boundary, deletion.event), previous=boundary.row.grant.name)
        yield from _deleted_link(ledger, key.account, limit, now)
    yield AccessLoss(
        holder=deletion.subject,
        event=deletion.event,
        kind=GrantKind.TRUST,
        name="trust policy",
        with_holder=True,
        document=trust.document if trust else None,
        previous=boundary.row.grant.name if boundary else None,
        path=_path(ledger, key, deletion.time - 1),
    )


def _former_grants(
    ledger: Ledger, key: SubjectKey, deletion: LedgerRow, now: int
) -> Iterator[AccessLoss]:
    """The policies of a deleted holder that nothing of its name has now."""
    in_place = ledger.slots(key, now)
    for slot, grant in sorted(_held_before(ledger, key, deletion).items()):
        if slot not in (_TRUST, BOUNDARY) and slot not in in_place:
            loss = _as_loss(grant, deletion.event)
            yield from _deleted_link(ledger, key.account, loss, now)
            yield loss


def _held_before(ledger: Ledger, key: SubjectKey, deletion: LedgerRow) -> dict[Slot, Grant]:
    """What the holder had before its deleter began to empty it, as IAM requires."""
    held: dict[Slot, Grant] = {}
    for row in ledger.rows(key, deletion.time - _ONE_RUN, deletion.time):
        if not row.grant.puts and row.event.caller == deletion.event.caller:
            had = holdings_at(ledger, key, row.time - 1).grants
            if grant := had.get(row.grant.slot):
                held[row.grant.slot] = grant
            elif row.grant.kind in (GrantKind.INLINE, GrantKind.ATTACHMENT):
                held.setdefault(row.grant.slot, Grant.unseen(row, key.account))
    return held | holdings_at(ledger, key, deletion.time - 1).grants


def _instance_profile(
    ledger: Ledger, key: SubjectKey, deletion: LedgerRow, now: int
) -> Iterator[AccessLoss]:
    """The role's place in the instance profile of its name. The ledger cannot find others."""
    profile = SubjectKey.of(key.account, f"instance-profile/{subject_name(key.subject)}")
    if ledger.slots(profile, now):
        return
    for row in ledger.rows(profile, deletion.time - _ONE_RUN, deletion.time):
        if not row.grant.puts and f"role/{row.grant.name.lower()}" == key.subject:
            yield _as_loss(Grant.unseen(row, key.account), row.event)


def _as_loss(grant: Grant, event: Event) -> AccessLoss:
    row = grant.row
    return AccessLoss(
        holder=row.subject,
        event=event,
        kind=row.grant.kind,
        name=grant_name(row.subject, row.grant),
        document=grant.document,
    )


def _path(ledger: Ledger, key: SubjectKey, time: int) -> str | None:
    slots = ledger.slots(key, time)
    paths = (slots[each].grant.name for each in (SNAPSHOT, EXISTENCE) if each in slots)
    return next((each for each in paths if each not in ("", "/")), None)


def _quota(
    ledger: Ledger, holder: SubjectKey, loss: AccessLoss, now: int
) -> tuple[int | None, dict[str, int]]:
    """`Undo.used` and `Undo.added`."""
    if loss.kind not in (GrantKind.INLINE, GrantKind.ATTACHMENT):
        return None, {}
    slots = ledger.slots(holder, now)
    is_complete = SNAPSHOT in slots or EXISTENCE in slots
    rows = [row for slot, row in slots.items() if slot[0] is loss.kind and slot != loss.slot]
    used = sum(quota_taken(loss.kind, row.grant.document) for row in rows) if is_complete else None
    of_run = [
        row
        for row in sorted(rows, key=lambda row: (row.time, row.grant.name), reverse=True)
        if row.event.caller == loss.event.caller and abs(row.time - loss.time) <= _ONE_RUN
    ]
    # Only a complete ledger can tell a new inline policy from the edit of one that it never saw.
    if not of_run or (loss.kind is GrantKind.INLINE and not is_complete):
        return used, {}
    earlier = ledger.slots_once(holder, loss.time - _ONE_RUN - 1)
    new = (row.grant for row in of_run if row.grant.slot not in earlier)
    return used, {each.name: quota_taken(loss.kind, each.document) for each in new}
