"""A Lambda permission, as the statement that it puts in its function's policy."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import orjson

from detector.access.grants import GrantKind
from detector.check.inputs.unknowns import evaluable
from detector.check.review.model import Grants, PlannedGrant, by_place, unknown_document

# An unknown value may hold colons of its own.
_FUNCTION = re.compile(r"(?:.*:function:)?((?:\$\{[^}]*\}|[^:])*+):?(.*)", re.DOTALL)
_REGION = re.compile(r":lambda:([a-z\d-]+):")
# By setting, the operator and the key of the condition that it becomes.
_CONDITIONS = {
    "sourcearn": ("ArnLike", "aws:SourceArn"),
    "sourceaccount": ("StringEquals", "aws:SourceAccount"),
    "principalorgid": ("StringEquals", "aws:PrincipalOrgID"),
    "eventsourcetoken": ("StringEquals", "lambda:EventSourceToken"),
    "functionurlauthtype": ("StringEquals", "lambda:FunctionUrlAuthType"),
}


class Function(NamedTuple):
    name: str
    qualifier: str = ""
    """An alias or a version. Each has a policy of its own."""
    region: str = ""

    @classmethod
    def parse(cls, text: str) -> "Function":
        """The function that `f`, `f:live` or an ARN names."""
        parts, region = _FUNCTION.match(text), _REGION.search(text)
        assert parts
        return cls(parts[1], parts[2], region[1] if region else "")


def permission_grants(
    account: str | None, functions: list[Function], ids: list[str], get: Callable[[str], Any]
) -> Grants:
    """The permission's grant on each function. `get` reads a setting by its plain name."""
    grants = []
    for (name, qualifier, region), statement_id in product(functions, ids):
        qualifier = qualifier or get("qualifier")
        # What the change does not say of the ARN is left open.
        resource = ("*", region and f"{region}:*", "function", name, qualifier)
        document = _document(":".join(map(str, filter(None, resource))), get)
        label = f"{statement_id} for {qualifier}" if qualifier else statement_id
        known = evaluable(document) or unknown_document(statement_id)
        kind = GrantKind.FUNCTION_PERMISSION
        grants.append(PlannedGrant(account, f"function/{name}", kind, label, known))
    return by_place(*grants)


def _document(resource: str, get: Callable[[str], Any]) -> str:
    condition: dict[str, dict[str, str]] = {}
    for setting, (operator, key) in _CONDITIONS.items():
        if value := get(setting):
            condition.setdefault(operator, {})[key] = str(value)
    statement = {
        "Effect": "Allow",
        "Principal": str(get("principal")),
        "Action": str(get("action")),
        "Resource": resource,
        "Condition": condition,
    }
    return orjson.dumps({"Version": "2012-10-17", "Statement": statement}).decode()
