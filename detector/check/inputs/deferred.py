"""The part of a policy that is known already, where a plan says only "known after apply".

One unknown ARN makes the whole document unknown. Its statements are still there to read: in the
`aws_iam_policy_document` that gives it, or in the configuration.
"""

import json
import re
from functools import partial
from typing import Any

from detector.check.inputs.hcl import attribute_text, template_text
from detector.check.inputs.plan import Change, Plan, ResourceChange, marked_paths
from detector.check.inputs.sources import Sources
from detector.check.inputs.unknowns import UNTIL_APPLY, evaluable, unknown
from detector.policy.documents import as_list
from detector.util.nested import text_at, value_at

_ELEMENTS = {
    "actions": "Action",
    "not_actions": "NotAction",
    "resources": "Resource",
    "not_resources": "NotResource",
}
_MERGED = ("source_policy_documents", "override_policy_documents", "source_json", "override_json")
_DOCUMENTS = ("policy", "assume_role_policy", "policy_document", "inline_policy", "content")


def fill_in_documents(plan: Plan, sources: Sources) -> None:
    """Gives each unknown policy in the plan its known part, with `${?...}` for the rest."""
    for planned in plan.changes:
        change = planned.change
        for attribute in _DOCUMENTS if planned.type.startswith("aws_") else ():
            is_unknown = value_at(change.after_unknown, attribute) is True
            if not is_unknown or value_at(change.after_sensitive, attribute):
                continue
            if document := evaluable(_known_part(plan, sources, planned, attribute) or ""):
                change.after = (change.after or {}) | {attribute: document}
                del change.after_unknown[attribute]


def _known_part(
    plan: Plan, sources: Sources, planned: ResourceChange, attribute: str
) -> str | None:
    if source := plan.only_document(planned, attribute):
        return _from_data_source(source.change)
    expression, resolve = plan.expression(planned, attribute), partial(_resolved, plan, planned)
    if template := text_at(expression, "constant_value"):
        return template_text(template, resolve)
    # A block that lacks what the plan says it refers to is not the one that was planned.
    block, references = sources.text_of(planned.address), value_at(expression, "references")
    is_planned = references and all(str(name).partition("[")[0] in block for name in references)
    return attribute_text(block, attribute, resolve) if is_planned else None


def _resolved(plan: Plan, planned: ResourceChange, reference: str) -> str:
    is_plain = re.fullmatch(r"[\w.-]+", reference)
    return plan.value_of(planned, reference) or (unknown(reference) if is_plain else UNTIL_APPLY)


def _from_data_source(change: Change) -> str | None:
    """The data source's document. None if it merges others, or a whole block of it is unknown."""
    values = _with_unknowns(change.after, change.after_unknown)
    blocks = as_list(value_at(values, "statement"))
    is_merged = any(value_at(values, name) for name in _MERGED)
    if is_merged or not blocks or any(marked_paths(change.after_sensitive)):
        return None
    try:
        statements = list(map(_statement, blocks))
    except ValueError:
        return None
    # `&{` is how this data source spells a policy variable.
    return json.dumps({"Version": "2012-10-17", "Statement": statements}).replace("&{", "${")


def _statement(block: Any) -> dict[str, Any]:
    statement: dict[str, Any] = {"Effect": value_at(_known(block), "effect") or "Allow"}
    for attribute, element in _ELEMENTS.items():
        if listed := as_list(value_at(block, attribute)):
            statement[element] = listed if listed[1:] else listed[0]
    for attribute, element in (("principals", "Principal"), ("not_principals", "NotPrincipal")):
        by_type: dict[str, list[Any]] = {}
        for principal in as_list(_known(value_at(block, attribute))):
            names = as_list(value_at(principal, "identifiers"))
            by_type.setdefault(_known(text_at(principal, "type")), []).extend(names)
        if by_type:
            statement[element] = "*" if "*" in by_type else by_type
    for condition in as_list(_known(value_at(block, "condition"))):
        test, key = _known(text_at(condition, "test")), text_at(condition, "variable")
        by_key = statement.setdefault("Condition", {}).setdefault(test, {})
        by_key.setdefault(key, []).extend(as_list(value_at(condition, "values")))
    return statement


def _known(value: Any) -> Any:
    """The value. Raises ValueError if it is unknown, or an item of it is."""
    if UNTIL_APPLY in as_list(value):
        raise ValueError
    return value


def _with_unknowns(value: Any, marks: Any) -> Any:
    """Puts a placeholder wherever `after_unknown` has a mark."""
    if marks is True:
        return UNTIL_APPLY
    if isinstance(value, dict) and isinstance(marks, dict):
        return {key: _with_unknowns(value.get(key), marks.get(key)) for key in value | marks}
    if isinstance(value, list) and isinstance(marks, list) and len(value) == len(marks):
        return list(map(_with_unknowns, value, marks))
    return value
