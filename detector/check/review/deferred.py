"""The policy that an `aws_iam_policy_document` will give when it is read during the apply.

Terraform defers that data source as soon as it refers to any resource that changes, though the plan
still has most of its statements.
"""

import json
from typing import Any

from detector.check.inputs.plan import Change, marked_paths
from detector.check.inputs.unknowns import unknown
from detector.policy.documents import as_list
from detector.util.nested import value_at

_ELEMENTS = {
    "actions": "Action",
    "not_actions": "NotAction",
    "resources": "Resource",
    "not_resources": "NotResource",
}
_MERGED = ("source_policy_documents", "override_policy_documents", "source_json", "override_json")
_UNKNOWN = unknown("until apply")


def deferred_document(change: Change) -> str | None:
    """None if more is unknown than resources and the values of conditions."""
    values = _with_unknowns(change.after, change.after_unknown)
    blocks = as_list(value_at(values, "statement"))
    is_merged = any(value_at(values, each) for each in _MERGED)
    if is_merged or not blocks or any(marked_paths(change.after_sensitive)):
        return None
    try:
        statements = list(map(_statement, blocks))
    except ValueError:
        return None
    # `&{` is how this data source spells a policy variable.
    return json.dumps({"Version": "2012-10-17", "Statement": statements}).replace("&{", "${")


def _statement(block: Any) -> dict[str, Any]:
    statement = {"Effect": _known(value_at(_known(block), "effect") or "Allow")}
    for attribute, element in _ELEMENTS.items():
        if listed := value_at(block, attribute):
            statement[element] = listed if "Resource" in element else _known(listed)
    for attribute, element in (("principals", "Principal"), ("not_principals", "NotPrincipal")):
        for each in as_list(_known(value_at(block, attribute))):
            names = as_list(_known(value_at(_known(each), "identifiers")))
            statement.setdefault(element, {}).setdefault(str(value_at(each, "type")), []).extend(
                names
            )
    for each in as_list(_known(value_at(block, "condition"))):
        test, key = (str(_known(value_at(_known(each), name))) for name in ("test", "variable"))
        by_key = statement.setdefault("Condition", {}).setdefault(test, {})
        by_key.setdefault(key, []).extend(as_list(value_at(each, "values")))
    return statement


def _known(value: Any) -> Any:
    """Raises ValueError if the value, or an item of it, is unknown."""
    if _UNKNOWN in as_list(value):
        raise ValueError
    return value


def _with_unknowns(value: Any, marks: Any) -> Any:
    """Puts a placeholder wherever `after_unknown` has a mark."""
    if marks is True:
        return _UNKNOWN
    if isinstance(value, dict) and isinstance(marks, dict):
        return {key: _with_unknowns(value.get(key), marks.get(key)) for key in value | marks}
    if isinstance(value, list) and isinstance(marks, list) and len(value) == len(marks):
        return list(map(_with_unknowns, value, marks))
    return value
