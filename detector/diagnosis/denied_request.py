"""Who was denied what, as far as a message and the SDK's words around it say."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.services import partition_of_region
from detector.cloudtrail.subjects import resource_in_message
from detector.diagnosis.refusal import Captured, Refusal
from detector.policy.authorization import permission_name
from detector.util.yamlfile import convert, read_yaml

_FILE = Path(__file__).with_name("services.yaml")
_CALLER = re.compile(r"\bUser: (arn:\S{1,300}\w|anonymous)")
_ACTION = re.compile(r"ot authorized to perform:? ([\w-]{1,60}:\w{1,100})")
_REASON = re.compile(
    r"because ?no ?(?P<lacking>[a-z -]{1,40}?) ?allows"
    r"|(?:with an |due to an )?explicit ?deny"
    r"(?: ?in ?(?:an|a|the) ?(?P<denying>[a-z -]{1,30}?(?:policy|boundary))"
    r"(?:: (?P<policy>arn:[\w:/+=,.@-]{1,300}\w))?)?",
    re.IGNORECASE,
)
# How the SDKs for Java, Ruby, .NET and JavaScript name the service.
_SERVICE = re.compile(
    r"\(Service: (?:Amazon|AWS)? ?(\w{1,40})|\.services\.(\w{1,40})\.model\."
    r"|A(?:ws|WS)::(\w{1,40})::Errors|Amazon\.(\w{1,40})\.(?:Model\.)?\w{1,80}Exception"
    r"|@aws-sdk/client-([\w-]{1,40})|aws-sdk/lib/services/(\w{1,40})\.js"
)
_ONLY_S3 = re.compile(
    r"""(?i)host ?id(?:>|"?: ["']?)\w|extended[ _]?request[ _]?id"?: ["']?(?!undef)\w"""
    r"|s3fs/"
)
_JAVASCRIPT_CALL = re.compile(
    r"(?:de_|Aws_(?:restXml|restJson1|json1_\d|query))([A-Z]\w{1,60}?)CommandError"
)
_S3_URL = re.compile(r"s3a?://([a-z0-9.-]{3,63})")
_QUEUE_URL = re.compile(r"https://sqs\.([a-z0-9-]{1,30})\.[a-z.]{1,30}/(\d{12})/([\w.-]{0,79}\w)")
_SNS_DELIVERY = re.compile(r"providerResponse|sqsRequestId")
# A URL that stands further before the message may be that of an earlier call.
_URL_REACH = 300


class CallSuspect(Struct, frozen=True, forbid_unknown_fields=True):
    calls: str
    """A pattern for the actions, without their prefix, that it can deny."""
    words: str = field(name="is")


class Service(Struct, frozen=True, forbid_unknown_fields=True):
    """A row of `services.yaml`."""

    calls: str = ""
    """A pattern for the operations that show the service, since boto3 and the CLI name no more."""
    names: tuple[str, ...] = ()
    """What SDKs call it besides its prefix, in lower case."""
    policy: str = "resource-based policy"
    suspects: tuple[str | CallSuspect, ...] = ()
    """What else can deny its calls, likeliest first."""


class DeniedRequest(NamedTuple):
    """A call that was denied. A field is empty if the text does not say."""

    caller: str = ""
    action: str = ""
    """The action as IAM names it, or the bare operation if its service is not known."""
    resource: str = ""
    prefix: str = ""
    reason: str = ""
    """AWS's words, such as `because no session policy allows`."""

    @property
    def service(self) -> Service:
        return _services().get(self.prefix, Service())

    @property
    def blame(self) -> dict[str, str]:
        """The kind of policy that is `lacking` or `denying`, and the ARN of a denying `policy`."""
        match = _REASON.match(self.reason)
        return match.groupdict("") if match else {}

    def suspects(self) -> list[str]:
        """The service's own suspects for this action, or all of them if that is not known."""
        name = self.action.partition(":")[2]
        return [
            suspect if isinstance(suspect, str) else suspect.words
            for suspect in self.service.suspects
            if isinstance(suspect, str)
            or not name
            or re.fullmatch(suspect.calls, name, re.IGNORECASE)
        ]

    def message(self) -> str:
        """The denial as AWS words it in full, with nothing else of the text."""
        who = self.caller and f"User: {self.caller}"
        where = self.resource and f"on resource: {self.resource}"
        parts = [who, f"is not authorized to perform: {self.action}", where, self.reason]
        return " ".join(filter(None, parts))


def denied_request(refusal: Refusal, captured: Captured) -> DeniedRequest:
    message, text = refusal.message, refusal.context + refusal.message
    action = captured.get("action") or _first(_ACTION, message)
    if not action:
        action = refusal.action or _first(_JAVASCRIPT_CALL, message)
        if action and ":" not in action and (prefix := _prefix_of(action, text)):
            action = f"{prefix}:{action}"
        action = permission_name(action) if ":" in action else action
    prefix = action.partition(":")[0].lower() if ":" in action else _prefix_of(action, text)
    caller = captured.get("caller") or _first(_CALLER, message) or refusal.caller or ""
    if prefix == "sqs" and not caller and _SNS_DELIVERY.search(text):
        caller, action = "sns.amazonaws.com", "sqs:SendMessage"
    near = refusal.context[-_URL_REACH:] + message[:_URL_REACH]
    resource = resource_in_message(message) or _resource_in_url(prefix, near)
    reason = _REASON.search(message)
    return DeniedRequest(caller, action, resource, prefix, reason[0] if reason else "")


@cache
def _services() -> dict[str, Service]:
    rows: dict[str, Service] = convert(read_yaml(_FILE), dict[str, Service], _FILE)
    return rows


def _first(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.search(text)
    return match[1] if match else ""


def _prefix_of(operation: str, text: str) -> str:
    """The service that an operation or an SDK's words show, if it is one of `services.yaml`."""
    named = _SERVICE.search(text)
    name = "".join(named.groups("")).lower().replace("-", "") if named else ""
    for prefix, service in _services().items():
        if name in (prefix, *service.names) or re.fullmatch(service.calls, operation):
            return prefix
    if name:
        return ""
    if re.search(r"https://(?:sqs\.|[a-z0-9.-]{0,30}queue\.amazonaws)", text):
        return "sqs"
    return "s3" if _ONLY_S3.search(text) or (not operation and _S3_URL.search(text)) else ""


def _resource_in_url(prefix: str, text: str) -> str:
    if prefix == "sqs" and (queue := _QUEUE_URL.search(text)):
        return str(Arn(partition_of_region(queue[1]), "sqs", *queue.groups()))
    buckets = set(_S3_URL.findall(text)) if prefix == "s3" else set()
    return f"arn:aws:s3:::{buckets.pop()}" if len(buckets) == 1 else ""  # A copy names two.
