"""Failures that are not about a policy's content: denials, throttling, names and references."""

import re

from detector.diagnosis.refusal import Message, Refusal, message
from detector.policy.arns import not_an_arn
from detector.policy.finding import Cause, Diagnosis, quoted
from detector.policy.principals import create_linked_role

_SESSION = re.compile(r"arn:([^:]+):sts::(\d+):assumed-role/([^/]+)/.*")
_BLAMED = re.compile(
    r"(?P<explicit>explicit ?deny)|because ?no ?(?P<lacking>[a-z -]{1,40}?) ?allows", re.IGNORECASE
)
_DENYING = re.compile(
    r"explicit ?deny ?in ?(?:an|a|the) ?([a-z -]{1,30}?(?:policy|boundary))", re.IGNORECASE
)


def access_denied(refusal: Refusal, match: re.Match[str] | None = None) -> Diagnosis:
    if "BlockPublicPolicy" in refusal.message:
        detail = "The bucket policy is public, and the BlockPublicPolicy setting refuses that."
        fix = "Name its principals or add a condition. Lift the setting only if it must be public."
        return Diagnosis(Cause.PUBLIC_POLICY, detail, fix)
    named = match.groupdict() if match else {}
    action = named.get("action") or refusal.action or "the call"
    caller = _SESSION.sub(r"role \3 of account \2", named.get("caller") or refusal.caller or "")
    who = caller or "the caller"
    denied = f"{action} was denied to {who}"
    blamed = _BLAMED.search(refusal.message)
    if blamed is None:
        suspects = ("its own policies", "a permissions boundary", "a service control policy")
        fix = f"Allow {action} to {who}, and check that nothing denies it."
        detail = f"{denied}. AWS does not say by which policy."
        return Diagnosis(Cause.ACCESS_DENIED, detail, fix, suspects=suspects)
    if blamed["explicit"]:
        denying = _DENYING.search(refusal.message)
        where = f"the {denying[1].lower()}" if denying else "a policy"
        fix = f"An Allow cannot override it: ask the owner of {where} for an exception."
        return Diagnosis(Cause.ACCESS_DENIED, f"{denied} by an explicit deny in {where}.", fix)
    lacking = blamed["lacking"].lower()
    where = f"a policy of {who}" if lacking.startswith("identity") else f"the {lacking}"
    detail = f"{denied}: no {lacking} allows it."
    return Diagnosis(Cause.ACCESS_DENIED, detail, f"Allow {action} in {where}.")


def throttled(refusal: Refusal) -> Diagnosis:
    detail = f"AWS throttled {refusal.action or 'the call'}. Nothing is wrong with the request."
    fix = (
        "Let it retry with backoff, reads included: raise the attempts (AWS_MAX_ATTEMPTS), or "
        "lower the tool's parallelism."
    )
    return Diagnosis(Cause.THROTTLED, detail, fix)


def not_found(refusal: Refusal, match: re.Match[str] | None = None) -> Diagnosis:
    what = " ".join(filter(None, match.groups())) if match else "Something that the call names"
    fix = "Check its name, path and account, and that it is created before it is used."
    return Diagnosis(Cause.NOT_FOUND, f"{what[:1].upper()}{what[1:]} does not exist.", fix)


def already_exists(refusal: Refusal) -> Diagnosis:
    named = re.search(rf"(?:with name|called) {_NAME} already", refusal.message)
    detail = (
        f"The name{f' {named[1]}' if named else ''} is taken, in any case and for every region."
    )
    return Diagnosis(Cause.ALREADY_EXISTS, detail, "Import the existing one, or use another name.")


def _linked_role(refusal: Refusal, _: object) -> Diagnosis:
    service = re.match(r"[a-z0-9-]+(?=:)", refusal.action or "")
    how = create_linked_role(f"{service[0] if service else 'SERVICE'}.amazonaws.com")
    detail = "The service could not assume its service-linked role."
    return Diagnosis(Cause.MISSING_LINKED_ROLE, detail, f"If it is missing, create it with {how}.")


