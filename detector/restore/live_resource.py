"""What a resource holds now in the place of a lost item."""

import json
import re
from enum import Enum, auto
from typing import Any

from botocore.exceptions import ClientError

from detector.policy.documents import same_document
from detector.policy.statements import statements_of
from detector.recovery.calls import RestoreCall
from detector.restore.account import Account
from detector.sources.aws import is_not_found
from detector.util.nested import value_at

_VERB = re.compile(r"[A-Z][a-z]+")
_VERBS_THAT_ONLY_ADD = ("Add", "Associate", "Attach", "Authorize", "Create", "Register")


class Found(Enum):
    STILL_LOST = auto()
    BACK = auto()
    NEWER = auto()
    UNREADABLE = auto()


def compared(current: str | None, call: RestoreCall) -> Found:
    """How the document that is in place stands to the one that the call would write."""
    if current and call.document and _is_equivalent(current, call.document):
        return Found.BACK
    is_as_left = not current or (call.left and _is_equivalent(current, call.left))
    return Found.STILL_LOST if is_as_left else Found.NEWER


async def look_at(account: Account, call: RestoreCall) -> Found:
    try:
        return await (_by_rule if call.read else _by_name)(account, call)
    except ClientError as error:
        if is_not_found(error):
            return Found.STILL_LOST
        raise


async def _by_rule(account: Account, call: RestoreCall) -> Found:
    assert call.read is not None
    answer = await account.call(call.read.call, call.read.parameters, call.region)
    value = value_at(answer, *call.read.path.split("."))
    if call.document:
        return compared(_as_text(value), call)
    return Found.BACK if json.dumps(call.item) in (_as_text(value) or "") else Found.STILL_LOST


async def _by_name(account: Account, call: RestoreCall) -> Found:
    """Reads with the call's twin, such as GetBucketPolicy for PutBucketPolicy."""
    service, _, operation = (call.call or "").partition(":")
    model = (await account.client(service, call.region)).meta.service_model
    name = _VERB.sub("Get", operation, count=1)
    twin = model.operation_model(name) if name in model.operation_names else None
    takes, gives = (twin.input_shape, twin.output_shape) if twin else (None, None)
    if not (takes and gives and set(takes.required_members) <= call.parameters.keys()):
        return Found.STILL_LOST if operation.startswith(_VERBS_THAT_ONLY_ADD) else Found.UNREADABLE
    asked = {key: value for key, value in call.parameters.items() if key in takes.members}
    answer = await account.call(f"{service}:{name}", asked, call.region)
    written = {k: v for k, v in call.parameters.items() if k in gives.members and k not in asked}
    if key := next((key for key, value in written.items() if value == call.document), None):
        return compared(_as_text(answer.get(key)), call)
    if written and not any(answer.get(key) for key in written):
        return Found.STILL_LOST
    is_same = written and all(answer.get(key) == value for key, value in written.items())
    return Found.BACK if is_same else Found.NEWER


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def _is_equivalent(one: str, other: str) -> bool:
    """S3, SQS and others give a policy back in their own spelling."""
    ones, others = statements_of(one), statements_of(other)
    return set(ones) == set(others) if ones and others else same_document(one, other)
