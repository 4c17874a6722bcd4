"""The removals that make room for a lost policy, when a half-applied change has taken the quota."""

from collections.abc import Mapping

from msgspec.structs import replace

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import short_name
from detector.policy.documents import document_size, same_document
from detector.policy.size import INLINE_LIMITS
from detector.recovery.calls import grant_call, iam_call
from detector.recovery.plan import RestoreCall
from detector.recovery.state import DEFAULT_VERSION, Grant, State
from detector.util.text import counted, listed

_MOST_VERSIONS = 5

AttachmentQuotas = Mapping[str, int]
"""How many policies a `role`, `user` or `group` may have attached, where that is known."""


class NoRoomError(Exception):
    """A quota is full. The message says what a person must choose."""


def removals_for(call: RestoreCall, state: State, quotas: AttachmentQuotas) -> list[RestoreCall]:
    """What must go before the call fits: only what its run added, or a policy's oldest version."""
    if call.call == "iam:CreatePolicyVersion":
        return _oldest_version(call, state)
    if call.removes or call.kind not in (GrantKind.INLINE, GrantKind.ATTACHMENT):
        return []
    holder_type = call.subject.partition("/")[0]
    limit = (INLINE_LIMITS if call.kind is GrantKind.INLINE else quotas).get(holder_type)
    others = [held for held in state.of_kind(call.subject, call.kind) if held.slot != call.slot]
    needed = sum(map(_quota_taken, (*others, Grant(call.kind, call.item, call.document))))
    over = excess = 0 if limit is None or not others else needed - limit
    removals = []
    for name, document in call.added.items():
        grant = state.grants(call.subject).get(Grant(call.kind, name).slot)
        # One that has been rewritten since is somebody's repair.
        if over > 0 and grant and same_document(grant.document, document):
            note = f"Remove {short_name(name)}, which the same change added, to make room."
            removals.append(
                replace(grant_call(call, call.subject, grant, note, puts=False), removes=True)
            )
            over -= _quota_taken(grant)
    if over > 0:
        amount = counted(excess, "character" if call.kind is GrantKind.INLINE else "attachment")
        held = listed([short_name(held.name) for held in others])
        raise NoRoomError(
            f"It would exceed the quota by {amount}, and this change is not known to have taken "
            f"that room. Choose what to remove among {held}."
        )
    return removals


def reversal_of(removal: RestoreCall) -> RestoreCall | None:
    """The call that undoes a removal for room. A deleted version cannot be brought back."""
    is_for_room = removal.removes and not removal.lifts_deny
    if not is_for_room or removal.kind not in (GrantKind.INLINE, GrantKind.ATTACHMENT):
        return None
    note = f"Put back {short_name(removal.item)}, since its room was not used."
    grant = Grant(removal.kind, removal.item, removal.document)
    return grant_call(removal, removal.subject, grant, note, puts=True)


def _quota_taken(grant: Grant) -> int:
    """The grant's share of its quota: an inline policy's characters, or one attachment."""
    return document_size(grant.document or "") if grant.kind is GrantKind.INLINE else 1


def _oldest_version(call: RestoreCall, state: State) -> list[RestoreCall]:
    versions = state.of_kind(call.subject, GrantKind.VERSION)
    default = state.grants(call.subject).get(DEFAULT_VERSION, Grant(None))
    spare = [version.name for version in versions if version.document != default.document]
    if len(versions) < _MOST_VERSIONS or not spare:
        return []
    oldest = min(spare, key=lambda name: (len(name), name))
    target = RestoreCall(
        subject=call.subject,
        item=oldest,
        note=f"Delete its oldest version, {oldest}, since a policy can have only five.",
        kind=GrantKind.VERSION,
        removes=True,
    )
    return [iam_call(target, "iam:DeletePolicyVersion", call.item)]
