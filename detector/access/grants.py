"""The table of grants: one row for each kind, with the calls that put and remove it."""

from collections.abc import Callable
from enum import Flag, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple, Self

from msgspec import Struct

from detector.access.edits import Edit, has_label, policy_added_by
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call, document_text
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.policy.patterns import Patterns
from detector.policy.statements import ConditionTest, statements_of
from detector.util.nested import text_at, value_at

CANCEL_DELETION = "kms:CancelKeyDeletion"
_PRINCIPALS = "role user group"
_ATTRIBUTE = "attributes.Policy"
_NEW_VERSION = "/responseElements.policyVersion.versionId"
_FIRST_VERSION = "/responseElements.policy.defaultVersionId"
_MOST_TAGS = 50  # IAM's quota.


class _Is(Flag):
    ONE_A_HOLDER = 0
    MANY_A_HOLDER = auto()
    LINK = auto()
    """The grant passes on the access of the policy or group that it names."""
    ADMITTING = auto()
    """The grant says whom the holder admits, and not what the holder may do."""
    ALWAYS_IN_PLACE = auto()
    BOOKKEEPING = auto()
    """The kind grants nothing, but is kept like a grant."""


class _Put(NamedTuple):
    """A call that puts a grant. `name` and `document` are paths in the request."""

    holders: str
    """Resource types, with spaces between them. `{}` in the action stands for each in turn."""
    action: str
    name: str | None = None
    document: str | None = None
    when: Callable[[Call], bool] | None = None
    by_label: bool = False
    """The call puts or removes one statement, and leaves the rest of the document."""


class _Remove(_Put):
    """A call that removes a grant."""


def _has(path: str) -> Callable[[Call], bool]:
    return lambda call: value_of(call, path) is not None


def _sets_default(call: Call) -> bool:
    return str(call.parameters.get("setAsDefault")).lower() == "true"


def _sets_queue_policy(call: Call) -> bool:
    return bool(value_of(call, _ATTRIBUTE))


def _clears_queue_policy(call: Call) -> bool:
    return value_of(call, _ATTRIBUTE) == ""


def _sets_topic_policy(call: Call) -> bool:
    return call.parameters.get("attributeName") == "Policy" and not _resets_topic_policy(call)


def _resets_topic_policy(call: Call) -> bool:
    """A topic always has a policy. Tools remove theirs by writing SNS's default one."""
    text = document_text(call.parameters.get("attributeValue")) or ""
    statements = statements_of(text) or ()
    if len(statements) != 1 or not has_label(text, "__default_statement_ID"):
        return False
    # People edit the default statement and keep its Sid, so it must still admit only the owner.
    owner = Arn.parse(text_at(call.parameters, "topicArn")).account
    only = statements[0]
    return (only.allows, only.principals) == (True, Patterns()) and any(
        only.conditions == (ConditionTest("StringEquals", key, (owner,)),)
        for key in ("aws:sourceowner", "aws:sourceaccount")
    )


