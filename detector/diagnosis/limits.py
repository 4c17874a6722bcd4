"""Refusals for size and for quotas. Quotas differ by account, so the message has the last word."""

import re

from detector.diagnosis.refusal import Message, Refusal, message
from detector.policy import size
from detector.policy.documents import document_size
from detector.policy.finding import Cause, Diagnosis

_INLINE_PUT = re.compile(r"iam:Put(Role|User|Group)Policy")


def limit_exceeded(refusal: Refusal) -> Diagnosis:
    """Diagnoses LimitExceeded from the call alone, when its message is missing or unknown."""
    action = refusal.action or ""
    if put := _INLINE_PUT.fullmatch(action):
        return _inline(refusal, put[1].lower(), size.INLINE_LIMITS[put[1].lower()])
    if attach := re.fullmatch(r"iam:Attach(Role|User|Group)Policy", action):
        return _attached(attach[1].lower(), "")
    suspects = {
        "iam:CreatePolicy": ("the policy's size", "the number of policies in the account"),
        "iam:CreatePolicyVersion": ("the policy's size", "the limit of five versions"),
        "iam:CreateRole": ("the trust policy's size", "the number of roles in the account"),
    }.get(action, ())
    detail = f"{action or 'The call'} met a limit. {_sized(refusal, None)}".strip()
    fix = "Compare the request with the service's quotas, and shrink it or ask for more."
    return Diagnosis(Cause.QUOTA, detail, fix, suspects=suspects)


def _sized(refusal: Refusal, limit: int | None) -> str:
    return size.describe_size(refusal.document, limit) if refusal.document else ""


def _inline(refusal: Refusal, holder: str, limit: int) -> Diagnosis:
    notes = [f"All inline policies of a {holder} together may have {limit} characters."]
    if refusal.document:
        notes.append(size.describe_size(refusal.document, limit))
        if refusal.size_in_place:
            notes.append(f"Those known to be in place take about {refusal.size_in_place:,}.")
        if document_size(refusal.document) + refusal.size_in_place <= limit:
            notes.append(f"The rest must be in inline policies of the {holder} that were not seen.")
    return Diagnosis(Cause.TOO_LARGE, " ".join(notes), size.INLINE_FIX)


def _too_large(pattern: str, what: str, fix: str) -> Message:
    def read(refusal: Refusal, match: re.Match[str]) -> Diagnosis:
        limit = int(match[1])
        detail = f"{what} may have {limit} characters. {_sized(refusal, limit)}".strip()
        return Diagnosis(Cause.TOO_LARGE, detail, fix)

    return message(pattern, read)


def _kops(refusal: Refusal, match: re.Match[str]) -> Diagnosis:
    counted, limit = int(match[2]), int(match[3])
    growth = (
        "Long cluster names and add-ons are what grows it. Splitting it into managed policies "
        "meets the quota of attached policies."
    )
    fits = refusal.document is not None and document_size(refusal.document) <= limit
    if not match[1] and not fits:
        detail = f"kops measured its policy at {counted} bytes, over its limit of {limit}."
        fix = f"Shorten the policy, or upgrade kops if it is older than 1.23. {growth}"
        suspects = ("whitespace, which older kops counts and IAM does not",)
        detail = f"{detail} {_sized(refusal, limit)}".strip()
        return Diagnosis(Cause.TOO_LARGE, detail, fix, suspects=suspects)
    detail = (
        f"kops counted {counted} bytes in the role's policy, whitespace included, and stopped. IAM "
        f"does not count whitespace, and no put was sent. {_sized(refusal, limit)}"
    )
    fix = f"Upgrade kops to 1.23 or later, or save a compact equivalent of the policy. {growth}"
    return Diagnosis(Cause.SIZE_WHITESPACE, detail.strip(), fix)


def _attached(holder: str, quota: str) -> Diagnosis:
    detail = (
        f"The {holder} already has its quota of {f'{quota} ' if quota else ''}managed policies."
    )
    more = "" if holder == "group" else ", or ask Service Quotas for more"
    fix = f"Merge small managed policies into one, or detach one that is unused{more}."
    return Diagnosis(Cause.TOO_MANY_ATTACHED, detail, fix)


def _versions(_: Refusal, match: re.Match[str]) -> Diagnosis:
    detail = f"A managed policy keeps at most {match[1]} versions. The current one stays in force."
    fix = (
        "Find the oldest version that is not the default with `aws iam list-policy-versions`, and "
        "delete it with `aws iam delete-policy-version`."
    )
    return Diagnosis(Cause.TOO_MANY_VERSIONS, detail, fix)


def _quota(_: Refusal, match: re.Match[str]) -> Diagnosis:
    fix = "Delete what is unused, or ask Service Quotas for more."
    return Diagnosis(Cause.QUOTA, f"The quota {match[1]} of {match[2]} is used up.", fix)


_NUMBER = r"(\d{1,9})"

MESSAGES = (
    message(
        rf"Maximum policy size of {_NUMBER} bytes exceeded for (role|user|group)",
        lambda refusal, match: _inline(refusal, match[2].lower(), int(match[1])),
    ),
    _too_large(rf"quota for PolicySize: {_NUMBER}", "A managed policy", size.MANAGED_FIX),
    _too_large(rf"quota for ACLSizePerRole: {_NUMBER}", "A trust policy", size.TRUST_FIX),
    _too_large(
        rf"policy document exceeds the maximum allowed size of {_NUMBER}",
        "A bucket policy",
        size.RESOURCE_FIX,
    ),
    _too_large(
        rf"'policy(?:Document)?' failed to satisfy constraint: Member must have length less than"
        rf" or equal to {_NUMBER}",
        "With its whitespace, the document",
        "Send it without whitespace, or split it.",
    ),
    message(
        rf"(reading actual policy document: )?policy size was {_NUMBER}\. Policy cannot exceed"
        rf" {_NUMBER} bytes",
        _kops,
    ),
    message(
        rf"quota for PoliciesPer(Role|User|Group): {_NUMBER}",
        lambda _, match: _attached(match[1].lower(), match[2]),
    ),
    message(rf"managed policy can have up to {_NUMBER} versions", _versions),
    message(rf"quota for (\w+Per\w+): {_NUMBER}", _quota),
)
