"""What the words around a service's message say: the call, the resource, and what was deleted."""

import re
from dataclasses import dataclass
from functools import cached_property

from detector.cloudtrail.error_codes import normalise_error_code
from detector.policy.types import POLICY_TYPE_OF_ACTION, PolicyType

_OPERATIONS = {action.partition(":")[2]: action for action in POLICY_TYPE_OF_ACTION} | {
    f"Attach{holder}Policy": f"iam:Attach{holder}Policy" for holder in ("Role", "User", "Group")
}
_IAM_PREFIXES = {"cloudwatchlogs": "logs", "ssoadmin": "sso", "eventbridge": "events"}
_OPERATION = re.compile(
    r"operation error (?P<service>\w[\w ]{0,30}): ?(?P<name>[A-Z]\w{1,80})"
    r'|(?:Error executing "|AWS Error \w{1,40} during )(?P<run>[A-Z]\w{1,80})'  # PHP, and C++
    r"|(?P<other>Exception\) when )?calling the (?P<called>[A-Z]\w{1,80}) operation"
    rf"|\b(?P<bare>{'|'.join(_OPERATIONS)})\b"
)
ERROR_CODE = re.compile(
    # Java's file system and Spring have an AccessDeniedException too.
    r"\b(?<!file\.)(?<!access\.)"
    r"(MalformedPolicy(?:Document)?|LimitExceeded|AccessDenied|UnauthorizedOperation|Throttling"
    r"|TooManyRequests|RequestLimitExceeded|NoSuchEntity|EntityAlreadyExists"
    r"|ConcurrentModification)"
    r"(?:Exception)?\b|\bRate exceeded\b"
)
_FROM_AWS = re.compile(
    r"(?i)status ?code|request ?id|api error|Throttling\w*: ?Rate|MalformedPolicy|\bAWS::"
    r"|Encoded authorization failure|aws-sdk|@smithy|\$fault|s3a?://|amazonaws\.com"
    r'|AccessDenied(?:: |", ?"errorMessage": ?")Access Denied'
)
_KINDS = {
    r"inline polic|IAM\W*(Role|User|Group|Managed)? ?(\(\S{1,300} )?Policy\b": PolicyType.IDENTITY,
    r"assume.?role.?policy|creating IAM Role": PolicyType.TRUST,
    r"KMS(::| )Key": PolicyType.KEY,
    r"S3(::| )(Bucket ?(\(\S{1,300} )?)?policy": PolicyType.BUCKET,
    r"SNS(::| )Topic": PolicyType.TOPIC,
    r"SQS(::| )Queue": PolicyType.QUEUE,
    r"ECR(::| )Repository": PolicyType.REPOSITORY,
    r"Secrets ?Manager|DynamoDB|VPC ?Endpoint": PolicyType.RESOURCE,
}
_NAMES = (
    r"\b[A-Za-z]{3,12}ing ((?:[A-Z]\w* ){1,5}\([^() ]{1,300}\)(?: Policy \([^() ]+\))?)",
    r'error running task "([^"]{1,300})"',
    r"_FAILED (?:\| )?(AWS::\w+::\w+ (?:\| )?(?!Resource handler)[\w/-]+)",
    r"^([A-Z]\w+ (?:\| )?(?:AWS::\S+ (?:\| )?)?)[A-Z]+_FAILED",
    r'"?LogicalResourceId"?: "?(\w+)',
    r"^(aws[\w-]*:[\w/]+:\w+ \([^()]+\)):",
    r"\b(IAM (?i:role |user |group |policy ){1,2}[\w+=,.@-]+):",
    r"^Warning \w+ ([a-z]+/[a-z0-9.-]+) ",
    r'"name": ?"([a-z][^"]{0,252})"',  # JavaScript has the error's code there.
)
_NAME_IN_MESSAGE = re.compile(
    r'(?:exceeded for|on resource:) "?((?:role|user|group|policy) [^\s"]*\w|arn:[^\s"]*[\w*])'
)
_ADDRESS = re.compile(
    r'\bwith ((?:module\.\S{1,400}\.)?(?:data\.)?aws\w+\.[^\s,]+),|in resource "(\w+)" "([\w-]+)"'
)
_INLINE = re.compile(r"inline ?polic(?:y|ies)(?: ?\(([^() ]+)\))?", re.IGNORECASE)
_UPDATING_ROLE = re.compile(
    r"updating (?:IAM Role \(|urn:\S{1,300}:Role::)|unable to add", re.IGNORECASE
)
_ATTACHING = re.compile(r"(attaching|adding|add) managed polic|AttachRolePolicy")
_DESTROYED = re.compile(r"(?<!\S)(\S+): Destruction complete")
_REQUEST_ID = re.compile(r"""request ?id"?: ?["']?([\w-]{1,64})""", re.IGNORECASE)
_REQUEST_TOKEN = re.compile(r"RequestToken: ([\w-]{1,64})")
_COMMAND = re.compile(r"\baws (?:iam|s3api|kms|organizations) .{0,1000}", re.DOTALL)
_BUCKET = re.compile(r"S3 Bucket \(([^() ]+)\)")


