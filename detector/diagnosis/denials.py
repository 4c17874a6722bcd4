"""Denials: which policy is to blame, and what to change without widening the wrong one."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from detector.cloudtrail.arn import Arn
from detector.diagnosis.denied_request import DeniedRequest, denied_request
from detector.diagnosis.partitions import partition_fix
from detector.diagnosis.refusal import Captured, Refusal
from detector.policy.documents import as_list
from detector.policy.finding import Cause, Diagnosis
from detector.policy.syntax import statements
from detector.policy.types import PolicyType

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
_OWN_POLICIES = "its own policies"
_GUARDRAILS = ("a permissions boundary", "a service control policy")
_RECREATED = (
    "a caller that was deleted and created again, which what was saved before does not admit"
)
_BLOCK_PUBLIC_ACCESS = "Block Public Access, on the bucket or the account, if the {} is public"
_PUBLIC_FIX = (
    "Name its principals or add a condition. Only if it must be public, lift BlockPublicPolicy "
    "first, on the bucket and on the account."
)

_INSTANCE_SESSION = re.compile(r"assumed-role/(?P<role>[^/]+)/i-[0-9a-f]{8,17}")
_NODE_ROLE = re.compile(r"node|karpenter", re.IGNORECASE)
_POD_ON_NODE_ROLE = (
    "a pod that fell back to its node's role, for want of a Pod Identity association, an IRSA "
    "annotation on its service account, or an SDK that supports them"
)
_UNSET = ("", "None", "null", "undefined")


@dataclass(frozen=True, slots=True)
class DenialDiagnosis(Diagnosis):
    """A diagnosis with the call that was denied, which a store can be asked about."""

    request: DeniedRequest = field(default=DeniedRequest(), compare=False)


def access_denied(refusal: Refusal, captured: Captured) -> DenialDiagnosis:
    if refusal.kind is PolicyType.BUCKET and not refusal.action:
        refusal = replace(refusal, action="s3:PutBucketPolicy")
    request = denied_request(refusal, captured)
    found = _public_access(refusal, request) or _wrong_target(request)
    found = found or _with_identity(request, _by_policy(refusal, request))
    return DenialDiagnosis(
        found.cause, found.detail, found.fix, found.path, found.suspects, request=request
    )


def key_denied(_: Refusal, __: Captured) -> Diagnosis:
    """Diagnoses a call that failed because KMS denied the service the use of its key."""
    detail = "KMS denied the use of the key that encrypts the data, or the key does not exist."
    fix = (
        "Allow the caller kms:Decrypt, and kms:GenerateDataKey to write, in the key policy or a "
        "grant. Another account cannot use a key that AWS manages."
    )
    request = DeniedRequest(prefix="kms")
    suspects = ("the caller's own policies", *request.suspects())
    return DenialDiagnosis(Cause.ACCESS_DENIED, detail, fix, suspects=suspects, request=request)


def who_is(caller: str) -> str:
    """The caller in words, as `role ci of account 111122223333` for a session of that role."""
    if role := Arn.parse(caller).assumed_role:
        return f"{role.resource.replace('/', ' ')} of account {role.account}"
    return caller or "the caller"


def _was_denied(request: DeniedRequest) -> str:
    call = request.action or (f"A call to {request.prefix}" if request.prefix else "The call")
    return (
        f"{call} was denied to {who_is(request.caller)}" if request.caller else f"{call} was denied"
    )


def _public_access(refusal: Refusal, request: DeniedRequest) -> Diagnosis | None:
    if "BlockPublicPolicy" in refusal.message:
        detail = "The bucket policy is public, and the BlockPublicPolicy setting refuses that."
        return Diagnosis(Cause.PUBLIC_POLICY, detail, _PUBLIC_FIX)
    if "BlockPublicAcls" in refusal.message:
        detail = "The ACL is public, and the BlockPublicAcls setting refuses that."
        fix = "Drop the ACL, and grant through the bucket policy."
        return Diagnosis(Cause.PUBLIC_POLICY, detail, fix)
    is_bare_put = request.action == "s3:PutBucketPolicy" and not request.reason
    if is_bare_put and (path := _public_statement(refusal.policy)):
        detail = (
            "The bucket policy is public. Block Public Access, which is on for new buckets, "
            "refuses that with a bare Access Denied, even to an administrator."
        )
        return Diagnosis(Cause.PUBLIC_POLICY, detail, _PUBLIC_FIX, path)
    return None


def _wrong_target(request: DeniedRequest) -> Diagnosis | None:
    """The diagnosis of an ARN that no policy could make the caller reach."""
    caller, target = Arn.parse(request.caller), Arn.parse(request.resource)
    denied = _was_denied(request)
    if caller and target and caller.partition != target.partition:
        detail = (
            f"{denied}, which is in the partition {caller.partition}. {target} is in another, and "
            "no policy can allow a call across partitions."
        )
        return Diagnosis(Cause.ACCESS_DENIED, detail, partition_fix(str(target), caller.partition))
    if target.service == "iam" and target.account in _UNSET:
        detail = f"{denied}: {target} has no account id, so it names nothing."
        right = target._replace(account="ACCOUNT_ID")
        fix = f"Write {right}. The variable that should hold the account id is probably not set."
        return Diagnosis(Cause.ACCESS_DENIED, detail, fix)
    return None


def _by_policy(refusal: Refusal, request: DeniedRequest) -> Diagnosis:
    action, who = request.action or "the call", who_is(request.caller)
    if not request.reason:
        return _unexplained(refusal, request, action, who)
    if lacking := request.blame["lacking"].lower():
        return _not_allowed(refusal, request, who, lacking)
    kind, arn = request.blame["denying"].lower(), request.blame["policy"]
    kind = request.service.policy if kind.startswith("resource-based") else kind
    where = f"the {kind} {arn}".strip() if kind else "a policy"
    detail = f"{_was_denied(request)} by an explicit deny in {where}."
    owned = where if kind else "that policy"
    fix = f"Ask the owner of {owned} for an exception, since an Allow cannot override a Deny."
    of_resource = (f"the {request.service.policy}",) if request.service.suspects else ()
    suspects = () if kind else (_OWN_POLICIES, *of_resource, *_GUARDRAILS)
    return Diagnosis(Cause.ACCESS_DENIED, detail, _boundary_first(action, fix), suspects=suspects)


def _with_identity(request: DeniedRequest, found: Diagnosis) -> Diagnosis:
    """The diagnosis, with the chance that the workload is not who it was meant to be."""
    if request.caller == "anonymous":
        detail = f"{found.detail} The request was not signed, so no policy of a role counts."
        fix = "Sign the request with the workload's credentials. Do not open the resource to all."
        return Diagnosis(found.cause, detail, fix)
    if not (request.caller or request.reason):
        other = f"other credentials than were meant, such as {_POD_ON_NODE_ROLE}"
        return replace(found, suspects=(*found.suspects, other))
    session = _INSTANCE_SESSION.fullmatch(Arn.parse(request.caller).resource)
    if not session or request.prefix == "ecr":  # Images are rightly pulled with the node's role.
        return found
    if not _NODE_ROLE.search(session["role"]):
        other = f"if the instance is a Kubernetes node, {_POD_ON_NODE_ROLE}"
        return replace(found, suspects=(*found.suspects, other))
    fix = (
        "If a pod made the call, give the pod its own role and restart it: every pod on the node "
        f"can use what the node's role is allowed. Otherwise, {found.fix[0].lower()}{found.fix[1:]}"
    )
    return replace(found, fix=fix, suspects=(_POD_ON_NODE_ROLE, *found.suspects))


def _not_allowed(refusal: Refusal, request: DeniedRequest, who: str, lacking: str) -> Diagnosis:
    action, policy = request.action or "the call", request.service.policy
    detail = f"{_was_denied(request)}: no {lacking} allows it."
    suspects: tuple[str, ...] = ()
    if lacking.startswith("identity"):
        fix = f"Allow {action} in a policy of {who}."
        caller, owner = Arn.parse(request.caller).account, Arn.parse(request.resource).account
        if caller.isdigit() and owner.isdigit() and caller != owner:
            fix += f" The {policy}, in account {owner}, must allow it too."
        if request.prefix == "kms":  # KMS says this too when the key has stopped naming the caller.
            suspects = (_OWN_POLICIES, *request.suspects())
        if action == "s3:ListBucket" and (refusal.action or "").endswith("GetObject"):
            detail += " S3 asks for that when the object does not exist, so check its key first."
    elif lacking.startswith("resource-based"):
        fix = f"Allow {action} to {who} in the {policy}."
        suspects = (f"a {policy} that does not name the caller or its account", _RECREATED)
    elif "boundary" in lacking:
        fix = _boundary_first(
            action, f"Ask the owner of the permissions boundary to allow {action}."
        )
    else:
        fix = f"Allow {action} in the {lacking}."
    return Diagnosis(Cause.ACCESS_DENIED, detail, fix, suspects=suspects)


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


def _unexplained(refusal: Refusal, request: DeniedRequest, action: str, who: str) -> Diagnosis:
    detail = f"{_was_denied(request)}. AWS does not say by which policy."
    suspects = (_OWN_POLICIES, *request.suspects(), *_GUARDRAILS)
    fix = f"Allow {action} to {who}, and check that nothing denies it."
    if request.caller.endswith(".amazonaws.com"):  # A service has no policies of its own.
        suspects = tuple(request.suspects())
        fix = f"Allow {action} to {who} in the {request.service.policy}, for this aws:SourceArn."
    elif action == "s3:PutBucketPolicy" and not refusal.document:
        suspects = (_BLOCK_PUBLIC_ACCESS.format("policy"), *suspects)
        fix = f"Look at Block Public Access first. If the policy is not public, allow {action}."
    elif re.fullmatch(r"s3:Put(Bucket|Object)Acl", action):
        suspects = (_BLOCK_PUBLIC_ACCESS.format("ACL"), *suspects)
    elif action.startswith("sts:AssumeRoleWith"):
        return _federation_denied(action)
    elif action in ("sts:AssumeRole", "sts:TagSession", "sts:SetSourceIdentity"):
        suspects = (*request.suspects(), _OWN_POLICIES, *_GUARDRAILS)
        fix = f"Allow {action} to {who} both in the role's trust policy and in the caller's own."
    elif "Encoded authorization failure" in refusal.message:
        fix = "Learn which policy it was with `aws sts decode-authorization-message`."
    elif not request.caller:
        fix = (
            "Run `aws sts get-caller-identity` where it failed, and check the suspects for that "
            "identity. CloudTrail's record of the call, if there is one, may name the policy."
        )
    return Diagnosis(Cause.ACCESS_DENIED, detail, fix, suspects=suspects)


def _federation_denied(action: str) -> Diagnosis:
    detail = f"{action} was denied. No role of that ARN has a trust policy that admits this token."
    suspects = (
        "a condition on sub or aud that the token's claims do not meet: a pod's sub is "
        "system:serviceaccount:NAMESPACE:NAME",
        "a Federated principal that is another provider's ARN, as after a cluster is rebuilt",
        "a role that was deleted, or whose ARN is misspelt or lacks its path",
    )
    fix = "Compare the trust policy with the token's claims. Keep the condition on sub narrow."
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
