"""What else must be undone with a loss, given what has happened since.

A policy cannot be attached again once it is deleted, nor put on a role that is gone. What those
took with them is described as further losses, so that the rules' `restore` says how to undo each.
"""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from detector.access.edits import edited, has_label
from detector.access.grants import GrantChange, GrantKind, reset_slot
from detector.access.holder import Holder
from detector.access.holdings import BOUNDARY, SNAPSHOT, grant_name
from detector.access.ledger import EXISTENCE, FOREVER, Ledger, LedgerRow
from detector.access.losses import AccessLoss, losses_at
from detector.access.named import roles_named
from detector.access.successors import deletion_since
from detector.cloudtrail.event import Event
from detector.cloudtrail.subjects import SubjectKey, subject_key, subject_name
from detector.recovery.baseline import why_no_successor
from detector.recovery.run import ONE_RUN, Run, Taken, state_at
from detector.recovery.state import DEFAULT_VERSION, POLICIES, TRUST, Grant


def to_undo(ledger: Ledger, key: SubjectKey, loss: AccessLoss, run: Run) -> Iterator[AccessLoss]:
    """The loss, after what it needs and before what went with it. A deleted role is apart."""
    if loss.narrowed and loss.via and loss.via.startswith("group/"):
        for of_group in losses_at(ledger, run.key_of(loss.via), loss.time):
            yield from () if of_group.is_harmless else to_undo(ledger, key, of_group, run)
    elif loss.narrowed and loss.via:
        arn = loss.previous or loss.name
        event = replace(loss.event, policy_arn=loss.event.policy_arn or arn)
        edit = replace(loss, holder=loss.via, event=event, via=None, previous=None)
        yield replace(edit, kind=GrantKind.POLICY, name=subject_name(loss.via))
    elif loss.kind is GrantKind.POLICY and not loss.narrowed:
        yield loss
        yield from _attachments(ledger, loss, run)
    elif loss.kind is GrantKind.ACCESS_ENTRY and not loss.narrowed:
        yield loss
        yield from _access_policies(ledger, loss, run)
    elif not loss.with_holder:
        yield from _deleted_link(ledger, loss, run)
        yield loss


def role_deletion(ledger: Ledger, key: SubjectKey, loss: AccessLoss) -> AccessLoss | None:
    """The deletion of the role, if it came with the loss or after it."""
    if not key.subject.startswith("role/"):
        return None
    if (row := deletion_since(Holder(ledger, key), loss.time, FOREVER)) is None:
        return None
    slots = ledger.slots(key, row.time - 1)
    trust, boundary = slots.get(TRUST), slots.get(BOUNDARY)
    return AccessLoss(
        holder=slots.get(EXISTENCE, row).subject,  # Its ARN has the case of its creation.
        event=row.event,
        kind=GrantKind.TRUST,
        name="trust policy",
        with_holder=True,
        document=trust.grant.document if trust else None,
        previous=boundary.grant.name if boundary else None,
        path=_path(ledger, key, row),
    )


def deleted_role(ledger: Ledger, deletion: AccessLoss, run: Run) -> Iterator[AccessLoss]:
    """The role itself, after its boundary's policy, unless it exists again."""
    if ledger.slots(run.key_of(deletion.holder), FOREVER)[EXISTENCE].is_deletion:
        boundary = run.held(deletion.holder).get(BOUNDARY)
        if boundary:
            limit = as_loss(run, deletion.holder, boundary, deletion.event)
            yield from _deleted_link(ledger, limit, run)
        yield replace(deletion, previous=boundary.name if boundary else None)


def went_with_role(ledger: Ledger, deletion: AccessLoss, run: Run) -> Iterator[AccessLoss]:
    """A deleted role's policies, and its place in an instance profile."""
    yield from _former_grants(ledger, deletion.holder, deletion.event, run)
    yield from _instance_profile(ledger, deletion, run)


def guard_losses(ledger: Ledger, run: Run, guard: Taken) -> Iterator[AccessLoss]:
    """A Deny or boundary that the run took, after the policy or group that it needs."""
    (subject, event, _), had = guard
    loss = as_loss(run, subject, had, event)
    left = run.state_at(event.time, subject).grants(subject).get(had.slot)
    if had.slot == BOUNDARY:
        loss = replace(loss, narrowed=True, left=left and left.name)
    elif left:
        loss = replace(loss, narrowed=True, left=left.document)
    yield from _deleted_link(ledger, loss, run)
    yield loss


def with_later_edits(
    ledger: Ledger, key: SubjectKey, loss: AccessLoss, lost_at: Collection[int]
) -> AccessLoss:
    """The loss, with a document that keeps whom AddPermission and RemovePermission admit since.

    `lost_at` are the seconds of the changes that are to be undone: this loss, and any further one.
    """
    if (document := loss.document) is None:
        return loss
    rows = [row for row in ledger.rows(key, loss.time, FOREVER) if row.grant.slot == loss.slot]
    rewritten_at = {row.time for row in rows if row.grant.edit is None}
    for row in rows:
        if edit := row.grant.edit:
            is_the_loss = row.time in lost_at and row.time not in rewritten_at
            # A label that is added again must not displace the lost statement of that name.
            if not (has_label(document, edit.label) if edit.adds else is_the_loss):
                document = edited(document, [edit]) or document
    is_only_edited = bool(rows) and rewritten_at <= set(lost_at)
    return replace(
        loss,
        document=document,
        as_of=loss.as_of if document == loss.document else None,
        left=rows[-1].grant.document if is_only_edited else loss.left,
    )


