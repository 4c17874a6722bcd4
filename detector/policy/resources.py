"""The resources that a call was authorized against, as far as its record tells."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import msgspec
import orjson

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import ANY_SECRET_SUFFIX, SECRET_SUFFIX
from detector.policy.catalogue import is_known_action, resource_patterns
from detector.policy.documents import as_list
from detector.policy.patterns import AnyOf, any_pattern
from detector.util.nested import text_at

# By service: the parameter that names the resource, and what comes before the name in its ARN.
_NAMED_BY = {
    "dynamodb": ("tableName", "table/"),
    "ecr": ("repositoryName", "repository/"),
    "kinesis": ("streamName", "stream/"),
    "lambda": ("functionName", "function:"),
    "sqs": ("queueName", ""),
}
# These name another account's resource, and so change the ARN.
_OWNERS = ("registryId", "queueOwnerAWSAccountId")
_QUEUE = re.compile(r"https?://[^/]+/(\d{12})/([^/]+)")
_RANDOM_SUFFIX = re.compile(r".*-(?![a-z]{6})[A-Za-z\d]{6}")
_ENDS_LIKE_A_SUFFIX = re.compile(f"{ANY_SECRET_SUFFIX}$")
_FUNCTION = re.compile(r"(arn:.+:function:)?([\w-]+)(?::([\w$-]+))?")
_INVOKE = "lambda:InvokeFunction"
_S3_OBJECT = "arn:*:s3:::*/*"
_ACCESS_POINT = b":accesspoint/"
_REENCRYPT = "kms:ReEncrypt"


class _ObjectRequest(msgspec.Struct, gc=False, rename="camel"):
    bucket_name: str
    key: str
    version_id: None = None


_decode_object_requests = msgspec.json.Decoder(list[_ObjectRequest]).decode


def is_on_objects(action: str) -> bool:
    """Whether the action can be granted on an S3 object, as `s3:GetObject` can."""
    return is_known_action(action) and _S3_OBJECT in resource_patterns(action)


def read_of_copy(parameters: Any) -> dict[str, str]:
    """The parameters of the GetObject that an S3 copy implies, as far as its own tell."""
    source, _, version = text_at(parameters, "x-amz-copy-source").partition("?versionId=")
    bucket, _, key = unquote(source).removeprefix("/").partition("/")
    # A source behind an access point is an ARN, which names no bucket.
    read = {} if bucket.startswith("arn:") else {"bucketName": bucket, "key": key}
    return read | {"versionId": version} if version else read


def may_be_same_secret(one: str, other: str) -> bool:
    """Whether two ARNs may be of one secret, where either may lack the random suffix."""
    return ":secret:" in one and any(
        partial.removesuffix(SECRET_SUFFIX) in (full, _ENDS_LIKE_A_SUFFIX.sub("", full))
        for partial, full in ((one, other), (other, one))
    )


_FIRST_OF_KIND: dict[tuple[str, tuple[str, ...], bool], str] = {}


def stand_in_for(permission: str) -> str | None:
    """One permission for all whose resources are found alike, so that they can share a cache.

    None for a permission that acts on no particular resource.
    """
    service = permission.partition(":")[0]
    if not is_known_action(permission) or not (resource_patterns(permission) or service == "s3"):
        return None
    kind = service, resource_patterns(permission), permission.startswith((_REENCRYPT, _INVOKE))
    return _FIRST_OF_KIND.setdefault(kind, permission)


class ResourceFinder:
    """Finds the resources of one permission's calls. A guess would turn a doubt into an error."""

    def __init__(self, permission: str, caller: str, region: str | None) -> None:
        self._permission, self._region = permission, region
        self._service = permission.partition(":")[0]
        self._partition, _, _, self._account, _ = Arn.parse(caller)
        self._s3_prefix = f"arn:{self._partition}:s3:::"
        self._types = resource_patterns(permission) if is_known_action(permission) else None
        self._is_on_streams = any(":log-stream:" in pattern for pattern in self._types or ())
        self.reads_record = bool(self._types)
        """Whether `find` can give different calls different resources."""

    def find(self, parameters: dict[str, Any], listed: Any) -> list[str]:
        """The ARNs that a record's `requestParameters` and `resources` show, if any."""
        if self._types is None:
            return []
        if self._service == "s3":
            return self._in_s3(self._types, parameters, listed)
        if not self._types:
            return ["*"] if self._service == "ec2" else []
        if self._permission.startswith(_INVOKE) and (alias := self._alias(parameters)):
            return [alias]
        if self._names_another(parameters):
            return []
        # A record also lists what the call only touched, so each must be of a type that it acts on.
        arns = (text_at(resource, "ARN") for resource in as_list(listed))
        is_of_type = any_pattern(self._types).fullmatch
        return list(filter(is_of_type, arns)) or list(filter(is_of_type, self._named(parameters)))

    def uncut(self, kept: str | None) -> str | None:
        """What is known of a call's resource from the ARN that usage keeps of it."""
        if kept is None:
            return next(iter(self.find({}, None)), None)
        if self._service == "logs":  # Policies can tell `GROUP` from `GROUP:*`, which usage cannot.
            return AnyOf(f"{kept}:log-stream:*") if self._is_on_streams else None
        return AnyOf(f"{kept}/*") if _S3_OBJECT in (self._types or ()) else kept

    def find_objects(
        self, requests: Sequence[msgspec.Raw], listed: Sequence[msgspec.Raw]
    ) -> list[str] | None:
        """Each record's S3 object, from their JSON. None unless each names one, unversioned."""
        names_objects = self._service == "s3" and _S3_OBJECT in (self._types or ())
        if not names_objects or _ACCESS_POINT in b"".join(listed):
            return None
        try:
            decoded = _decode_object_requests(b"[%b]" % b",".join(requests))
        except (ValueError, RecursionError):
            return None
        prefix = self._s3_prefix
        found = [
            f"{prefix}{request.bucket_name}/{request.key}"
            for request in decoded
            if request.bucket_name and request.key
        ]
        return found if len(found) == len(requests) else None

    def _in_s3(self, types: tuple[str, ...], parameters: dict[str, Any], listed: Any) -> list[str]:
        prefix = self._s3_prefix
        if not types:
            return [f"{prefix}*"]
        bucket, key = parameters.get("bucketName"), parameters.get("key")
        # A call through an access point is authorized against that, and the record lists it.
        if not bucket or _ACCESS_POINT in orjson.dumps(listed):
            return []
        if _S3_OBJECT in types:
            return [f"{prefix}{bucket}/{key}" if key else AnyOf(f"{prefix}{bucket}/*")]
        return [f"{prefix}{bucket}"] if "arn:*:s3:::*" in types else []

    def _alias(self, parameters: dict[str, Any]) -> str | None:
        """The ARN of the alias or version that was invoked, if the request names one."""
        named = _FUNCTION.fullmatch(text_at(parameters, "functionName"))
        if not (named and (qualifier := named[3] or text_at(parameters, "qualifier"))):
            return None
        start = named[1] or self._arn("function:")
        return start and f"{start}{named[2]}:{qualifier}"

    def _names_another(self, parameters: dict[str, Any]) -> bool:
        """Whether the record's ARNs may not be those that the call was authorized against."""
        match self._service:
            case "dynamodb":
                return "indexName" in parameters
            case "kms":  # It lists the keys of both of its permissions.
                return self._permission.startswith(_REENCRYPT)
            case "lambda":  # It lists the function without its alias or version.
                name = text_at(parameters, "functionName").rpartition(":function:")[2]
                return ":" in name or bool(parameters.get("qualifier"))
            case "logs":  # A policy may have to name a group with `:*` after it.
                return any(":log-group:" in str(value) for value in parameters.values())
            case "sns":  # A subscription is authorized against its topic.
                return "subscriptionArn" in parameters
        return False

    def _named(self, parameters: dict[str, Any]) -> Iterator[str]:
        if secret := self._service == "secretsmanager" and text_at(parameters, "secretId"):
            if not secret.startswith("arn:"):
                yield self._arn(f"secret:{secret}{SECRET_SUFFIX}")
            elif _RANDOM_SUFFIX.fullmatch(secret):
                yield secret
            elif not _ENDS_LIKE_A_SUFFIX.search(secret):  # `db-backup` may be a whole name.
                yield secret + SECRET_SUFFIX
            return
        yield from (
            value
            for value in parameters.values()
            if isinstance(value, str) and value.startswith("arn:")
        )
        if queue := self._service == "sqs" and _QUEUE.fullmatch(text_at(parameters, "queueUrl")):
            yield self._arn(queue[2], queue[1])
        elif group := self._is_on_streams and text_at(parameters, "logGroupName"):
            stream = text_at(parameters, "logStreamName")
            arn = self._arn(f"log-group:{group}:log-stream:{stream or '*'}")
            yield arn if stream else AnyOf(arn)
        elif self._service in _NAMED_BY and parameters.keys().isdisjoint(_OWNERS):
            parameter, before = _NAMED_BY[self._service]
            if (name := text_at(parameters, parameter)) and ":" not in name:
                yield self._arn(before + name)

    def _arn(self, name: str, owner: str | None = None) -> str:
        """The ARN of a resource of the service, or nothing if the record lacks a part."""
        account = owner or self._account
        arn = f"arn:{self._partition}:{self._service}:{self._region}:{account}:{name}"
        return arn if self._region and account else ""