class GrantKind(StrEnum):
    """Each member is a row: its stored value, its traits and its calls.

    A kind's usual put and removal come before its others, since `action_for` takes the first.
    """

    traits: _Is
    calls: tuple[_Put, ...]

    def __new__(cls, value: str, traits: _Is = _Is.ONE_A_HOLDER, *calls: _Put) -> Self:
        kind = str.__new__(cls, value)
        kind._value_, kind.traits, kind.calls = value, traits, calls
        return kind

    # fmt: off
    INLINE = ("inline", _Is.MANY_A_HOLDER,
        _Put(_PRINCIPALS, "iam:Put{}Policy", "policyName", "policyDocument"),
        _Remove(_PRINCIPALS, "iam:Delete{}Policy", "policyName"))
    ATTACHMENT = ("attachment", _Is.MANY_A_HOLDER | _Is.LINK,
        _Put(_PRINCIPALS, "iam:Attach{}Policy", "policyArn"),
        _Remove(_PRINCIPALS, "iam:Detach{}Policy", "policyArn"))
    MEMBERSHIP = ("membership", _Is.MANY_A_HOLDER | _Is.LINK,
        _Put("user", "iam:AddUserToGroup", "groupName"),
        _Remove("user", "iam:RemoveUserFromGroup", "groupName"))
    BOUNDARY = ("boundary", _Is.LINK,
        _Put("role user", "iam:Put{}PermissionsBoundary", "permissionsBoundary"),
        _Put("role user", "iam:Create{}", "permissionsBoundary", when=_has("permissionsBoundary")),
        _Remove("role user", "iam:Delete{}PermissionsBoundary"))
    TRUST = ("trust", _Is.ADMITTING | _Is.ALWAYS_IN_PLACE,
        _Put("role", "iam:UpdateAssumeRolePolicy", document="policyDocument"),
        _Put("role", "iam:CreateRole", document="assumeRolePolicyDocument"))
    POLICY = ("policy", _Is.ALWAYS_IN_PLACE,  # A managed policy's default version.
        _Put("policy", "iam:CreatePolicyVersion", document="policyDocument", when=_sets_default),
        _Put("policy", "iam:SetDefaultPolicyVersion", "versionId"),
        _Put("policy", "iam:CreatePolicy", document="policyDocument"),
        _Remove("policy", "iam:DeletePolicy"))
    BUCKET_POLICY = ("bucket-policy", _Is.ADMITTING,
        _Put("bucket", "s3:PutBucketPolicy", document="bucketPolicy"),
        _Remove("bucket", "s3:DeleteBucketPolicy"))
    QUEUE_POLICY = ("queue-policy", _Is.ADMITTING,
        _Put("queue", "sqs:SetQueueAttributes", document=_ATTRIBUTE, when=_sets_queue_policy),
        _Put("queue", "sqs:CreateQueue", document=_ATTRIBUTE, when=_sets_queue_policy),
        _Put("queue", "sqs:AddPermission", by_label=True),
        _Remove("queue", "sqs:SetQueueAttributes", when=_clears_queue_policy),
        _Remove("queue", "sqs:RemovePermission", by_label=True))
    TOPIC_POLICY = ("topic-policy", _Is.ADMITTING,
        _Put("topic", "sns:SetTopicAttributes", None, "attributeValue", _sets_topic_policy),
        _Put("topic", "sns:CreateTopic", document=_ATTRIBUTE, when=_has(_ATTRIBUTE)),
        _Put("topic", "sns:AddPermission", by_label=True),
        _Remove("topic", "sns:SetTopicAttributes", None, "attributeValue", _resets_topic_policy),
        _Remove("topic", "sns:RemovePermission", by_label=True))
    KEY_POLICY = ("key-policy", _Is.ADMITTING | _Is.ALWAYS_IN_PLACE,
        _Put("key", "kms:PutKeyPolicy", document="policy"),
        _Put("key", "kms:CreateKey", document="policy", when=_has("policy")))
    INSTANCE_ROLE = ("instance-role", _Is.ONE_A_HOLDER,
        _Put("instance-profile", "iam:AddRoleToInstanceProfile", "roleName"),
        _Remove("instance-profile", "iam:RemoveRoleFromInstanceProfile", "roleName"))

    VERSION = ("version", _Is.BOOKKEEPING | _Is.MANY_A_HOLDER,
        _Put("policy", "iam:CreatePolicyVersion", _NEW_VERSION, "policyDocument"),
        _Put("policy", "iam:CreatePolicy", _FIRST_VERSION, "policyDocument"),
        _Remove("policy", "iam:DeletePolicyVersion", "versionId"))
    # Creating a bucket, queue or topic succeeds if it exists, so that says nothing of its grants.
    EXISTENCE = ("existence", _Is.BOOKKEEPING,  # Named by the holder's path, as a snapshot is.
        _Put(_PRINCIPALS, "iam:Create{}", "path"),
        _Put("policy", "iam:CreatePolicy"),
        _Put("key", CANCEL_DELETION),
        *(_Remove(row.name, row.deleted_by) for row in RESOURCE_TYPES.values() if row.deleted_by))
    SNAPSHOT = ("snapshot", _Is.BOOKKEEPING)
    TAG = ("tag", _Is.BOOKKEEPING | _Is.MANY_A_HOLDER,  # Its document is the tag's value.
        _Put("role user policy", "iam:Create{}", "tags"),
        _Put("role user policy", "iam:Tag{}", "tags"),
        _Remove("role user policy", "iam:Untag{}", "tagKeys"))
    # fmt: on


def _kinds(trait: _Is) -> frozenset[GrantKind]:
    return frozenset(kind for kind in GrantKind if trait in kind.traits)


_K = GrantKind
ADMITTING = _kinds(_Is.ADMITTING)
ALWAYS_IN_PLACE = _kinds(_Is.ALWAYS_IN_PLACE)
BOOKKEEPING = _kinds(_Is.BOOKKEEPING)
EDITABLE = frozenset(kind for kind in GrantKind if any(call.by_label for call in kind.calls))
_MANY_A_HOLDER = _kinds(_Is.MANY_A_HOLDER)
_LINKING = _kinds(_Is.LINK)

Slot = tuple[GrantKind, str]
"""A place in which a holder has at most one grant."""


def slot_of(kind: GrantKind, name: str) -> Slot:
    return kind, name.lower() if kind in _MANY_A_HOLDER else ""


