"""What a plan's replacements break, in resources whose grants the review does not compare."""

from collections.abc import Iterator
from typing import Any

from detector.check.inputs.plan import Plan, ResourceChange
from detector.check.inputs.report import Finding
from detector.check.inputs.unknowns import UNKNOWN
from detector.check.review.deployed import may_come_out_as
from detector.check.review.model import Dependents, PlannedResource, principal_in
from detector.check.review.risks import access_gap
from detector.policy.documents import as_list, document_digest
from detector.policy.statements import principal_pattern, statements_of
from detector.util.grouping import grouped
from detector.util.nested import text_at, value_at

# Each type that is a grant, and the attributes that say who is given access to what.
_GRANTS = {
    "aws_eks_access_entry": ("cluster_name", "principal_arn"),
    "aws_eks_access_policy_association": ("cluster_name", "principal_arn"),
    "aws_eks_pod_identity_association": ("cluster_name", "namespace", "service_account"),
    "aws_kms_grant": ("key_id", "grantee_principal"),
    "aws_ssoadmin_account_assignment": ("target_id", "principal_id"),
}


def gap_findings(plan: Plan) -> Iterator[Finding]:
    for planned in filter(_leaves_gap, plan.changes):
        yield Finding(access_gap(planned.address, "the grant"), planned.address)


def add_dependents(plan: Plan, resources: list[PlannedResource]) -> None:
    """Tells each role that the plan deletes what still names it."""
    roles = [planned for planned in plan.changes if planned.type == "aws_iam_role"]
    if not (deleted := [role for role in roles if "delete" in role.change.actions]):
        return
    created = dict(_name_and_path(r.change.after) for r in roles if "create" in r.change.actions)
    rewritten, staying = _rewritten_policies(plan), filter(_stays, plan.resources)
    naming = grouped(pair for planned in staying for pair in _roles_named(planned, rewritten))
    clusters = grouped(
        (text_at(entry, "principal_arn"), f"cluster/{text_at(entry, 'cluster_name')}")
        for entry in plan.values_before("aws_eks_access_entry")
    )
    by_address = {r.address: r for r in resources if principal_in(r.removals)}
    for role in (role for role in deleted if role.address in by_address):
        arn, stale, functions = text_at(role.change.before, "arn"), [], []
        name, path = _name_and_path(role.change.before)
        for planned, attribute in naming[principal_pattern(arn)]:
            is_literal = _is_unchanged(planned, attribute)
            if _is_bound_to_id(planned, attribute):
                # If a reference gives the same ARN again, Terraform finds nothing to update.
                is_stale = is_literal or created.get(name) == path
            else:
                is_stale = is_literal and name not in created
            if is_stale:
                stale.append(planned.address)
            elif name in created and _has_variables(planned):
                functions.append(planned.address)
        by_address[role.address].dependents = Dependents(stale, functions, clusters[arn])


def _leaves_gap(planned: ResourceChange) -> bool:
    """Whether a grant is destroyed first, and then made again for what may be the same parties."""
    change = planned.change
    if change.actions != ["delete", "create"] or planned.type not in _GRANTS:
        return False
    return all(
        value_at(change.after_unknown, name)
        or text_at(change.before, name) == text_at(change.after, name)
        for name in _GRANTS[planned.type]
    )


def _stays(planned: ResourceChange) -> bool:
    return planned.mode == "managed" and planned.change.actions in (["no-op"], ["update"])


def _rewritten_policies(plan: Plan) -> set[str]:
    """The policies that are saved again. A bucket, queue or key shows its old one meanwhile."""
    return {
        document_digest(text_at(planned.change.before, "policy"))
        for planned in plan.changes
        if planned.type.endswith("_policy") and planned.change.actions != ["no-op"]
    }


def _roles_named(
    planned: ResourceChange, rewritten: set[str]
) -> Iterator[tuple[str, tuple[ResourceChange, str]]]:
    """Each role that the resource may go on naming, with the resource and the attribute."""
    for attribute, old in (planned.change.before or {}).items():
        if not (isinstance(old, str) and ":role/" in old):
            continue
        if _is_unchanged(planned, attribute):
            may_stay = document_digest(old) not in rewritten
        elif UNKNOWN.search(new := text_at(planned.change.after, attribute)):
            may_stay = may_come_out_as(new, old)
        else:
            may_stay = value_at(planned.change.after_unknown, attribute) is True
        named = {
            name for statement in statements_of(old) or () for name in statement.principals.values
        }
        for role in (named or [principal_pattern(old)]) if may_stay else ():
            yield role, (planned, attribute)


def _is_unchanged(planned: ResourceChange, attribute: str) -> bool:
    return text_at(planned.change.after, attribute) == text_at(planned.change.before, attribute)


def _name_and_path(role: Any) -> tuple[str, str]:
    return text_at(role, "name"), text_at(role, "path") or "/"


def _is_bound_to_id(planned: ResourceChange, attribute: str) -> bool:
    """Whether AWS saves a role that is named there as its unique id, which a new role lacks."""
    is_policy = statements_of(text_at(planned.change.before, attribute))
    return bool(is_policy) or attribute in ("principal", "principal_arn", "grantee_principal")


def _has_variables(planned: ResourceChange) -> bool:
    """Whether it is a Lambda function with environment variables."""
    blocks = as_list(value_at(planned.change.before, "environment"))
    return planned.type == "aws_lambda_function" and any(value_at(b, "variables") for b in blocks)