@dataclass(frozen=True)
class Context:
    before: str
    """The text from the start of the error to the end of the service's message."""
    after: str

    @cached_property
    def action(self) -> str | None:
        matches = list(_OPERATION.finditer(self.before)) or list(_OPERATION.finditer(self.after))
        if not matches:
            return None
        match = matches[-1]
        if match["service"]:
            service = match["service"].lower().replace(" ", "")
            return f"{_IAM_PREFIXES.get(service, service)}:{match['name']}"
        name = match["called"] or match["run"] or match["bare"]
        # Organizations and IoT have a CreatePolicy too, but IAM's codes do not end in Exception.
        is_ambiguous = match["other"] and name.startswith("CreatePolicy")
        return name if is_ambiguous else _OPERATIONS.get(name, name)

    @property
    def request_id(self) -> str | None:
        match = _REQUEST_ID.search(self.before[-400:]) or _REQUEST_ID.search(self.after)
        return match[1] if match else None

    @property
    def request_token(self) -> str | None:
        """CloudFormation's id of one attempt on one resource."""
        match = _REQUEST_TOKEN.search(self.after)
        return match[1] if match else None

    @cached_property
    def code(self) -> str | None:
        """The error code, if the text is plainly from AWS: other software has the same words."""
        text = self.before + self.after
        match = ERROR_CODE.search(text)
        if match and (self.action or _FROM_AWS.search(text)):
            return normalise_error_code(match[1] or "Throttling")
        return None

    @property
    def kind(self) -> PolicyType | None:
        shown = (words for words in _KINDS if re.search(words, self.before, re.IGNORECASE))
        return _KINDS.get(next(shown, ""))

    @property
    def subject(self) -> str | None:
        bucket = _BUCKET.search(self.before)
        return f"bucket/{bucket[1]}" if bucket else None

    @cached_property
    def address(self) -> str | None:
        match = _ADDRESS.search(self.after) or _ADDRESS.search(self.before)
        return (match[1] or f"{match[2]}.{match[3]}") if match else None

    @property
    def resource(self) -> str | None:
        found = (re.search(pattern, self.before) for pattern in _NAMES)
        match = next(filter(None, found), None) or _NAME_IN_MESSAGE.search(self.before + self.after)
        parts = [match and match[1].replace("| ", "").strip(), self.address]
        if policy := self._inline_policy:
            parts.insert(1, f"inline policy {policy}")
        return ", ".join(filter(None, parts)) or None

    def loss(self, destroyed: set[str]) -> str | None:
        """A warning if the tool has probably removed a working policy before this failure."""
        if self.address in destroyed:
            return f"This run already deleted the old {self.address}, so what it granted is gone."
        in_role = re.search(r"(^|\.)aws_iam_role\.", self.address or "")
        if not (_UPDATING_ROLE.search(self.before) or (in_role and "reating" not in self.before)):
            return None
        if _INLINE.search(self.before) or self.action == "iam:PutRolePolicy":
            policy = " ".join(filter(None, ["inline policy", self._inline_policy]))
            return (
                f"The old {policy} has probably been deleted already: the tool deletes before it "
                "puts. Check with `aws iam list-role-policies`, and restore it first."
            )
        if _ATTACHING.search(self.before):
            return (
                "A policy that this one replaces has probably been detached already: the tool "
                "detaches before it attaches. Check with `aws iam list-attached-role-policies`."
            )
        return None

    @property
    def _inline_policy(self) -> str | None:
        return next(filter(None, _INLINE.findall(self.before)), None)


def last_command(text: str) -> str:
    """The AWS CLI's command line, if the text ends with one."""
    match = _COMMAND.search(text[-1000:])
    return match[0] if match else ""


def destroyed_in(errors: list[str]) -> set[str]:
    return {
        address
        for error in errors
        if "Destruction" in error
        for address in _DESTROYED.findall(error)
    }
