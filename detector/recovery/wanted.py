"""Whether a call is still wanted, going by what is in its item's place, and in what form."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from detector.access.grants import GrantKind
from detector.cloudtrail.subjects import short_name
from detector.policy.documents import same_document
from detector.policy.statements import statements_of
from detector.recovery.calls import iam_call
from detector.recovery.documents import is_equivalent, with_lost_statements
from detector.recovery.plan import RestoreCall
from detector.recovery.state import Grant, State, version_in


class Skip(NamedTuple):
    """Why a call is not made."""

    reason: str
    is_unrestored: bool = True
    """Lost access stays lost."""


IN_PLACE = Skip("It is already in place.", is_unrestored=False)
NEWER = Skip("Something newer is in its place, and is left alone.", is_unrestored=False)
_GONE = Skip("It is gone already.", is_unrestored=False)
_REWRITTEN = Skip("It has been rewritten since, and is left alone.")


def as_wanted(call: RestoreCall, state: State) -> RestoreCall | Skip:
    """The call as it fits the state, or why it is not made."""
    if call.call is None:
        return Skip(call.note)
    if call.creates and state.lacks(call.subject):
        return call
    if call.kind is GrantKind.EXISTENCE:
        return Skip("It exists again.", is_unrestored=False)
    link = call.grant.link if not call.removes else None
    if missing := next((name for name in (call.subject, link) if name and state.lacks(name)), None):
        return Skip(f"{missing} does not exist.")
    current = state.grants(call.subject).get(call.slot)
    if call.kind is GrantKind.BOUNDARY:
        arn = current.name if current else None
        return IN_PLACE if arn == call.boundary else call if arn == call.left else NEWER
    if call.lifts_deny:
        is_same = current and is_equivalent(current.document, call.document)
        return call if is_same else _REWRITTEN if current else _GONE
    if current is None:
        was_there = call.is_edit and statements_of(call.left or "") != ()
        return Skip("A later change has removed it, and is left alone.") if was_there else call
    if link or call.document is None:
        return IN_PLACE if current.name.lower() == call.item.lower() else NEWER
    if is_equivalent(current.document, call.document):
        return IN_PLACE
    call = replace(call, left=version_in(state.grants(call.subject), call.left) or call.left)
    if call.left and (call.left == current.name or is_equivalent(current.document, call.left)):
        return _with_its_version(call, state)
    return _over_later_change(call, current) or NEWER


def _with_its_version(call: RestoreCall, state: State) -> RestoreCall:
    """The call, or one that writes a new version if the one that it names is not as it was."""
    if call.call != "iam:SetDefaultPolicyVersion":
        return call
    version = version_in(state.grants(call.subject), call.parameters.get("VersionId"))
    if version and same_document(version, call.document):
        return call
    note = f"Put back the earlier document of {short_name(call.item)} as a new version."
    return iam_call(replace(call, note=note), "iam:CreatePolicyVersion")


def _over_later_change(call: RestoreCall, current: Grant) -> RestoreCall | None:
    """A call that adds only what an edit took, so that what was changed later stays."""
    if not (call.is_edit and call.document and call.left and current.document):
        return None
    if (merged := with_lost_statements(call.document, call.left, current.document)) is None:
        return None
    note = f"Add the lost statements to {short_name(call.item)}, and keep what was changed since."
    edited = replace(call, document=merged, left=current.document, note=note)
    if call.kind is GrantKind.POLICY:
        return iam_call(edited, "iam:CreatePolicyVersion")
    return replace(edited, parameters=_swapped(call.parameters, call.document, merged))


def _swapped(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(member, old, new) for key, member in value.items()}
    return new if value == old else value
