"""The rules that single services have for a statement, beyond which elements it may hold."""

import re
from collections.abc import Iterator
from typing import Any

from detector.policy.catalogue import actions_of
from detector.policy.documents import as_list
from detector.policy.finding import Cause, Diagnosis, Level, quoted
from detector.policy.syntax import child, items
from detector.policy.types import PolicyType

TOPIC_ACTION_FIX = (
    "List only actions on the topic itself, such as sns:Publish and sns:Subscribe, without "
    "wildcards. Move the others to an identity policy."
)

_ON_A_TOPIC = re.compile(
    r"sns:(Publish|Subscribe|Receive|DeleteTopic|(Add|Remove)Permission|[GS]etTopicAttributes"
    r"|(Get|Put)DataProtectionPolicy|ListSubscriptionsByTopic|ListTagsForResource)",
    re.IGNORECASE,
)
_PERHAPS_ON_A_TOPIC = ("sns:tagresource", "sns:untagresource", "sns:confirmsubscription")
_MOST_QUEUE_ACTIONS = 7


def _strings(statement: dict[str, Any], name: str) -> list[str]:
    return [value for value in as_list(statement.get(name)) if isinstance(value, str)]


def _check_bucket(path: str, statement: dict[str, Any]) -> Iterator[Diagnosis]:
    actions, resources = _strings(statement, "Action"), _strings(statement, "Resource")
    if not actions or not resources:
        return
    on_objects = any(re.fullmatch(r"s3:(Get|Put|Delete)Object\w*", action) for action in actions)
    on_bucket = any(re.fullmatch(r"s3:(List|Get|Put)Bucket\w*", action) for action in actions)
    if on_objects and not any(re.search(r"[/*]", resource) for resource in resources):
        detail, fix = "An action applies to objects, but Resource is the bucket.", "Add /* to it."
    elif on_bucket and all("/" in resource for resource in resources):
        detail, fix = "An action applies to the bucket, but Resource is objects.", "Add the bucket."
    else:
        return
    yield Diagnosis(Cause.INVALID_RESOURCE, detail, fix, child(path, "Resource"), level="warning")


def _check_topic(path: str, statement: dict[str, Any]) -> Iterator[Diagnosis]:
    for place, action in items(child(path, "Action"), statement.get("Action")):
        if isinstance(action, str) and action.count(":") == 1 and not _ON_A_TOPIC.fullmatch(action):
            service, _, name = action.lower().partition(":")
            # Reports differ on wildcards, and the catalogue lags behind new actions.
            is_refused = name in actions_of(service) and action.lower() not in _PERHAPS_ON_A_TOPIC
            level: Level = "error" if is_refused else "warning"
            detail = f"{quoted(action)} is not one of the actions that a topic policy takes."
            yield Diagnosis(Cause.INVALID_ACTION, detail, TOPIC_ACTION_FIX, place, level=level)
    if len(set(_strings(statement, "Resource"))) > 1:
        detail = "A statement of a topic policy must apply to a single resource."
        fix = "Give each topic a policy of its own, which names only that topic."
        yield Diagnosis(Cause.INVALID_RESOURCE, detail, fix, child(path, "Resource"), (), "warning")


def _check_queue(path: str, statement: dict[str, Any]) -> Iterator[Diagnosis]:
    actions, where = _strings(statement, "Action"), child(path, "Action")
    if len(actions) > _MOST_QUEUE_ACTIONS:
        detail = f"The statement has {len(actions)} actions; SQS's quota is {_MOST_QUEUE_ACTIONS}."
        yield Diagnosis(Cause.TOO_LARGE, detail, "Split it in two.", where, level="warning")
    for place, action in items(where, statement.get("Action")):
        if isinstance(action, str) and ":" in action and not action.lower().startswith("sqs:"):
            detail = f"{quoted(action)} is in a queue policy, which is for sqs: actions."
            fix = "Move it to a permissions policy."
            yield Diagnosis(Cause.INVALID_ACTION, detail, fix, place, level="warning")


def _check_resource_control(path: str, statement: dict[str, Any]) -> Iterator[Diagnosis]:
    if statement.get("Effect") == "Allow":
        detail = "A resource control policy of your own can only deny."
        fix = "Write a Deny, with the exceptions in its condition."
        yield Diagnosis(Cause.SYNTAX, detail, fix, child(path, "Effect"))
    if statement.get("Principal", "*") not in ("*", {"AWS": "*"}, {"AWS": ["*"]}):
        detail = 'The principal of a resource control policy must be "*".'
        fix = "Choose principals with a condition on aws:PrincipalArn."
        yield Diagnosis(Cause.INVALID_PRINCIPAL, detail, fix, child(path, "Principal"))


CHECKS = {
    PolicyType.BUCKET: _check_bucket,
    PolicyType.TOPIC: _check_topic,
    PolicyType.QUEUE: _check_queue,
    PolicyType.RCP: _check_resource_control,
}
