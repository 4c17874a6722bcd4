"""The resources that a call was authorized against, as far as its record tells."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from detector.policy.catalogue import is_known_action, resource_patterns
from detector.policy.documents import as_list
from detector.policy.patterns import matches
from detector.util.nested import text_at

SECRET_SUFFIX = "-??????"
"""Ends the ARN of a secret that was asked for by name. AWS appends six random characters."""

# By service: the parameter that names the resource, and what comes before the name in its ARN.
_NAMED_BY = {
    "dynamodb": ("tableName", "table/"),
    "ecr": ("repositoryName", "repository/"),
    "kinesis": ("streamName", "stream/"),
    "lambda": ("functionName", "function:"),
    "sqs": ("queueName", ""),
}
_QUEUE_URL = re.compile(r"https?://[^/]+/(\d{12})/([^/]+)")
_RANDOM_SUFFIX = re.compile(r".*-(?![a-z]{6})[A-Za-z\d]{6}")

_Arn = Callable[..., str]


def resources_of(permission: str, record: dict[str, Any], caller: str) -> list[str]:
    """Empty if the record does not say. A guess would turn a doubt into a false error."""
    if not is_known_action(permission):
        return []
    service, parameters = permission.partition(":")[0], record.get("requestParameters")
    parameters = parameters if isinstance(parameters, dict) else {}
    listed = [text_at(each, "ARN") for each in as_list(record.get("resources"))]
    _, partition, _, _, account, *_ = caller.split(":")
    patterns = resource_patterns(permission)
    if service == "s3":
        return _in_s3(f"arn:{partition}:s3:::", patterns, parameters, listed)
    if not patterns:
        return ["*"] if service == "ec2" else []

    def arn(name: str, owner: str = account) -> str:
        return f"arn:{partition}:{service}:{record.get('awsRegion')}:{owner}:{name}"

    named = list(_in_request(service, parameters, arn)) if record.get("awsRegion") else []
    # A record also lists what the call only touched, so each must be of a type that it acts on.
    for candidates in (listed, named):
        if found := [e for e in candidates if any(matches(each, e) for each in patterns)]:
            return [] if service == "dynamodb" and "indexName" in parameters else found
    return []


def _in_s3(
    prefix: str, patterns: tuple[str, ...], parameters: dict[str, Any], listed: list[str]
) -> list[str]:
    if not patterns:
        return [f"{prefix}*"]
    bucket, key = text_at(parameters, "bucketName"), text_at(parameters, "key")
    if not bucket or any(":accesspoint/" in each for each in listed):
        return []
    if "arn:*:s3:::*/*" in patterns:
        return [f"{prefix}{bucket}/{key}"] if key else []
    return [prefix + bucket] if "arn:*:s3:::*" in patterns else []


def _in_request(service: str, parameters: dict[str, Any], arn: _Arn) -> Iterator[str]:
    if secret := service == "secretsmanager" and text_at(parameters, "secretId"):
        if not secret.startswith("arn:"):
            yield arn(f"secret:{secret}{SECRET_SUFFIX}")
        elif _RANDOM_SUFFIX.fullmatch(secret):
            yield secret
        return
    yield from (e for e in parameters.values() if isinstance(e, str) and e.startswith("arn:"))
    if queue := _QUEUE_URL.fullmatch(text_at(parameters, "queueUrl")):
        yield arn(queue[2], queue[1])
    if service == "logs" and (stream := text_at(parameters, "logStreamName")):
        yield arn(f"log-group:{text_at(parameters, 'logGroupName')}:log-stream:{stream}")
    parameter, before = _NAMED_BY.get(service, ("", ""))
    # These name another account's resource, or a version, and so change the ARN.
    is_plain = not parameters.keys() & {"registryId", "queueOwnerAWSAccountId", "qualifier"}
    if is_plain and (name := text_at(parameters, parameter)) and ":" not in name:
        yield arn(before + name)