class GrantChange(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What one event did to one slot of its subject. Stored by position."""

    kind: GrantKind
    puts: bool
    name: str = ""
    document: str | None = None
    edit: Edit | None = None
    """Set if the event changed one statement. A `History` fills in the `document` that resulted."""

    @property
    def slot(self) -> Slot:
        return slot_of(self.kind, self.name)

    @property
    def link(self) -> str | None:
        """The policy or group whose access this grant passes on."""
        if self.kind not in _LINKING:
            return None
        return f"group/{self.name}" if self.kind is _K.MEMBERSHIP else policy_subject(self.name)


class GrantCall(NamedTuple):
    """A call of the table, spelled out for one type of holder."""

    action: str
    holder: str
    kind: GrantKind
    puts: bool
    name: str | None
    document: str | None
    when: Callable[[Call], bool] | None
    by_label: bool


GRANT_CALLS = sorted(
    (
        GrantCall(call.action.format(holder.title()), holder, kind, type(call) is _Put, *call[2:])
        for kind in GrantKind
        for call in kind.calls
        for holder in call.holders.split()
    ),
    # `CreateRole` makes the role first, and then puts its trust policy.
    key=lambda row: not (row.kind is _K.EXISTENCE and row.puts),
)
CALLS_BY_ACTION = {
    action: [row for row in GRANT_CALLS if row.action == action] for action, *_ in GRANT_CALLS
}
GRANTING_CALLS = {
    action: granting
    for action, rows in CALLS_BY_ACTION.items()
    if action != CANCEL_DELETION and (granting := [row for row in rows if row.kind is not _K.TAG])
}
"""`CALLS_BY_ACTION` without tags and a cancelled deletion, which stand in for no lost grant."""


def grant_changes(call: Call, rows: list[GrantCall]) -> tuple[str, tuple[GrantChange, ...]] | None:
    """The holder whose grants a successful call changed, and how, by the `rows` of its action."""
    holder = holder_of(call, rows[0].holder)
    if holder is None:
        return None
    changes = [change for row in rows for change in _changes_by(call, row)]
    return (holder, tuple(changes)) if changes else None


def _changes_by(call: Call, row: GrantCall) -> list[GrantChange]:
    if row.kind is _K.TAG:
        return tag_changes(value_of(call, row.name or ""), puts=row.puts)
    if row.when and not row.when(call):
        return []
    if row.by_label:
        edit = Edit(text_at(call.parameters, "label"), row.puts, document_of(call, row))
        return [GrantChange(row.kind, True, edit=edit)]
    name = name_of(call, row)
    if not name and row.kind in _MANY_A_HOLDER:
        return []
    return [GrantChange(row.kind, row.puts, name or "", document_of(call, row))]


def tag_changes(tags: object, *, puts: bool) -> list[GrantChange]:
    """The changes of tags in a list of keys, or of pairs as CloudTrail or the API spells them."""
    changes = {}
    for tag in tags[:_MOST_TAGS] if isinstance(tags, list) else ():
        key = tag if isinstance(tag, str) else text_at(tag, "key") or text_at(tag, "Key")
        value = text_at(tag, "value") or text_at(tag, "Value")
        if key:
            changes[key.lower()] = GrantChange(_K.TAG, puts, key, value or None)
    return list(changes.values())


def holder_of(call: Call, holder_type: str) -> str | None:
    resource = RESOURCE_TYPES[holder_type]
    for path in resource.named_by:
        if (name := value_of(call, path)) and isinstance(name, str):
            return resource.subject(name)
    return None


def name_of(call: Call, row: GrantCall) -> str | None:
    name = row.name and value_of(call, row.name)
    return name if isinstance(name, str) else None


def document_of(call: Call, row: GrantCall) -> str | None:
    if row.by_label and row.puts:
        return policy_added_by(call)
    return document_text(value_of(call, row.document)) if row.document else None


def value_of(call: Call, path: str) -> object:
    """The value at a path in the request, or in the whole record if the path starts with `/`."""
    if path.isalnum():
        return call.parameters.get(path)
    root = call.record if path.startswith("/") else call.parameters
    return value_at(root, *path.removeprefix("/").split("."))


@lru_cache(maxsize=4096)
def policy_subject(arn: str) -> str:
    """`policy/NAME`, or `aws-policy/NAME` for one of AWS's own."""
    return RESOURCE_TYPES["aws-policy"].subject_of_arn(arn) or RESOURCE_TYPES["policy"].subject(arn)


def action_for(holder: str, kind: GrantKind, *, puts: bool) -> str | None:
    """The call that puts or removes a grant of this kind on this holder."""
    wanted = (holder.partition("/")[0], kind, puts)
    return next((row.action for row in GRANT_CALLS if row[1:4] == wanted), None)