def _linked_role_exists(_refusal: Refusal, _match: object) -> Diagnosis:
    detail = "The account already has this service-linked role."
    return Diagnosis(Cause.ALREADY_EXISTS, detail, "Import it, or stop creating it.")


def _invalid_name(_: Refusal, match: re.Match[str]) -> Diagnosis:
    detail = f"AWS refused the value of {quoted(match[1] or match[2])}."
    fix = "Use letters, digits and _+=,.@- only: at most 64 for a role or user, 128 for a policy."
    return Diagnosis(Cause.INVALID_NAME, detail, fix)


def _says(pattern: str, cause: Cause, detail: str, fix: str) -> Message:
    return message(pattern, lambda _, match: Diagnosis(cause, detail.format(*match.groups()), fix))


_ENTITY = "(role policy|user policy|group policy|role|user|group|policy|instance profile)"
_NAME = r"([\w+=,.@-]{1,128}?)"
_NAME_FIELD = "((?:role|user|group|policy)Name)"

MESSAGES = (
    message(
        r"(?:User: (?P<caller>\S{1,300}?) )?is not authorized to perform:? "
        r"(?P<action>[\w-]+:\w+?)(?=\W|$|onresource|on resource:)",
        access_denied,
    ),
    message(r"API: (?P<action>[\w-]+:\w+?) Access Denied", access_denied),
    message(r"Service role name \S{1,100} has been taken", _linked_role_exists),
    message(rf"The {_ENTITY} with name {_NAME} cannot be found", not_found),
    message(r"(Policy) (arn:\S{1,300}?) (?:does not exist|was not found)", not_found),
    message(r"Unable to assume the service[\s-]?linked role", _linked_role),
    message(
        rf"at '{_NAME_FIELD}' failed to satisfy|specified value for {_NAME_FIELD} is invalid",
        _invalid_name,
    ),
    message(
        r'"([\w.\[\]-]{1,100})" \(([^()]{0,300})\) is an invalid ARN',
        lambda _, match: not_an_arn(match[1], match[2].replace(" ", "")),
    ),
    message(
        r"\bARN (\S{1,300}?) is not valid",
        lambda _, match: not_an_arn("The request", match[1]),
    ),
    _says(
        r'"for_each" (?:value depends on resource attributes|(?:map|set) includes'
        r" (?:keys|values) derived from resource attributes)",
        Cause.FOR_EACH_UNKNOWN,
        "The keys of for_each are not known until apply, as with the ARN of a policy in the same "
        "plan. The plan fails, so nothing was changed and CloudTrail sees nothing.",
        "Use a map with fixed keys, and keep the computed ARNs in its values. Or create the policy "
        "first with -target.",
    ),
    _says(
        r'"count" value depends on resource attributes',
        Cause.FOR_EACH_UNKNOWN,
        "The count is not known until apply. The plan fails, so nothing was changed.",
        "Decide it by a plain variable, or create what it depends on first with -target.",
    ),
    _says(
        r"security token included in the request is (invalid|expired)",
        Cause.CREDENTIALS,
        "AWS says that the credentials are {}. It did not look at the request.",
        "Sign in again, and check with `aws sts get-caller-identity`. IAM also refuses a session "
        "from GetSessionToken without MFA.",
    ),
    _says(
        r"Cannot delete entity, must (\w[\w\s]{1,50}?) first",
        Cause.IN_USE,
        "It cannot be deleted yet: IAM says you must {} first.",
        "Do that, including what was added outside this tool, then delete again.",
    ),
    _says(
        r"Cannot delete a policy attached to entities",
        Cause.IN_USE,
        "The policy is still attached.",
        "Find where with `aws iam list-entities-for-policy`, and detach it first.",
    ),
    _says(
        r"Cannot perform the operation on the protected role",
        Cause.UNMODIFIABLE,
        "The role is managed by an AWS service, and only that service may change it.",
        "Change it through that service, or use a role of your own.",
    ),
)
