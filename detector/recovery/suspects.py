"""The way back from denials for which the ledger shows no loss: undoing their suspects.

A change to a grant is described as a loss, so that it is planned and tested like any other. For
the rest, such as an SCP, there are only words.
"""

from detector.access.changes import Reach, change_call
from detector.access.grants import BOOKKEEPING, GrantKind
from detector.access.holdings import BOUNDARY, grant_name, holdings_at
from detector.access.ledger import Ledger
from detector.access.losses import AccessLoss, losses_at
from detector.access.suspects import Suspect
from detector.cloudtrail.subjects import SubjectKey
from detector.correlation.incident import Incident
from detector.policy.statements import statements_of
from detector.recovery.calls import WHERE_ELSE
from detector.recovery.plan import Change, RestoreCall
from detector.recovery.state import POLICIES

_IN_ORGANIZATIONS = "in AWS Organizations, from the management account or a delegated administrator"
_NEVER_THERE = "`detector restore` never writes there."
_BY_ACTION = {
    "organizations:AttachPolicy": "Detach that policy, or exempt this call from it,",
    "organizations:DetachPolicy": "Attach that policy again",
    "organizations:UpdatePolicy": "Put back that policy's earlier content",
    "organizations:MoveAccount": "Move the account back",
}
_BY_HAND = {
    "iam:CreateRole": (
        "Whatever named the old role does not admit the new one. If it should have the old one's "
        "access, save each such trust or resource policy again, and create each such KMS grant or "
        "access entry anew."
    ),
    "iam:DeleteOpenIDConnectProvider": (
        "Create it again by hand. The detector does not keep its audiences."
    ),
    "kms:DisableKey": "Enable the key again by hand, unless it was meant to be out of use.",
    "kms:RevokeGrant": (
        "Create the grant again by hand. The detector keeps no copy, but the `CreateGrant` event "
        "that answered with its id has its grantee, operations and constraints."
    ),
}
_BY_REACH = {
    Reach.PERMISSION_SET: (
        "Undo that in IAM Identity Center, and provision the permission set to this account "
        f"again. {_NEVER_THERE}"
    ),
    Reach.ENDPOINT: "Put back the endpoint's earlier policy by hand. The detector keeps no copy.",
    Reach.NAMED: "Undo that by hand. The detector does not keep what was there before.",
}


def to_be_undone(incident: Incident) -> list[Suspect]:
    """The proven suspects, or with none, all. An incident with a loss has that to undo instead."""
    if incident.losses or incident.resolution not in (None, "quiet"):
        return []
    return [suspect for suspect in incident.suspects if suspect.proven] or incident.suspects


def may_have_call(incident: Incident, suspect: Suspect) -> bool:
    """Whether the suspect changed a grant in the incident's account, and one that is known."""
    if suspect.slot is None or suspect.account != incident.account:
        return False
    if suspect.slot[0] is GrantKind.INLINE and not suspect.before:
        return not all(statement.allows for statement in statements_of(suspect.after or "") or ())
    return bool(suspect.before) or suspect.slot[0] in (*POLICIES, GrantKind.BOUNDARY)


def loss_by(ledger: Ledger, suspect: Suspect) -> AccessLoss | None:
    """The suspect as a loss of the holder that it changed, which may be a policy or a group."""
    region, time = suspect.holder and suspect.holder.region, suspect.event.time
    key = SubjectKey.of(suspect.account, suspect.subject, region)
    rows = (row for row in ledger.rows(key, time, time) if row.event.id == suspect.event.id)
    if (row := next((row for row in rows if row.grant.kind not in BOOKKEEPING), None)) is None:
        return None
    slot = row.grant.slot
    if measured := next((loss for loss in losses_at(ledger, key, time) if loss.slot == slot), None):
        return measured
    old, new = (holdings_at(ledger, key, at).grants.get(slot) for at in (time - 1, time))
    only_allows = new and not new.is_opaque and all(added.allows for added in new.statements)
    if old is None and only_allows and slot != BOUNDARY:
        return None  # Taking it off could give nothing back.
    return AccessLoss(
        holder=row.subject,
        event=row.event,
        kind=row.grant.kind,
        name=grant_name(row.subject, row.grant),
        narrowed=new is not None,
        added=old is None and new is not None,
        document=old.document if old else None,
        as_of=old.row.time if old else None,
        previous=old.row.grant.name if old and slot == BOUNDARY else None,
    )


def what_happened(incident: Incident, suspect: Suspect) -> str:
    """A sentence such as `A call by ci at 2026-03-03T09:00:00Z attached SCP region-lock.`"""
    by_whom = Change.of(suspect.event, suspect.subject, "").by_whom
    where = f" in account {suspect.account}" * (suspect.account not in (None, incident.account))
    return f"A call{where} {by_whom} {suspect.what}."


def in_words(incident: Incident, suspect: Suspect) -> RestoreCall:
    """A step without a call, which says what a person must undo, and where."""
    doubt = "" if suspect.proven else " That is not proven to be the cause."
    if suspect.is_containment:
        doubt += " It looks like containment, so ask before you lift it."
    note = f"{what_happened(incident, suspect)}{doubt} {_by_hand(suspect)}"
    return RestoreCall(subject=incident.subject, item=suspect.what, note=note)


def _by_hand(suspect: Suspect) -> str:
    action = suspect.event.action
    if action in _BY_HAND:
        return _BY_HAND[action]
    if row := change_call(action):
        if row.reach is Reach.ORGANIZATION:
            return f"{_BY_ACTION.get(action, 'Undo that')} {_IN_ORGANIZATIONS}. {_NEVER_THERE}"
        return _BY_REACH[row.reach]
    history = f"`detector history {suspect.subject}`"
    if action == "iam:DeleteRole":
        return f"Give the role that should do its work what it had, which {history} shows."
    if suspect.before:
        return f"Put back the earlier document there by hand. {history} shows it."
    return f"Its earlier document was never seen. {WHERE_ELSE}"
