"""Carries the edits that followed a loss into the document that would undo it."""

from collections.abc import Collection

from msgspec.structs import replace

from detector.access.edits import edited, has_label
from detector.access.ledger import FOREVER, Ledger
from detector.access.losses import AccessLoss
from detector.cloudtrail.subjects import SubjectKey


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
