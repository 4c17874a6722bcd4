"""The catalogue of causes, and the shape in which incidents, `explain` and `check` name one."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

Level = Literal["error", "warning"]

_LONGEST_QUOTE = 200


class Cause(StrEnum):
    """An id that scripts can rely on, with a summary that quotes nothing from the input."""

    summary: str

    def __new__(cls, value: str, summary: str) -> "Cause":
        cause = str.__new__(cls, value)
        cause._value_, cause.summary = value, summary
        return cause

    SYNTAX = "policy-syntax", "The document breaks the policy grammar."
    MISSING_ELEMENT = "policy-missing-element", "A required element is missing or empty."
    PROHIBITED_ELEMENT = "policy-prohibited-element", "An element is not allowed in this policy."
    INVALID_ACTION = "policy-invalid-action", "An action is not valid."
    INVALID_RESOURCE = "policy-invalid-resource", "A resource is not valid."
    INVALID_SID = "policy-invalid-sid", "A statement id is repeated or badly formed."
    UNKNOWN_ACTION = "policy-unknown-action", "An action is well formed, but not a known one."
    TOO_LARGE = "policy-too-large", "The policy is over a size limit."
    SIZE_WHITESPACE = "policy-size-whitespace", "kops counted whitespace, which IAM does not."
    TOO_MANY_ATTACHED = "too-many-attached-policies", "No more managed policies can be attached."
    TOO_MANY_VERSIONS = "too-many-policy-versions", "The policy already has five versions."
    QUOTA = "quota-exceeded", "A quota is used up."
    INVALID_PRINCIPAL = "invalid-principal", "A principal is badly formed or does not exist."
    MISSING_LINKED_ROLE = "missing-service-linked-role", "A service-linked role does not exist."
    KMS_LOCKOUT = "kms-lockout", "The key policy would lock its author out."
    PUBLIC_POLICY = "public-policy-blocked", "A setting refuses a policy that is public."
    KEY_ID_NOT_ARN = "key-id-not-arn", "A KMS key id stands where its ARN is needed."
    INVALID_ARN = "invalid-arn", "A value that must be an ARN is not one."
    INVALID_NAME = "invalid-name", "A name is too long, or has a character that IAM refuses."
    FOR_EACH_UNKNOWN = "for-each-unknown", "Instances depend on values unknown until apply."
    BREAKS_CALLS = "breaks-recent-calls", "The change denies calls that succeeded lately."
    UNVERIFIED_LOSS = "unverified-loss", "The change takes access whose use could not be seen."
    ADDRESS_CHANGED = "grant-changes-address", "One grant is destroyed and created at once."
    DECLARED_TWICE = "grant-declared-twice", "A grant that another resource declares is removed."
    SAME_NAME = "create-before-destroy-same-name", "The old and the new one have the same name."
    REPLACED_BARE = "replaced-without-policies", "A principal is replaced, but not its policies."
    STRIPS_GRANTS = "exclusive-strips-grants", "A resource removes grants that it did not make."
    STILL_NAMED = "replaced-role-still-named", "A role is replaced, but not what names it."
    ACCESS_GAP = "access-gap", "A grant is destroyed before it is created again."
    BUCKET_LOCKOUT = "bucket-lockout", "The bucket policy lets nobody change it again."
    NOT_FOUND = "entity-not-found", "Something that the call names does not exist."
    ALREADY_EXISTS = "entity-already-exists", "The name is already taken."
    IN_USE = "entity-in-use", "It cannot be deleted while something depends on it."
    UNMODIFIABLE = "entity-unmodifiable", "Only AWS may change a service-linked role."
    NOT_ATTACHABLE = "policy-not-attachable", "The policy cannot be attached there."
    NOT_ASSUMABLE = "role-not-assumable", "A service cannot assume the role that it was given."
    CONCURRENT = "concurrent-modification", "Another change to the same thing was under way."
    ACCESS_DENIED = "access-denied", "The caller may not make this call."
    CREDENTIALS = "invalid-credentials", "The credentials have expired or are not valid."
    THROTTLED = "throttled", "AWS is limiting the rate of calls."
    UNKNOWN = "unknown", "AWS refused the call, with a message that is not a known one."


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """A fault, with its cause and its fix."""

    cause: Cause
    detail: str
    fix: str
    path: str | None = None
    """The offending element, as in `Statement[0].Effect`."""
    suspects: tuple[str, ...] = ()
    """Where the evidence does not decide: what to look at, likeliest first."""
    level: Level = "error"
    """An error is something that AWS refuses."""

    def in_doubt(self, why: str) -> "Diagnosis":
        """An error as a warning that says why it may not be one."""
        if self.level == "warning":
            return self
        return replace(self, detail=f"{self.detail} {why}", level="warning")

    def to_json(self) -> dict[str, Any]:
        return {
            "cause": self.cause.value,
            "path": self.path,
            "detail": self.detail,
            "fix": self.fix,
            "suspects": list(self.suspects),
        }


def quoted(value: object) -> str:
    """A value from the input, short enough to stand in a sentence."""
    match value:
        case str():
            cut = value if len(value) <= _LONGEST_QUOTE else f"{value[:_LONGEST_QUOTE]}..."
            return '"' + cut.encode(errors="backslashreplace").decode() + '"'
        case list():
            return "a list" if value else "an empty list"
        case dict():
            return "an object" if value else "an empty object"
        case None:
            return "null"
        case _:
            return str(value).lower()
