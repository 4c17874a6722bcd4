"""Failures that are not about a policy's content: throttling, names and references."""

import re
from functools import cache
from pathlib import Path

from msgspec import Struct

from detector.cloudtrail.arn import Arn
from detector.diagnosis.partitions import partition_fix, partition_shown
from detector.diagnosis.refusal import Captured, Refusal
from detector.policy.arns import not_an_arn
from detector.policy.finding import Cause, Diagnosis
from detector.policy.principals import create_linked_role
from detector.util.yamlfile import convert, read_yaml

_AWS_POLICY = re.compile(r"(?P<prefix>arn:[^:]*:iam::aws:policy/)(?:.*/)?(?P<name>[^/]+)")
_MANAGED_POLICIES = Path(__file__).with_name("managed_policies.yaml")


class ManagedPolicies(Struct):
    successors: dict[str, str]
    paths: dict[str, frozenset[str]]

    def with_path(self, name: str) -> str:
        return next((path for path, names in self.paths.items() if name in names), "") + name


@cache
def managed_policies() -> ManagedPolicies:
    known: ManagedPolicies = convert(read_yaml(_MANAGED_POLICIES), ManagedPolicies, "policies")
    return known


def throttled(refusal: Refusal) -> Diagnosis:
    detail = f"AWS throttled {refusal.action or 'the call'}. Nothing is wrong with the request."
    fix = (
        "Let it retry with backoff, reads included: raise the attempts (AWS_MAX_ATTEMPTS), or "
        "lower the tool's parallelism."
    )
    return Diagnosis(Cause.THROTTLED, detail, fix)


def not_found(_: Refusal, captured: Captured) -> Diagnosis:
    what = " ".join(captured.values()) or "Something that the call names"
    fix = "Check its name, path and account, and that it is created before it is used."
    return Diagnosis(Cause.NOT_FOUND, f"{what[:1].upper()}{what[1:]} does not exist.", fix)


def policy_not_found(refusal: Refusal, captured: Captured) -> Diagnosis:
    arn = captured["arn"]
    named = _AWS_POLICY.fullmatch(arn)
    if not named:
        return not_found(refusal, {"type": "policy", "name": arn})
    if partition := partition_shown(refusal.context, Arn.parse(arn).partition):
        detail = f"Policy {arn} does not exist, and the rest of the error is from {partition}."
        return Diagnosis(Cause.NOT_FOUND, detail, partition_fix(arn, partition))
    known, name = managed_policies(), named["name"]
    if successor := known.successors.get(name):
        detail = f"AWS has deprecated {name}. It stays where it is attached, but cannot be added."
        fix = f"Attach {named['prefix']}{known.with_path(successor)}, which may allow less."
        return Diagnosis(Cause.NOT_FOUND, detail, fix)
    right = named["prefix"] + known.with_path(name)
    if right != arn and known.with_path(name) != name:
        detail = f"Policy {arn} does not exist: the ARN must have the policy's own path."
        return Diagnosis(Cause.NOT_FOUND, detail, f"Write {right}.")
    has_stray_path = right != arn
    suspects = (
        f"a path that the policy does not have: try {right}"
        if has_stray_path
        else "a missing path, such as service-role/",
        "a misspelt name, or that of a policy of your own, whose ARN has the account's id",
        "a policy that AWS has deprecated, which cannot be attached anew",
        "another partition than the account's, or a policy that its partition lacks",
    )
    fix = "Look up its ARN with `aws iam list-policies --scope AWS`."
    return Diagnosis(Cause.NOT_FOUND, f"Policy {arn} does not exist.", fix, suspects=suspects)


def already_exists(refusal: Refusal) -> Diagnosis:
    named = re.search(r"(?:with name|called) ([\w+=,.@-]{1,128}?) already", refusal.message)
    detail = (
        f"The name{f' {named[1]}' if named else ''} is taken, in any case and for every region."
    )
    return Diagnosis(Cause.ALREADY_EXISTS, detail, "Import the existing one, or use another name.")


def missing_linked_role(refusal: Refusal, _: Captured) -> Diagnosis:
    service = re.match(r"[a-z0-9-]+(?=:)", refusal.action or "")
    how = create_linked_role(f"{service[0] if service else 'SERVICE'}.amazonaws.com")
    detail = "The service could not assume its service-linked role."
    return Diagnosis(Cause.MISSING_LINKED_ROLE, detail, f"If it is missing, create it with {how}.")


def invalid_arn(_: Refusal, captured: Captured) -> Diagnosis:
    return not_an_arn(captured.get("field", "The request"), captured["value"].replace(" ", ""))
