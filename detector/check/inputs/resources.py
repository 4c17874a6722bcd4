"""Checks AWS resources, whichever tool declares them: their policies, and the ARNs they need."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from detector.check.inputs.fields import Policy, Unread, policies_in
from detector.check.inputs.located import position_of
from detector.check.inputs.model import Holder, Resource, plain
from detector.check.inputs.report import Finding, Report
from detector.check.inputs.unknowns import UNKNOWN, check_despite_unknowns, without_unknowns
from detector.check.inputs.uses import MAX_POLICY_CHARACTERS, Use, check_as
from detector.policy import size
from detector.policy.arns import not_an_arn
from detector.policy.documents import document_size, parse_document
from detector.policy.finding import Cause, Diagnosis
from detector.policy.syntax import child, items, line_of
from detector.util.text import listed

_KEY_ID_IS_AN_ARN = re.compile(
    r"rds\w*|dbinstance|docdbcluster|redshiftcluster|(ec2)?ebsvolume|efsfilesystem|cloudtrail(trail)?"
    r"|cloudwatchlogs?group"
)
_KEY_ID_FIELDS = ("kmskeyid", "performanceinsightskmskeyid")
_ARN_FIELDS = ("policyarn", "managedpolicyarns", "permissionsboundary")
_NOT_SET = ("false", "none")
_FILLED_IN_LATER = re.compile(r"\$\{|\$\(|\{\{")


def check_resources(resources: Iterable[Resource], report: Report) -> Report:
    """Adds what it finds to the report, and returns that."""
    inline: dict[Holder, dict[str, Policy]] = {}
    partly_known: dict[str, None] = {}
    # A plan lists a role's separate policies in the role too, as they were. Those come second.
    for resource in sorted(resources, key=lambda resource: resource.type != "iamrole"):
        for found in [*policies_in(resource), *_unknown_arns(resource)]:
            if isinstance(found, Policy) and len(found.text) > MAX_POLICY_CHARACTERS:
                found = Unread(found.path, f"has over {MAX_POLICY_CHARACTERS:,} characters")
            if isinstance(found, Unread):
                report.skipped.append(f"{resource.address}: {found.path} {found.why}")
                continue
            report.policies += 1
            report.findings += _check_one(found)
            if UNKNOWN.search(found.text):
                partly_known[resource.address] = None
            if found.use is Use.INLINE and found.is_sent:
                name = found.name or f"{resource.address} {found.path}"
                for holder in _holders(resource, report):
                    inline.setdefault(holder, {})[name] = found
        report.findings += _check_arns(resource)
    for holder, policies in inline.items():
        report.findings += _check_sum(holder, policies)
    if partly_known:
        places = listed(list(partly_known))
        report.skipped.append(f"the values not known until apply in the policies of {places}")
    return report


def _holders(resource: Resource, report: Report) -> list[Holder]:
    """The roles, users or groups against whose inline limit the resource's policies count."""
    kinds = re.findall("user|group", resource.type)
    alone = Holder(kinds[0] if kinds else "role", f"in {resource.address}")
    if resource.holders and resource.condition and resource.type.endswith("policy"):
        # Two policies under different conditions may never be there at once.
        return [alone._replace(kind=resource.holders[0].kind)]
    if resource.holders:
        return resource.holders
    if resource.type.endswith("policy"):
        note = f"its {alone.kind} is not known until apply, so its size is not added to the others"
        report.skipped.append(f"{resource.address}: {note}")
    return [alone]


def _check_one(policy: Policy) -> Iterator[Finding]:
    resource = policy.resource
    whole_field = resource.values.get(_top_field(policy.path), policy.text)
    if policy.text in resource.accepted or whole_field in resource.accepted:
        return
    may_lock_out = str(resource.get("bypasspolicylockoutsafetycheck")).lower() not in _NOT_SET
    for fault in _faults(policy):
        if not policy.is_sent:
            fault = fault.in_doubt("AWS may never be given this as a policy.")
        elif policy.use is Use.ANY and fault.cause not in (Cause.SYNTAX, Cause.MISSING_ELEMENT):
            fault = fault.in_doubt("This service's own rules are not known.")
        elif may_lock_out and fault.cause is Cause.KMS_LOCKOUT:
            fault = replace(fault, level="warning")
        yield _finding(resource, policy.path, fault, policy)


