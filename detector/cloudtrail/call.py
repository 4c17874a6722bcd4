"""One CloudTrail record, and the facts derived from it."""

import re
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.error_codes import DENIAL_CODES, is_throttling, normalise_error_code
from detector.cloudtrail.event import Event
from detector.cloudtrail.services import action_of
from detector.cloudtrail.subjects import (
    PRINCIPAL_KINDS,
    subject_name,
    subject_of_arn,
    target_in_message,
    target_in_request,
)
from detector.cloudtrail.tools import tool_of

READ_VERB = re.compile(
    r"(Batch|Admin)?(Get|List|Describe|Head|Lookup|Search|Query|Scan|Select|Check|Test|Validate"
    r"|Simulate|Preview|Estimate|Filter|View|Decrypt|Encrypt|Verify|GenerateDataKey|AssumeRole)"
    r"(?![a-z])"
)
# These requests name a key store and a mobile app, which would pass for a key and a topic.
_WITHOUT_TARGET = ("kms:CreateKey", "sns:CreatePlatformApplication")
_SECRET_MISSING = re.compile("(marked|scheduled) for deletion")
_DOCUMENT_PARAMETERS = ("policyDocument", "assumeRolePolicyDocument", "bucketPolicy", "policy")


class CallSignature(NamedTuple):
    """The fields that say whether a record is worth parsing in full."""

    event_source: str
    event_name: str
    error_code: str | None
    read_only: bool | None


class Call:
    """A CloudTrail record whose id, time, account and signature the reader has checked.

    Any other field of the wrong type reads as absent.
    """

    __slots__ = (
        *("record", "id", "time", "account", "signature", "action", "service", "region"),
        *("error_code", "error_message", "parameters", "caller", "session", "_identity", "_target"),
    )

    def __init__(self, record: dict[str, Any], event_id: str, time: int, account: str | None):
        self.record = record
        self.id = event_id
        self.time = time
        self.account = account
        source, name = record.get("eventSource") or "", record["eventName"]
        code = record.get("errorCode") or None
        self.signature = (source, name, code, record.get("readOnly"))
        self.action, self.service, self.error_code = _names(source, name, code)
        self.region = _text(record, "awsRegion")
        self.error_message = code and (
            _text(record, "errorMessage") or _message_in_response(record)
        )
        self.parameters = _mapping(record, "requestParameters")
        self._target = None if self.action in _WITHOUT_TARGET else ""  # Empty until it is read.
        self._identity = _mapping(record, "userIdentity")
        self.caller, self.session = _identify(self._identity)

    def to_event(self) -> Event:
        record, parameters, identity = self.record, self.parameters, self._identity
        return Event(
            id=self.id,
            time=self.time,
            action=self.action,
            caller=self.caller,
            session=self.session,
            tool=self.tool,
            region=self.region,
            request_id=_text(record, "requestID"),
            error_code=self.error_code,
            error_message=self.error_message,
            document=self.document,
            policy_arn=_text(parameters, "policyArn"),
            source_identity=_text(identity.get("sessionContext"), "sourceIdentity"),
            on_behalf_of=_text(identity.get("onBehalfOf"), "userId"),
            in_console=self.in_console,
        )

    def listed(self, field: str) -> list[str]:
        """One field of each of the record's `resources`, such as `ARN`."""
        found = self.record.get("resources")
        return [_text(item, field) or "" for item in (found if type(found) is list else [found])]

    @property
    def in_console(self) -> bool:
        return self.record.get("sessionCredentialFromConsole") in ("true", True)

    @property
    def tool(self) -> str | None:
        return tool_of(_text(self.record, "userAgent") or "")

    @property
    def failed(self) -> bool:
        return self.error_code is not None

    @property
    def denied(self) -> bool:
        return self.error_code in DENIAL_CODES

    @property
    def throttled(self) -> bool:
        return is_throttling(self.error_code)

    @property
    def write(self) -> bool:
        read_only = self.record.get("readOnly")
        if isinstance(read_only, bool):
            return not read_only
        return not READ_VERB.match(self.record["eventName"])

    @property
    def management(self) -> bool:
        category = _text(self.record, "eventCategory") or "Management"
        return category == "Management" and self.record.get("managementEvent") is not False

    @property
    def target(self) -> str | None:
        if self._target == "":
            requested = target_in_request(self.service, self.parameters)
            self._target = requested or target_in_message(self.service, self.error_message or "")
        return self._target

    @property
    def principal(self) -> str | None:
        target = self.target
        return target if target and target.startswith(PRINCIPAL_KINDS) else None

    @property
    def subject(self) -> str:
        caller = self.caller or "unknown"
        return self.target or subject_of_arn(caller) or caller

    @property
    def target_missing(self) -> bool:
        """Whether the call failed because the thing that it acts on does not exist."""
        code, message = self.error_code or "", self.error_message or ""
        if code == "NoSuchEntity":
            # An attach names two things, and only the message says which one is missing.
            attaches = self.action.startswith("iam:Attach")
            return not attaches or (bool(message) and ":policy/" not in message)
        if self.service == "secretsmanager":  # Its messages do not name the secret.
            return code == "ResourceNotFound" or bool(_SECRET_MISSING.search(message))
        if code.endswith("NotFound") and (target := self.target):
            return subject_name(target) in message
        return code == "NoSuchBucket"

    @property
    def policy(self) -> str | None:
        """An inline policy's name, or a managed policy's ARN."""
        return _text(self.parameters, "policyName") or _text(self.parameters, "policyArn")

    @property
    def document(self) -> str | None:
        for name in _DOCUMENT_PARAMETERS:
            if name in self.parameters and (value := self.parameters[name]):
                return document_text(value)
        return None


@lru_cache(maxsize=8192)
def _names(source: str, name: str, code: str | None) -> tuple[str, str, str | None]:
    """A signature's action, service and error code, as rules spell them."""
    action = action_of(source, name)
    return action, action.partition(":")[0], code and normalise_error_code(code)


def document_text(value: Any) -> str | None:
    """A document as text. CloudTrail gives it as a string, URL-encoded, or as an object."""
    if value and isinstance(value, str):
        return unquote(value) if value[:3].upper() == "%7B" else value
    return orjson.dumps(value).decode() if value and isinstance(value, dict | list) else None


def _message_in_response(record: dict[str, Any]) -> str | None:
    """The error message of services such as GuardDuty, which put it in the response."""
    response = record.get("responseElements")
    return _text(response, "message") or _text(response, "Message")


def _identify(identity: dict[str, Any]) -> tuple[str | None, str | None]:
    """The caller and its session name. A session is named by its role, which outlasts retries."""
    arn, context = _text(identity, "arn"), identity.get("sessionContext")
    issuer = _text(context.get("sessionIssuer"), "arn") if type(context) is dict else None
    if arn and ":assumed-role/" in arn:
        return issuer or str(Arn.parse(arn).assumed_role or arn), arn.rpartition("/")[2]
    names = (_text(identity, key) for key in ("userName", "invokedBy", "principalId"))
    return issuer or arn or next(filter(None, names), None), None


def _text(mapping: Any, key: str) -> str | None:
    if type(mapping) is dict and type(value := mapping.get(key)) is str:
        return value or None
    return None


def _mapping(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    value = mapping.get(key)
    return value if type(value) is dict else {}
