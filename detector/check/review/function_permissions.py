"""A Lambda permission, as the statement that it puts in its function's policy."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import orjson

from detector.access.grants import GrantKind
from detector.check.inputs.unknowns import evaluable
from detector.check.review.model import PlannedGrant, unknown_document
from detector.cloudtrail.arn import Arn

_FUNCTION = re.compile(r"(?:.*:function:)?([^:]*)(?::(.*))?", re.DOTALL)
# By setting, the operator and the key of the condition that it becomes.
_CONDITIONS = {
    "sourcearn": ("ArnLike", "aws:SourceArn"),
    "sourceaccount": ("StringEquals", "aws:SourceAccount"),
    "principalorgid": ("StringEquals", "aws:PrincipalOrgID"),
    "eventsourcetoken": ("StringEquals", "lambda:EventSourceToken"),
    "functionurlauthtype": ("StringEquals", "lambda:FunctionUrlAuthType"),
}


def permission_grants(
    account: str | None, functions: list[str], ids: list[str], get: Callable[[str], Any]
) -> Iterator[PlannedGrant]:
    """The grant of each function, by name or ARN. `get` reads a setting by its plain name."""
    for function in functions:
        parts = _FUNCTION.fullmatch(function)
        assert parts
        name, qualifier = parts[1], parts[2] or get("qualifier")
        # Each alias has a policy of its own. What the change does not say of the ARN is left open.
        alias, region = f":{qualifier}" if qualifier else "", Arn.parse(function).region
        resource = f"*:{region}:*" if region else "*"
        document = _document(f"{resource}:function:{name}{alias}", get)
        for statement_id in ids:
            yield PlannedGrant(
                account,
                f"function/{name}",
                GrantKind.FUNCTION_PERMISSION,
                f"{statement_id} for {qualifier}" if qualifier else statement_id,
                evaluable(document) or unknown_document(statement_id),
            )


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
