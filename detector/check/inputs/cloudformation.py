"""The resources in CloudFormation and SAM templates, which are also what CDK writes to cdk.out."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from detector.check.inputs.intrinsics import Resolver
from detector.check.inputs.located import position_of
from detector.check.inputs.model import Holder, Resource, plain
from detector.check.inputs.report import Finding, Report, Stack
from detector.check.inputs.resources import check_resources
from detector.policy.documents import as_list, parse_document
from detector.policy.finding import Cause
from detector.util.nested import text_at, value_at
from detector.util.textfile import read_text

# The types that Terraform names otherwise.
_RENAMED = {
    "AWS::IAM::Policy": "iaminlinepolicy",
    "AWS::IAM::ManagedPolicy": "iampolicy",
    "AWS::SecretsManager::ResourcePolicy": "secretsmanagersecretpolicy",
}
_HOLDERS = ("Role", "User", "Group")
_MAKES_A_ROLE = ("AWS::Serverless::Function", "AWS::Serverless::StateMachine")
_NESTED = ("AWS::CloudFormation::Stack", "AWS::Serverless::Application")
_CDK_TEMPLATE = re.compile(r"([A-Za-z][A-Za-z\d-]*)\.template\.json")
_ACCOUNT = re.compile(r"aws://(\d{12})/")
_MOST_MEBIBYTES = 64


def is_template(value: Any) -> bool:
    resources = value_at(value, "Resources")
    return isinstance(resources, dict) and any(
        "::" in text_at(declared, "Type") or name.startswith("Fn::")
        for name, declared in resources.items()
    )


def check_template(template: dict[str, Any]) -> Report:
    resolver = Resolver(template["Resources"], branch=True)
    report = check_resources(_resources(template, resolver), Report())
    if resolver.has_chosen:
        otherwise = _resources(template, replace(resolver, branch=False))
        report = _either(report, check_resources(otherwise, Report()))
    report.declared = list(_resources(template, Resolver(template["Resources"])))
    report.skipped += _unread(template)
    transforms = as_list(template.get("Transform"))
    if not all(str(macro).startswith(("AWS::Serverless", "AWS::Lang")) for macro in transforms):
        report.findings = [
            _in_doubt(finding, "A macro may change this.") for finding in report.findings
        ]
        report.skipped.append("what the template's macros add or change")
    return report


def _resources(template: dict[str, Any], resolver: Resolver) -> Iterator[Resource]:
    for name, declared in template["Resources"].items():
        kind, properties = text_at(declared, "Type"), value_at(declared, "Properties")
        values = resolver.resolve(properties) if kind else None
        of_aws = kind.removeprefix("AWS::") if kind.startswith("AWS::") else ""
        position = position_of(template["Resources"], name)
        resource = Resource(
            address=name,
            type=_RENAMED.get(kind, plain(of_aws.replace("::", ""))),
            values=values if isinstance(values, dict) else {},
            line=position and position.line,
            unknown={"Properties": None} if isinstance(values, str) else {},
            condition=text_at(declared, "Condition"),
            is_retained=text_at(declared, "DeletionPolicy").startswith("Retain"),
            name=text_at(values, f"{kind.rpartition('::')[2]}Name") or text_at(values, "Name"),
            by_terraform=False,
        )
        resource.policy_name = text_at(resource.values, "PolicyName") or None
        resource.holders = _holders(name, kind, resource, resolver)
        yield resource


def _holders(name: str, kind: str, resource: Resource, resolver: Resolver) -> list[Holder]:
    """Whose inline policies the resource holds."""
    if kind in _MAKES_A_ROLE:
        return [Holder("role", f"of {name}")]
    if kind.removeprefix("AWS::IAM::") in _HOLDERS:
        return [Holder(kind.removeprefix("AWS::IAM::").lower(), resolver.ref(name))]
    if not kind.startswith("AWS::IAM::") or resource.type == "iampolicy":
        return []
    return [
        Holder(holder.lower(), named)
        for holder in _HOLDERS
        for named in as_list(
            resource.values.get(f"{holder}s", resource.values.get(f"{holder}Name"))
        )
        # What a function gives may differ from one use of it to the next.
        if isinstance(named, str) and "${?Fn::" not in named
    ]


def _unread(template: dict[str, Any]) -> Iterator[str]:
    for name, declared in template["Resources"].items():
        kind, policies = text_at(declared, "Type"), value_at(declared, "Properties", "Policies")
        if name.startswith("Fn::"):
            yield f"{name}: the resources that it makes"
        elif kind in _NESTED:
            yield f"{name}: a nested stack; check its own template"
        elif kind == "AWS::Serverless::Connector" or value_at(declared, "Connectors"):
            yield f"{name}: the policies that SAM writes for a connector"
        if kind in _MAKES_A_ROLE and any(
            isinstance(policy, dict) and any(key.endswith("Policy") for key in policy)
            for policy in as_list(policies)
        ):
            yield f"{name}: the policies that SAM writes from its policy templates"


def _either(one: Report, other: Report) -> Report:
    """Joins the reports for conditions all true and all false. Only what both find is certain."""

    def key(finding: Finding) -> Hashable:
        # Paths and sizes shift when a condition drops a statement.
        fault = finding.diagnosis
        detail = "" if fault.cause is Cause.TOO_LARGE else fault.detail
        return finding.resource, fault.cause, fault.level, detail

    in_one, in_other = set(map(key, one.findings)), set(map(key, other.findings))
    doubt = "That depends on the template's conditions."
    return Report(
        max(one.policies, other.policies),
        [found if key(found) in in_other else _in_doubt(found, doubt) for found in one.findings]
        + [_in_doubt(found, doubt) for found in other.findings if key(found) not in in_one],
        list(dict.fromkeys(one.skipped + other.skipped)),
    )


def _in_doubt(finding: Finding, why: str) -> Finding:
    return replace(finding, diagnosis=finding.diagnosis.in_doubt(why))


def stack_of(template: Path, given: str | None) -> Stack:
    """The template's stack: the one given, or in CDK's manifest, or else in the file's name."""
    manifest = template.with_name("manifest.json")
    assembly = parse_document(read_text(manifest, _MOST_MEBIBYTES)) if manifest.is_file() else None
    artifacts = value_at(assembly, "artifacts")
    for name, artifact in artifacts.items() if isinstance(artifacts, dict) else ():
        if text_at(artifact, "properties", "templateFile") == template.name:
            account = _ACCOUNT.match(text_at(artifact, "environment"))
            name = given or text_at(artifact, "properties", "stackName") or name
            return Stack(name, account[1] if account else "")
    is_named = given or _CDK_TEMPLATE.fullmatch(template.name)
    return Stack(given or template.name.partition(".")[0], is_guess=not is_named)
