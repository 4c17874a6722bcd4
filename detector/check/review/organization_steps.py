"""What a plan, a manifest or a template says of an organisation and its policies."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any

from detector.check.inputs.model import Resource, plain
from detector.check.inputs.plan import Plan, ResourceChange
from detector.check.inputs.report import Report
from detector.check.inputs.unknowns import OWN_RESOURCE, evaluable
from detector.check.review.organization import (
    SCP,
    UNKNOWN_NODE,
    ControlPolicy,
    Organization,
    Origin,
    Step,
)
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import document_text
from detector.cloudtrail.subjects import subject_name
from detector.policy.documents import as_list
from detector.util.nested import text_at, value_at

_TYPE = re.compile(
    r"(?:aws|awscc)?organizations(policy|policyattachment|account|organizationalunit|organization)"
)
_ID = re.compile(r"\d{12}|(?:r|ou|p)-[\w-]+")
_NODES = ("organizational_unit", "account")
_REFERS_TO = {"policy_id": ("policy",), "target_id": _NODES, "parent_id": _NODES}

_Refer = Callable[[str], list[str]]
"""Gives the policies or nodes in an attribute such as `target_id`, or in its plural."""


def steps_in_plan(plan: Plan) -> list[Step]:
    steps = []
    for planned in plan.resources:
        if kind := _TYPE.fullmatch(plain(planned.type)):
            change = planned.change
            before = _in_plan(plan, planned, kind[1], change.before)
            after = _in_plan(plan, planned, kind[1], change.after)
            is_forgotten = "forget" in change.actions
            steps.append(Step(Origin(planned.address), before, before if is_forgotten else after))
    return steps


def organization_steps(reports: dict[str, Report]) -> list[list[Step]]:
    """The steps of each plan, and those of all manifests and templates, where there are any."""
    plans = (
        [step._replace(origin=step.origin._replace(file=file)) for step in report.organization]
        for file, report in reports.items()
    )
    return list(filter(None, (*plans, _declared_steps(reports))))


def _declared_steps(reports: dict[str, Report]) -> list[Step]:
    """The steps of all manifests and templates. Manifests refer to one another across files."""
    files = {
        file: (_about_organization(r.base), _about_organization(r.declared))
        for file, r in reports.items()
    }
    manifests = [sides for file, sides in files.items() if not reports[file].stack]
    all_old = [resource for base, _ in manifests for resource in base]
    all_new = [resource for _, declared in manifests for resource in declared]
    steps = []
    for file, (base, declared) in files.items():
        old, new = (base, declared) if reports[file].stack else (all_old, all_new)
        earlier = {resource.address: resource for resource in old}
        for resource in declared:
            was, after = earlier.get(resource.address), _declared(resource, new)
            before = _declared(was, old) if was else Organization()
            origin = Origin(resource.address, resource.line, file)
            steps.append(Step(origin, after if resource.is_read_only else before, after))
        kept = {resource.address for resource in new}
        steps += (
            Step(Origin(gone.address, None, file), _declared(gone, old), Organization())
            for gone in base
            if gone.address not in kept and not gone.is_retained
        )
    return steps


def _about_organization(resources: list[Resource]) -> list[Resource]:
    return [resource for resource in resources if _TYPE.fullmatch(resource.type)]


def _known_from(kind: str, node: str, get: Callable[[str], Any], refer: _Refer) -> Organization:
    """What one resource says. `get` reads an attribute by its plain name."""
    known, name = Organization(), str(get("name") or node)
    # The ARNs of an organisation are all in its management account.
    owner = get("masteraccountid") or Arn.parse(str(get("arn"))).account
    known.management = str(owner) if str(owner).isdigit() else None
    if _ID.fullmatch(node):
        known.ids[f"{kind}/{name}"] = node
    accounts = {text_at(account, "id") for account in as_list(get("accounts"))} - {""}
    if kind == "policy":
        content = evaluable(document_text(get("content")) or "")
        known.policies[node] = ControlPolicy(name, content, str(get("type") or SCP))
        known.attachments = {(node, target) for target in refer("target_id")}
    elif kind == "policyattachment":
        known.attachments = set(product(refer("policy_id"), refer("target_id")))
    elif kind == "organization":
        known.members = accounts
    else:
        known.parents = dict.fromkeys(accounts, node)
        known.parents.update((node, parent) for parent in refer("parent_id"))
    return known


def _in_plan(plan: Plan, planned: ResourceChange, kind: str, values: Any) -> Organization:
    if values is None:
        return Organization()

    def refer(attribute: str) -> list[str]:
        given = [*as_list(values.get(attribute)), *as_list(values.get(f"{attribute}s"))]
        is_unknown = value_at(planned.change.after_unknown, attribute) is True
        if given or not (is_unknown and values is planned.change.after):
            return [str(node or UNKNOWN_NODE) for node in given]
        types = (f"aws_organizations_{maker}" for maker in _REFERS_TO[attribute])
        made = (plan.one_referred_to(planned, attribute, maker) for maker in types)
        return [_node_in_plan(target, target.change.after) for target in made if target] or [
            UNKNOWN_NODE
        ]

    settings = {plain(name): value for name, value in values.items()}
    return _known_from(kind, _node_in_plan(planned, values), settings.get, refer)


def _node_in_plan(planned: ResourceChange, values: Any) -> str:
    return text_at(values, "id") or text_at(values, "policy_id") or f"new/{planned.address}"


def _declared(resource: Resource, others: list[Resource]) -> Organization:
    def refer(attribute: str) -> list[str]:
        field, kinds = plain(attribute), _REFERS_TO[attribute]
        given = [*as_list(resource.get(field)), *as_list(resource.get(f"{field}s"))]
        if not given and (reference := text_at(resource.get(f"{field}ref"), "name")):
            given = [reference]
        elif not given and resource.get(f"{field}selector"):
            return [UNKNOWN_NODE]
        types = [plain(f"organizations{kind}") for kind in kinds]
        declared = {subject_name(other.address): other for other in others if other.type in types}
        return [_node_named(str(value), declared) for value in given]

    kind = resource.type.removeprefix("organizations")
    return _known_from(kind, _declared_node(resource), resource.get, refer)


def _node_named(value: str, declared: dict[str, Resource]) -> str:
    """The node for an id, a manifest's name, or a template's Ref."""
    if _ID.fullmatch(value):
        return value
    name = own[1] if (own := OWN_RESOURCE.fullmatch(value)) else value
    return _declared_node(declared[name]) if name in declared else UNKNOWN_NODE


def _declared_node(resource: Resource) -> str:
    if _ID.fullmatch(resource.external_name):
        return resource.external_name
    name = resource.get("name") or resource.get("accountname") or resource.address
    return f"{resource.type.removeprefix('organizations')}/{name}"
