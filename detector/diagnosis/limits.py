"""Refusals for size and for quotas. Quotas differ by account, so the message has the last word."""

import re

from detector.diagnosis.refusal import Captured, Refusal
from detector.policy import size
from detector.policy.documents import document_size
from detector.policy.finding import Cause, Diagnosis
from detector.policy.types import TRUST_POLICY_FIX, PolicyType, possible_types

_INLINE_PUT = re.compile(r"iam:Put(Role|User|Group)Policy")


def limit_exceeded(refusal: Refusal) -> Diagnosis:
    """Diagnoses LimitExceeded from the call alone, when its message is missing or unknown."""
    action = refusal.action or ""
    if put := _INLINE_PUT.fullmatch(action):
        limit = size.INLINE_LIMITS[put[1].lower()]
        return inline_too_large(refusal, {"holder": put[1], "limit": str(limit)})
    if attach := re.fullmatch(r"iam:Attach(Role|User|Group)Policy", action):
        return too_many_attached(refusal, {"holder": attach[1]})
    suspects = {
        "iam:CreatePolicy": ("the policy's size", "the number of policies in the account"),
        "iam:CreatePolicyVersion": ("the policy's size", "the limit of five versions"),
        "iam:CreateRole": ("the trust policy's size", "the number of roles in the account"),
    }.get(action, ())
    detail = f"{action or 'The call'} met a limit. {size_of(refusal)}".strip()
    fix = "Compare the request with the service's quotas, and shrink it or ask for more."
    return Diagnosis(Cause.QUOTA, detail, fix, suspects=suspects)


def size_of(refusal: Refusal, limit: str | None = None) -> str:
    """A sentence on the document's size, if there is a document."""
    if not refusal.document:
        return ""
    return size.describe_size(refusal.document, int(limit) if limit else None)


def inline_too_large(refusal: Refusal, captured: Captured) -> Diagnosis:
    holder, limit = captured["holder"].lower(), int(captured["limit"])
    notes = [f"All inline policies of a {holder} together may have {limit} characters."]
    if refusal.document:
        notes.append(size.describe_size(refusal.document, limit))
        if refusal.size_in_place:
            notes.append(f"Those known to be in place take about {refusal.size_in_place:,}.")
        if document_size(refusal.document) + refusal.size_in_place <= limit:
            notes.append(f"The rest must be in inline policies of the {holder} that were not seen.")
    return Diagnosis(Cause.TOO_LARGE, " ".join(notes), size.INLINE_FIX)


def trust_too_large(refusal: Refusal, captured: Captured) -> Diagnosis:
    limit = captured["limit"]
    detail = f"A trust policy may have {limit} characters."
    if isinstance(refusal.policy, dict) and PolicyType.IDENTITY in possible_types(refusal.policy):
        detail += " This one has no Principal: a permissions policy was passed in its place."
        return Diagnosis(Cause.TOO_LARGE, detail, f"No higher quota helps. {TRUST_POLICY_FIX}")
    suspects = () if refusal.document else ("a permissions policy passed as the trust policy",)
    detail = f"{detail} {size_of(refusal, limit)}".strip()
    return Diagnosis(Cause.TOO_LARGE, detail, size.TRUST_FIX, suspects=suspects)


def kops_size(refusal: Refusal, captured: Captured) -> Diagnosis:
    counted, limit = captured["size"], captured["limit"]
    growth = (
        "Long cluster names and add-ons are what grows it. Splitting it into managed policies "
        "meets the quota of attached policies."
    )
    fits = refusal.document is not None and document_size(refusal.document) <= int(limit)
    if not captured["read_back"] and not fits:
        detail = f"kops measured its policy at {counted} bytes, over its limit of {limit}."
        fix = f"Shorten the policy, or upgrade kops if it is older than 1.23. {growth}"
        suspects = ("whitespace, which older kops counts and IAM does not",)
        detail = f"{detail} {size_of(refusal, limit)}".strip()
        return Diagnosis(Cause.TOO_LARGE, detail, fix, suspects=suspects)
    detail = (
        f"kops counted {counted} bytes in the role's policy, whitespace included, and stopped. IAM "
        f"does not count whitespace, and no put was sent. {size_of(refusal, limit)}"
    )
    fix = f"Upgrade kops to 1.23 or later, or save a compact equivalent of the policy. {growth}"
    return Diagnosis(Cause.SIZE_WHITESPACE, detail.strip(), fix)


def too_many_attached(_: Refusal, captured: Captured) -> Diagnosis:
    holder, quota = captured["holder"].lower(), captured.get("limit")
    detail = (
        f"The {holder} already has its quota of {f'{quota} ' if quota else ''}managed policies."
    )
    more = "" if holder == "group" else ", or ask Service Quotas for more"
    fix = f"Merge small managed policies into one, or detach one that is unused{more}."
    return Diagnosis(Cause.TOO_MANY_ATTACHED, detail, fix)