def _faults(policy: Policy) -> Iterator[Diagnosis]:
    resource, text = policy.resource, policy.text
    named = resource.get("bucket") or resource.get("bucketname")
    bucket = named if isinstance(named, str) and not _FILLED_IN_LATER.search(named) else None
    check = check_despite_unknowns if UNKNOWN.search(text) else check_as
    for fault in check(text, policy.use, bucket):
        # An inline policy's size is judged with the others of its holder.
        if not (policy.use is Use.INLINE and fault.cause is Cause.TOO_LARGE):
            yield fault
    document = parse_document(text) if policy.use is Use.QUEUE and resource.by_terraform else None
    if isinstance(document, dict) and "Version" not in document:
        detail = (
            "SQS takes a policy without Version, but the provider then waits until it times out."
        )
        fix = 'Add "Version": "2012-10-17".'
        yield Diagnosis(Cause.SYNTAX, detail, fix, "Version", level="warning")


def _top_field(path: str) -> str:
    return re.split(r"[.\[]", path)[0]


def _needs_arn(resource: Resource, key: str) -> bool:
    if plain(key) in _KEY_ID_FIELDS:
        return resource.by_terraform and bool(_KEY_ID_IS_AN_ARN.fullmatch(resource.type))
    if plain(key) == "kmskeyarn":
        return resource.by_terraform and bool(resource.type)
    return plain(key) in _ARN_FIELDS and bool(resource.type)


def _unknown_arns(resource: Resource) -> Iterator[Unread]:
    for path in resource.unknown:
        if _needs_arn(resource, _top_field(path)):
            yield Unread(path, "is not known until apply")


def _check_arns(resource: Resource) -> Iterator[Finding]:
    for key, values in resource.values.items():
        for path, value in items(key, values) if _needs_arn(resource, key) else ():
            is_known = value and isinstance(value, str) and not resource.is_unknown(path)
            if is_known and not (value.startswith("arn:") or _FILLED_IN_LATER.search(value)):
                yield _finding(resource, path, not_an_arn(key, value))


def _check_sum(holder: Holder, policies: dict[str, Policy]) -> Iterator[Finding]:
    sizes = {name: document_size(without_unknowns(found.text)) for name, found in policies.items()}
    total, limit = sum(sizes.values()), size.INLINE_LIMITS[holder.kind]
    sent = [policy for policy in policies.values() if policy.text not in policy.resource.accepted]
    if total <= limit or not sent:
        return
    largest = max(sent, key=lambda policy: document_size(policy.text))
    by_size = sorted(sizes, key=lambda name: -sizes[name])
    shares = listed([f"{name} ({sizes[name]:,})" for name in by_size])
    name = re.sub(r"\$\{\?name of (\w+)\}", r"\1", holder.name)
    detail = (
        f"The inline policies of {holder.kind} {name} come to about {total:,} of {limit:,} "
        f"characters, whitespace not counted: {shares}. {size.describe_savings(largest.text)}"
    )
    fault = Diagnosis(Cause.TOO_LARGE, detail.strip(), size.INLINE_FIX)
    yield _finding(largest.resource, largest.path, fault, largest)


def _finding(
    resource: Resource, path: str, fault: Diagnosis, policy: Policy | None = None
) -> Finding:
    is_inside = policy and policy.is_structured and fault.path
    element = child(path, fault.path or "") if is_inside else path
    position = position_of(resource.values, element)
    line = position.line if position else resource.line
    if line and position and position.is_literal and policy and not policy.is_structured:
        line += line_of(policy.text, fault) or 0
    loss = resource.loss or (resource.inline_loss if policy and policy.use is Use.INLINE else None)
    if resource.is_sensitive(element):
        fix = "The plan marks the value sensitive, so it is not quoted. Check it by itself."
        fault = replace(fault, detail=fault.cause.summary, fix=fix)
    return Finding(fault, resource.address, path, line, loss if fault.level == "error" else None)
