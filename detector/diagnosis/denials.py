"""Denials: which policy is to blame, and what to change without widening the wrong one."""

import re
from typing import Any

from detector.cloudtrail.arn import Arn
from detector.diagnosis.refusal import Captured, Refusal
from detector.policy.documents import as_list
from detector.policy.finding import Cause, Diagnosis
from detector.policy.syntax import statements
from detector.policy.types import PolicyType

_LACKING = re.compile(r"because ?no ?([a-z -]{1,40}?) ?allows", re.IGNORECASE)
_DENYING = re.compile(
    r"explicit ?deny(?: ?in ?(?:an|a|the) ?([a-z -]{1,30}?(?:policy|boundary)))?", re.IGNORECASE
)
# The calls that take the condition key iam:PermissionsBoundary.
_NEEDS_BOUNDARY = re.compile(
    r"iam:(?:(?P<creates>Create)|Put|Attach|Detach|Delete)(?P<holder>Role|User)(?(creates)|Policy)"
)
# The keys that S3 takes as limiting a statement to known callers.
_LIMITING_KEY = re.compile(
    r"aws:(Principal(OrgID|OrgPaths|Account|Arn)|Source(Ip|Arn|Vpce?|Owner|Account|OrgID)|userid)"
    r"|s3:DataAccessPoint(Arn|Account)",
    re.IGNORECASE,
)
_USUAL_POLICIES = ("its own policies", "a permissions boundary", "a service control policy")
_BLOCK_PUBLIC_ACCESS = "Block Public Access, on the bucket or the account, if the {} is public"
_PUBLIC_FIX = (
    "Name its principals or add a condition. Only if it must be public, lift BlockPublicPolicy "
    "first, on the bucket and on the account."
)


def access_denied(refusal: Refusal, captured: Captured) -> Diagnosis:
    if "BlockPublicPolicy" in refusal.message:
        detail = "The bucket policy is public, and the BlockPublicPolicy setting refuses that."
        return Diagnosis(Cause.PUBLIC_POLICY, detail, _PUBLIC_FIX)
    if "BlockPublicAcls" in refusal.message:
        detail = "The ACL is public, and the BlockPublicAcls setting refuses that."
        fix = "Drop the ACL, and grant through the bucket policy."
        return Diagnosis(Cause.PUBLIC_POLICY, detail, fix)
    implied = "s3:PutBucketPolicy" if refusal.kind is PolicyType.BUCKET else "the call"
    action = captured.get("action") or refusal.action or implied
    who = captured.get("caller") or refusal.caller or "the caller"
    if role := Arn.parse(who).assumed_role:
        who = f"{role.resource.replace('/', ' ')} of account {role.account}"
    if denying := _DENYING.search(refusal.message):
        where = f"the {denying[1].lower()}" if denying[1] else "a policy"
        owned = where if denying[1] else "that policy"
        detail = f"{action} was denied to {who} by an explicit deny in {where}."
        fix = f"Ask the owner of {owned} for an exception, since an Allow cannot override a Deny."
        return Diagnosis(Cause.ACCESS_DENIED, detail, _boundary_first(action, fix))
    if lacking := _LACKING.search(refusal.message):
        return _not_allowed(action, who, lacking[1].lower())
    return _unexplained(refusal, action, who)


def _not_allowed(action: str, who: str, lacking: str) -> Diagnosis:
    if lacking.startswith("identity"):
        fix = f"Allow {action} in a policy of {who}."
    elif "boundary" in lacking:
        fix = _boundary_first(
            action, f"Ask the owner of the permissions boundary to allow {action}."
        )
    else:
        fix = f"Allow {action} in the {lacking}."
    return Diagnosis(
        Cause.ACCESS_DENIED, f"{action} was denied to {who}: no {lacking} allows it.", fix
    )


def _boundary_first(action: str, otherwise: str) -> str:
    """The fix for a guardrail, which for these calls usually asks only for a boundary."""
    call = _NEEDS_BOUNDARY.fullmatch(action)
    if not call:
        return otherwise
    holder = f"{'new ' if call['creates'] else ''}{call['holder'].lower()}"
    return (
        f"Accounts often allow this only if the {holder} has a required permissions boundary, name "
        f"or path. Set that on the {holder}, and leave the caller's own limits as they are. If it "
        f"has them already, {otherwise[0].lower()}{otherwise[1:]}"
    )


def _unexplained(refusal: Refusal, action: str, who: str) -> Diagnosis:
    detail = f"{action} was denied to {who}. AWS does not say by which policy."
    fix = f"Allow {action} to {who}, and check that nothing denies it."
    suspects: tuple[str, ...] = _USUAL_POLICIES
    if action == "s3:PutBucketPolicy":
        if path := _public_statement(refusal.policy):
            detail = (
                "The bucket policy is public. Block Public Access, which is on for new buckets, "
                "refuses that with a bare Access Denied, even to an administrator."
            )
            return Diagnosis(Cause.PUBLIC_POLICY, detail, _PUBLIC_FIX, path)
        suspects = (*suspects, "a Deny in the bucket's current policy")
        if not refusal.document:
            suspects = (_BLOCK_PUBLIC_ACCESS.format("policy"), *suspects)
            fix = f"Look at Block Public Access first. If the policy is not public, allow {action}."
    elif re.fullmatch(r"(s3:)?Put(Bucket|Object)Acl", action):
        suspects = (_BLOCK_PUBLIC_ACCESS.format("ACL"), *suspects)
    elif action in ("sts:AssumeRole", "sts:TagSession", "sts:SetSourceIdentity"):
        suspects = ("the role's trust policy", "a role that does not exist, or not yet", *suspects)
        fix = f"Allow {action} to {who} both in the role's trust policy and in the caller's own."
    return Diagnosis(Cause.ACCESS_DENIED, detail, fix, suspects=suspects)


def _public_statement(policy: Any) -> str | None:
    """The path of the first principal that lets in everyone."""
    for path, statement in statements(policy):
        principal, condition = statement.get("Principal"), statement.get("Condition")
        named = as_list(principal.get("AWS") if isinstance(principal, dict) else principal)
        tests = condition.values() if isinstance(condition, dict) else ()
        keys = (key for test in tests if isinstance(test, dict) for key in test)
        is_limited = any(map(_LIMITING_KEY.fullmatch, keys))
        if statement.get("Effect") == "Allow" and "*" in named and not is_limited:
            return f"{path}.Principal"
    return None
