"""Checks AWS resources as Terraform's provider defines them, which Crossplane's also follows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from detector.diagnosis.check.report import Finding, Report
from detector.diagnosis.check.uses import Use, check_size
from detector.policy import size
from detector.policy.arns import not_an_arn
from detector.policy.documents import document_size
from detector.policy.finding import Cause, Diagnosis
from detector.policy.grammar import check_policy
from detector.policy.syntax import child, items, line_of
from detector.util.text import listed

# Types and fields are named without case and underscores, so that both tools' spellings match.
_POLICY_FIELDS = {
    "iamrole": {"assumerolepolicy": Use.TRUST, "assumerolepolicydocument": Use.TRUST},
    "iamrolepolicy": {"policy": Use.INLINE, "document": Use.INLINE},
    "iamuserpolicy": {"policy": Use.INLINE},
    "iamgrouppolicy": {"policy": Use.INLINE},
    "iampolicy": {"policy": Use.MANAGED, "document": Use.MANAGED},
    "s3bucket": {"policy": Use.BUCKET},
    "s3bucketpolicy": {"policy": Use.BUCKET, "rawpolicy": Use.BUCKET},
}
_KEYS = re.compile(r"kms(key|keypolicy|externalkey|replicakey|replicaexternalkey)")
_HAS_RESOURCE_POLICY = re.compile(
    r"(sqsqueue|snstopic|secretsmanagersecret|ec2vpcendpoint|vpcendpoint|apigatewayrestapi)(policy)?"
    r"|(ecrrepository|efsfilesystem|backupvault|cloudwatcheventbus)policy"
)
_KEY_ID_IS_AN_ARN = re.compile(
    r"rds\w*|dbinstance|docdbcluster|redshiftcluster|(ec2)?ebsvolume|efsfilesystem|cloudtrail(trail)?"
    r"|cloudwatchlogs?group"
)
_KEY_ID_FIELDS = ("kmskeyid", "performanceinsightskmskeyid")
_ARN_FIELDS = ("kmskeyarn", "policyarn", "managedpolicyarns", "permissionsboundary")
_FILLED_IN_LATER = re.compile(r"\$\{|\$\(|\{\{")


def plain(name: str) -> str:
    return name.replace("_", "").lower()


class Holder(NamedTuple):
    """A role, user or group. `scope` tells apart the accounts of one file."""

    kind: str
    name: str
    scope: str = ""


@dataclass(slots=True, kw_only=True)
class Resource:
    address: str
    type: str
    """As `iamrole`."""
    values: dict[str, Any]
    holder: Holder | None = None
    """Whose inline policies these are."""
    policy_name: str | None = None
    unknown: list[str] = field(default_factory=list)
    """Paths in `values` that get their value only when applied."""
    sensitive: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)
    """Documents that are in force already, and that will not be sent again."""
    lines: dict[str, tuple[int, bool]] = field(default_factory=dict)
    """For a path: its line, and whether the lines of its text follow that one for one."""
    inline_loss: str | None = None
    """What is lost if an inline policy is refused."""
    loss: str | None = None
    """What is lost if anything is."""
    validates_key_ids: bool = True

    def get(self, name: str) -> Any:
        return next((value for key, value in self.values.items() if plain(key) == name), None)


class Policy(NamedTuple):
    resource: Resource
    path: str
    use: Use
    text: Any
    name: str | None


def check_resources(resources: list[Resource], report: Report) -> None:
    inline: dict[Holder, dict[str, Policy]] = {}
    # A plan lists a role's separate policies in the role too, as they were. Those come second.
    for resource in sorted(resources, key=lambda each: each.type != "iamrole"):
        for path in filter(lambda path: _matters(resource, path), resource.unknown):
            report.skipped.append(f"{resource.address}: {path} is not known until apply")
        for policy in _policies(resource):
            report.policies += 1
            report.findings += _check_one(policy)
            if policy.use is Use.INLINE:
                holder = resource.holder or _own_holder(resource, report)
                name = policy.name or f"{resource.address} {policy.path}"
                inline.setdefault(holder, {})[name] = policy
        report.findings += _check_arns(resource)
    for holder, policies in inline.items():
        report.findings += _check_sum(holder, policies)


def _own_holder(resource: Resource, report: Report) -> Holder:
    kind = resource.type.removeprefix("iam").removesuffix("policy")
    if resource.type != "iamrole":
        note = f"its {kind} is not known until apply, so its size is not added to the others"
        report.skipped.append(f"{resource.address}: {note}")
    return Holder(kind, f"in {resource.address}")


def _use_of(resource: Resource, key: str) -> Use | None:
    if plain(key) == "policy" and _KEYS.fullmatch(resource.type):
        return Use.KEY
    if plain(key) == "policy" and _HAS_RESOURCE_POLICY.fullmatch(resource.type):
        return Use.RESOURCE
    return _POLICY_FIELDS.get(resource.type, {}).get(plain(key))


def _needs_arn(resource: Resource, key: str) -> bool:
    if plain(key) in _KEY_ID_FIELDS:
        return resource.validates_key_ids and bool(_KEY_ID_IS_AN_ARN.fullmatch(resource.type))
    return plain(key) in _ARN_FIELDS


def _matters(resource: Resource, path: str) -> bool:
    key = re.split(r"[.\[]", path)[0]
    is_inline = plain(key) == "inlinepolicy" and not path.endswith(".name")
    return is_inline or _use_of(resource, key) is not None or _needs_arn(resource, key)


def _within(path: str, outer_paths: list[str]) -> bool:
    return any(path == each or path.startswith((f"{each}.", f"{each}[")) for each in outer_paths)


def _policies(resource: Resource) -> Iterator[Policy]:
    found = []
    for key, value in resource.values.items():
        if use := _use_of(resource, key):
            found.append(Policy(resource, key, use, value, resource.policy_name))
        elif resource.type == "iamrole" and plain(key) == "inlinepolicy":
            for path, block in items(key, value):
                if isinstance(block, dict):
                    name = str(block.get("name") or "") or None
                    text = block.get("policy")
                    found.append(Policy(resource, child(path, "policy"), Use.INLINE, text, name))
    for policy in found:
        is_set = policy.text and isinstance(policy.text, str)
        if is_set and not _within(policy.path, resource.unknown):
            yield policy


def _check_one(policy: Policy) -> Iterator[Finding]:
    resource, text = policy.resource, policy.text
    if text in resource.accepted:
        return
    bucket = resource.get("bucket") or resource.get("bucketname")
    faults = list(check_policy(text, policy.use.kind, bucket if isinstance(bucket, str) else None))
    if policy.use is not Use.INLINE:
        faults += check_size(text, policy.use)
    if str(resource.get("bypasspolicylockoutsafetycheck")).lower() == "true":
        faults = [
            replace(fault, level="warning") if fault.cause is Cause.KMS_LOCKOUT else fault
            for fault in faults
        ]
    for fault in faults:
        yield _finding(resource, policy.path, fault, policy)


def _check_arns(resource: Resource) -> Iterator[Finding]:
    for key, values in resource.values.items():
        for path, value in items(key, values) if _needs_arn(resource, key) else ():
            is_known = isinstance(value, str) and not _within(path, resource.unknown)
            if (
                is_known
                and value
                and not (value.startswith("arn:") or _FILLED_IN_LATER.search(value))
            ):
                yield _finding(resource, path, not_an_arn(key, value))


def _check_sum(holder: Holder, policies: dict[str, Policy]) -> Iterator[Finding]:
    sizes = {name: document_size(policy.text) for name, policy in policies.items()}
    total, limit = sum(sizes.values()), size.INLINE_LIMITS[holder.kind]
    sent = [each for each in policies.values() if each.text not in each.resource.accepted]
    if total <= limit or not sent:
        return
    largest = max(sent, key=lambda policy: document_size(policy.text))
    by_size = sorted(sizes, key=lambda name: -sizes[name])
    shares = listed([f"{name} ({sizes[name]:,})" for name in by_size])
    detail = (
        f"The inline policies of {holder.kind} {holder.name} come to about {total:,} of {limit:,} "
        f"characters, whitespace not counted: {shares}. {size.describe_savings(largest.text)}"
    )
    fault = Diagnosis(Cause.TOO_LARGE, detail.strip(), size.INLINE_FIX)
    yield _finding(largest.resource, largest.path, fault, largest)


def _finding(
    resource: Resource, path: str, fault: Diagnosis, policy: Policy | None = None
) -> Finding:
    line, is_literal = resource.lines.get(path, (None, False))
    if line and is_literal and policy:
        line += line_of(policy.text, fault) or 0
    loss = resource.loss or (resource.inline_loss if policy and policy.use is Use.INLINE else None)
    if _within(path, resource.sensitive):
        fix = "The plan marks the value sensitive, so it is not quoted. Check it by itself."
        fault = replace(fault, detail=fault.cause.summary, fix=fix)
    return Finding(fault, resource.address, path, line, loss if fault.level == "error" else None)
