"""What a plan's replacements break, in resources whose grants the review does not compare."""

from collections.abc import Iterator

from detector.check.inputs.plan import Plan, ResourceChange
from detector.check.inputs.report import Finding
from detector.check.review.risks import access_gap, still_named
from detector.policy.documents import as_list, document_digest
from detector.policy.finding import Diagnosis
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
# AWS saves a role in these attributes, and in a policy's Principal, as the role's unique id.
_PRINCIPAL_ATTRIBUTES = ("principal", "principal_arn", "grantee_principal")


def replacement_findings(plan: Plan) -> Iterator[Finding]:
    for planned in plan.changes:
        if _leaves_gap(planned):
            yield Finding(access_gap(planned.address, "the grant"), planned.address)
    if replaced := _replaced_roles(plan):
        staying = (r for r in (*plan.changes, *plan.others) if r.mode == "managed" and _stays(r))
        rewritten = _rewritten_policies(plan)
        naming = grouped(pair for planned in staying for pair in _roles_named(planned, rewritten))
        for old, new in replaced:
            if diagnosis := _still_named(old, new, naming):
                role = f"role/{text_at(old.change.before, 'name')}"
                yield Finding(diagnosis, new.address, principal=role)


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


def _replaced_roles(plan: Plan) -> list[tuple[ResourceChange, ResourceChange]]:
    """Each role that is deleted, with the one that is created at its address or under its name."""
    roles = [planned for planned in plan.changes if planned.type == "aws_iam_role"]
    created = {text_at(r.change.after, "name"): r for r in roles if "create" in r.change.actions}
    pairs = (
        (old, old if "create" in old.change.actions else created.get(_name_before(old)))
        for old in roles
        if "delete" in old.change.actions and _name_before(old)
    )
    return [(old, new) for old, new in pairs if new]


def _name_before(role: ResourceChange) -> str:
    return text_at(role.change.before, "name")


def _stays(planned: ResourceChange) -> bool:
    return planned.change.actions in (["no-op"], ["update"])


def _rewritten_policies(plan: Plan) -> set[str]:
    """The policies that are saved again. A bucket, queue or key shows its old one meanwhile."""
    changes = (planned.change for planned in plan.changes if planned.type.endswith("_policy"))
    pairs = ((text_at(change.before, "policy"), change) for change in changes)
    return {document_digest(text) for text, change in pairs if change.actions != ["no-op"]}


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


def _still_named(
    old: ResourceChange, new: ResourceChange, naming: dict[str, list[tuple[ResourceChange, str]]]
) -> Diagnosis | None:
    keeps_name = text_at(new.change.after, "name") == _name_before(old)
    stale, functions = [], []
    for planned, attribute in naming.get(principal_pattern(text_at(old.change.before, "arn")), ()):
        value = text_at(planned.change.before, attribute)
        if not keeps_name:
            stale += [] if _is_unknown_role(planned, attribute) else [planned.address]
        elif attribute in _PRINCIPAL_ATTRIBUTES or statements_of(value):
            stale.append(planned.address)
        elif planned.type == "aws_lambda_function" and _has_variables(planned):
            functions.append(planned.address)
    role = f"role/{_name_before(old)}"
    return still_named(role, stale, functions) if stale or functions else None


def _has_variables(function: ResourceChange) -> bool:
    blocks = value_at(function.change.before, "environment")
    return any(value_at(block, "variables") for block in as_list(blocks))