def why_admits_another_role(ledger: Ledger, key: SubjectKey, loss: AccessLoss) -> str | None:
    """A sentence on a role that the lost document names, if that is no longer the same role.

    AWS binds a role's name to its id when a document is saved. So putting the document back admits
    whichever role has the name now.
    """
    saved = ledger.slots(key, loss.time - 1).get(reset_slot(loss.slot) or loss.slot)
    since = saved.time if saved else loss.as_of or loss.time
    roles = roles_named(GrantChange(loss.kind, True, loss.name, loss.document))
    ledger.prefetch(roles, since)
    for role in roles:
        deletion = next((row for row in ledger.rows(role, since, FOREVER) if row.is_deletion), None)
        if deletion is None:
            continue
        then, now = (
            state_at(ledger, role, at, [role.subject]) for at in (deletion.time - 1, FOREVER)
        )
        old = then.grants(role.subject)
        if not now.lacks(role.subject) and (why := why_no_successor(deletion.subject, old, now)):
            return why
    return None


def as_loss(run: Run, holder: str, grant: Grant, event: Event) -> AccessLoss:
    """A grant that the holder had before the run, as a loss by this event."""
    assert grant.kind is not None
    policy = run.held(grant.link).get(DEFAULT_VERSION) if grant.link else grant
    return AccessLoss(
        holder=holder,
        event=event,
        kind=grant.kind,
        name=grant_name(holder, GrantChange(grant.kind, True, grant.name)),
        document=policy.document if policy else None,
        previous=grant.name if grant.slot == BOUNDARY else None,
    )


def _attachments(ledger: Ledger, policy: AccessLoss, run: Run) -> Iterator[AccessLoss]:
    """A deleted policy's attachments, each as a loss by the call that detached it."""
    attachment = Grant(GrantKind.ATTACHMENT, policy.event.policy_arn or "")
    for holder in policy.holders if attachment.name else ():
        rows = ledger.rows(run.key_of(holder), policy.time - ONE_RUN, policy.time)
        events = [policy.event, *(row.event for row in rows if row.grant.slot == attachment.slot)]
        yield as_loss(run, holder, attachment, events[-1])


def _deleted_link(ledger: Ledger, loss: AccessLoss, run: Run) -> Iterator[AccessLoss]:
    """The policy or group to which the grant leads, if that has been deleted."""
    latest = ledger.slots(run.key_of(loss.link), FOREVER).get(EXISTENCE) if loss.link else None
    if not (loss.link and latest and latest.is_deletion):
        return
    gone = AccessLoss(
        holder=loss.link, event=latest.event, kind=GrantKind.EXISTENCE, name=subject_name(loss.link)
    )
    if loss.kind is GrantKind.MEMBERSHIP:
        yield replace(gone, path=_path(ledger, run.key_of(loss.link), latest))
        yield from _former_grants(ledger, loss.link, latest.event, run)
    else:
        event = replace(latest.event, policy_arn=loss.previous or loss.name)
        yield replace(gone, event=event, kind=GrantKind.POLICY, document=loss.document)


def _access_policies(ledger: Ledger, entry: AccessLoss, run: Run) -> Iterator[AccessLoss]:
    """The access policies that went with a deleted entry."""
    for loss in _former_grants(ledger, entry.holder, entry.event, run, [GrantKind.ACCESS_POLICY]):
        if reset_slot(loss.slot) == reset_slot(entry.slot):
            yield loss


def _former_grants(
    ledger: Ledger, holder: str, deletion: Event, run: Run, kinds: Collection[GrantKind] = POLICIES
) -> Iterator[AccessLoss]:
    """The policies that a holder lost with a deletion, less those that another run took."""
    key = run.key_of(holder)
    removals = {
        taken.grant.slot: taken.row.event
        for taken in run.taken
        if subject_key(taken.row.subject) == key.subject
    }
    to_the_end, in_place = ledger.slots(key, deletion.time - 1), ledger.slots(key, FOREVER)
    for grant in sorted(run.held(holder).values(), key=lambda grant: str(grant.slot)):
        went_with_it = grant.slot in removals or grant.slot in to_the_end
        if grant.kind in kinds and grant.name and went_with_it and grant.slot not in in_place:
            loss = as_loss(run, holder, grant, removals.get(grant.slot, deletion))
            yield from _deleted_link(ledger, loss, run)
            yield loss


def _instance_profile(ledger: Ledger, deletion: AccessLoss, run: Run) -> Iterator[AccessLoss]:
    """The role's place in the instance profile of its name. The ledger cannot find others."""
    name = subject_name(deletion.holder)
    profile = run.key_of(f"instance-profile/{name}")
    if ledger.slots(profile, FOREVER):
        return
    for row in ledger.rows(profile, deletion.time - ONE_RUN, deletion.time):
        if not row.grant.puts and row.grant.name.lower() == name.lower():
            yield as_loss(run, row.subject, Grant(row.grant.kind, row.grant.name), row.event)


def _path(ledger: Ledger, key: SubjectKey, deletion: LedgerRow) -> str | None:
    slots = ledger.slots(key, deletion.time - 1)
    paths = (slots[slot].grant.name for slot in (SNAPSHOT, EXISTENCE) if slot in slots)
    return next((path for path in paths if path not in ("", "/")), None)
