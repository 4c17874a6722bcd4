"""What a plan's replacements break, in resources whose grants the review does not compare."""

from collections.abc import Iterator

from detector.check.inputs.plan import Plan, ResourceChange
from detector.check.inputs.report import Finding
from detector.check.review.model import Dependents, PlannedResource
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
    created = {text_at(r.change.after, "name") for r in roles if "create" in r.change.actions}
    rewritten, staying = _rewritten_policies(plan), filter(_stays, plan.resources)
    naming = grouped(pair for planned in staying for pair in _roles_named(planned, rewritten))
    clusters = grouped(
        (text_at(entry, "principal_arn"), f"cluster/{text_at(entry, 'cluster_name')}")
        for entry in plan.values_before("aws_eks_access_entry")
    )
    by_address = {r.address: r for r in resources if r.removed_role}
    for role in (role for role in deleted if role.address in by_address):
        arn, stale, functions = text_at(role.change.before, "arn"), [], []
        keeps_name = text_at(role.change.before, "name") in created
        for planned, attribute in naming[principal_pattern(arn)]:
            follows = keeps_name or _is_unknown_role(planned, attribute)
            if _is_bound_to_id(planned, attribute) or not follows:
                stale.append(planned.address)
            elif keeps_name and planned.type == "aws_lambda_function" and _has_variables(planned):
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
    """Each role that the resource goes on naming, with the resource and the attribute."""
    before, after = planned.change.before or {}, planned.change.after or {}
    for attribute, value in before.items():
        # A function's role is unknown if it refers to a replaced one, yet comes out the same.
        is_kept = after.get(attribute) == value or _is_unknown_role(planned, attribute)
        if not (is_kept and isinstance(value, str) and ":role/" in value):
            continue
        statements = statements_of(value) or ()
        named = {name for statement in statements for name in statement.principals.values}
        if document_digest(value) not in rewritten:
            yield from (
                (role, (planned, attribute)) for role in named or [principal_pattern(value)]
            )


def _is_unknown_role(planned: ResourceChange, attribute: str) -> bool:
    is_role = (planned.type, attribute) == ("aws_lambda_function", "role")
    return is_role and value_at(planned.change.after_unknown, attribute) is True


def _is_bound_to_id(planned: ResourceChange, attribute: str) -> bool:
    """Whether AWS saves a role that is named there as its unique id, which a new role lacks."""
    is_policy = statements_of(text_at(planned.change.before, attribute))
    return bool(is_policy) or attribute in ("principal", "principal_arn", "grantee_principal")


def _has_variables(function: ResourceChange) -> bool:
    blocks = value_at(function.change.before, "environment")
    return any(value_at(block, "variables") for block in as_list(blocks))
