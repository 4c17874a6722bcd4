"""Edits of a queue's or topic's policy by label, as AddPermission and RemovePermission make."""

import re
from collections.abc import Collection
from typing import Any

import orjson
from msgspec import Struct

from detector.cloudtrail.call import Call
from detector.cloudtrail.event import partition_of
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.policy.documents import as_list, parse_document
from detector.policy.statements import statements_of
from detector.util.nested import text_at

EMPTY_POLICY = '{"Version":"2012-10-17","Statement":[]}'
_ACCOUNT = re.compile(r"\d{12}")


class Edit(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A change to the statement whose `Sid` is `label`. Stored by position."""

    label: str
    adds: bool
    added: str | None = None
    """A policy of the added statement alone, or None if the event does not give it."""


def edited(document: str | None, edits: Collection[Edit]) -> str | None:
    """The document after these edits, one a label. None if the document or an edit is unknown."""
    are_known = all(edit.label and (edit.added or not edit.adds) for edit in edits)
    if document is None or statements_of(document) is None or not are_known:
        return None
    labels, before = {edit.label for edit in edits}, _statements(document)
    after = [statement for statement in before if text_at(statement, "Sid") not in labels]
    after += [statement for edit in edits if edit.added for statement in _statements(edit.added)]
    return document if after == before else _with_statements(document, after)


def has_label(document: str, label: str) -> bool:
    return any(text_at(statement, "Sid") == label for statement in _statements(document))


def policy_added_by(call: Call) -> str | None:
    """A policy of the statement that an AddPermission writes, or None if the event lacks a part."""
    # SQS and SNS name the lists differently, and CloudTrail spells `AWS` as `aWS`.
    request = {key.lower(): value for key, value in call.parameters.items()}
    accounts = as_list(request.get("awsaccountids") or request.get("awsaccountid"))
    actions = as_list(request.get("actions") or request.get("actionname"))
    partition = partition_of(call.to_event())
    resource = text_at(request, "topicarn") or _queue_arn(call, partition)
    are_accounts = accounts and all(_ACCOUNT.fullmatch(str(account)) for account in accounts)
    are_actions = actions and all(isinstance(action, str) for action in actions)
    if not (resource and are_accounts and are_actions):
        return None
    statement = {
        "Sid": text_at(request, "label"),
        "Effect": "Allow",
        "Principal": {"AWS": [f"arn:{partition}:iam::{account}:root" for account in accounts]},
        "Action": [f"{call.service.upper()}:{action}" for action in actions],
        "Resource": resource,
    }
    return _with_statements(EMPTY_POLICY, [statement])


def _queue_arn(call: Call, partition: str) -> str | None:
    """A queue's URL ends in its account and its name."""
    rest, _, name = text_at(call.parameters, "queueUrl").rstrip("/").rpartition("/")
    account = rest[-12:] if _ACCOUNT.fullmatch(rest[-12:]) else call.account
    queue = RESOURCE_TYPES["queue"]
    return name and account and call.region and queue.arn(name, partition, call.region, account)


def _statements(document: str) -> list[Any]:
    parsed = parse_document(document)
    return as_list(parsed.get("Statement")) if isinstance(parsed, dict) else []


def _with_statements(document: str, statements: list[Any]) -> str:
    return orjson.dumps(parse_document(document) | {"Statement": statements}).decode()
