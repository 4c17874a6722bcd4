"""The writes by which a caller's intent is judged: those refused, and creations of roles."""

import re

from msgspec import Struct
from msgspec.structs import replace

from detector.access.drill import drill_run
from detector.access.grants import (
    GRANTING_CALLS,
    GrantCall,
    GrantKind,
    document_of,
    holder_of,
    name_of,
)
from detector.cloudtrail.call import Call
from detector.cloudtrail.subjects import subject_name, target_in_message

_ALREADY_THERE = re.compile(r"AlreadyExist|AlreadyOwned|Duplicate|QueueNameExists|already exists?")
_NOT_THERE = re.compile(r"NoSuch|NotFound|NonExistent|DoesNotExist")
_HOLDER_MISSING = re.compile(r"The user with name|Instance Profile")
_REMOVAL = re.compile(r"[\w-]+:(Delete|Detach|Remove|Revoke|Deregister|Disassociate|Untag)")


class Attempt(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The grant that a call tried to put. Stored by position."""

    kind: GrantKind | None = None
    """EXISTENCE for a new role or policy, and None for a write that would grant nothing."""
    holder: str | None = None
    name: str | None = None
    document: str | None = None
    ignored_by: tuple[str, ...] = ()
    """The ids of the rules whose `ignore` selects this failure."""
    is_drill: bool = False


def may_be_attempt(call: Call) -> bool:
    """Whether calls of this signature can be attempts."""
    if not call.failed:
        return call.action == "iam:CreateRole"
    is_grant = any(row.puts for row in GRANTING_CALLS.get(call.action, ()))
    return call.write and call.service != "signin" and (is_grant or not call.throttled)


def attempt_of(call: Call) -> Attempt | None:
    """The attempt of a call that `may_be_attempt`, or None if its failure was no refusal."""
    if call.failed and not _is_refusal(call):
        return None
    for row in GRANTING_CALLS.get(call.action, ()):
        applies = row.when is None or not call.parameters or row.when(call)
        applies = applies and not _lacks_holder(call, row)
        if row.puts and applies and row.kind not in (GrantKind.BOUNDARY, GrantKind.VERSION):
            return replace(_grant_attempt(call, row), is_drill=_is_drill(call))
    return None if call.throttled else Attempt()


def _is_refusal(call: Call) -> bool:
    """Whether a failed write was meant to change something, unlike a dry run or a repeat."""
    code, message = call.error_code or "", call.error_message or ""
    return call.management and not (
        code == "DryRunOperation"
        or code.endswith("NotEmpty")  # A teardown stops at data that must be kept.
        or call.parameters.get("dryRun") is True
        or _ALREADY_THERE.search(f"{code} {message}")
        or (_REMOVAL.match(call.action) and _NOT_THERE.search(code))
        or (message.startswith("Rate exceeded") and call.action not in GRANTING_CALLS)
    )


def _is_drill(call: Call) -> bool:
    return bool(drill_run(call.parameters.get("policyName"), call.document, malformed=True))


def _lacks_holder(call: Call, row: GrantCall) -> bool:
    """Whether the grant failed because its holder is not there, and so replaced nothing."""
    if row.kind in (GrantKind.MEMBERSHIP, GrantKind.INSTANCE_ROLE):
        return call.target_missing and bool(_HOLDER_MISSING.search(call.error_message or ""))
    return call.target_missing


def _grant_attempt(call: Call, row: GrantCall) -> Attempt:
    holder, name = holder_of(call, row.holder), name_of(call, row)
    if holder is None and (named := target_in_message(call.service, call.error_message or "")):
        # A denied AddUserToGroup names the group, and a denied PassRole the role.
        if named.startswith(f"{row.holder}/"):
            holder = named
        else:
            name = subject_name(named)
    if row.kind is GrantKind.EXISTENCE:
        is_policy = row.holder == "policy"
        name = holder and subject_name(holder)
        return Attempt(row.kind, holder, name, call.document if is_policy else None)
    return Attempt(
        row.kind, holder, name if row.kind is not GrantKind.POLICY else None, document_of(call, row)
    )
