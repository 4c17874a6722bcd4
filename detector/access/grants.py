"""The kinds of grant, and the table of the calls that change them."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from detector.access.edits import Edit, has_label, policy_added_by
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call, document_text
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.policy.patterns import Patterns
from detector.policy.statements import ConditionTest, statements_of
from detector.util.nested import text_at, value_at


class GrantKind(StrEnum):
    INLINE = "inline"
    ATTACHMENT = "attachment"
    MEMBERSHIP = "membership"
    BOUNDARY = "boundary"
    TRUST = "trust"
    POLICY = "policy"
    """A managed policy's default version."""
    BUCKET_POLICY = "bucket-policy"
    QUEUE_POLICY = "queue-policy"
    TOPIC_POLICY = "topic-policy"
    KEY_POLICY = "key-policy"
    INSTANCE_ROLE = "instance-role"
    # These four grant nothing, but are kept in the same way. The middle two name the holder's path.
    VERSION = "version"
    EXISTENCE = "existence"
    SNAPSHOT = "snapshot"
    TAG = "tag"
    """Its name is the tag's key, and its document the value."""


_K = GrantKind
BOOKKEEPING = frozenset({_K.VERSION, _K.EXISTENCE, _K.SNAPSHOT, _K.TAG})
ADMITTING = frozenset({_K.TRUST, _K.BUCKET_POLICY, _K.QUEUE_POLICY, _K.TOPIC_POLICY, _K.KEY_POLICY})
"""The kinds that say whom the holder admits, and not what it may do."""
ALWAYS_IN_PLACE = frozenset({_K.TRUST, _K.POLICY, _K.KEY_POLICY})
EDITABLE = frozenset({_K.QUEUE_POLICY, _K.TOPIC_POLICY})
"""The kinds whose statements can be added and removed by label."""
CANCEL_DELETION = "kms:CancelKeyDeletion"
_MANY_A_HOLDER = frozenset({_K.INLINE, _K.ATTACHMENT, _K.MEMBERSHIP, _K.VERSION, _K.TAG})
_LINKING = frozenset({_K.ATTACHMENT, _K.BOUNDARY, _K.MEMBERSHIP})
_MOST_TAGS = 50  # IAM's quota.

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
    """Set if it changed one statement. A `History` fills in the `document` that resulted."""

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
    """A row of the table. `name` and `document` are paths in the request."""

    action: str
    holder: str
    kind: GrantKind
    puts: bool
    name: str | None = None
    document: str | None = None
    when: Callable[[Call], bool] | None = None
    by_label: bool = False
    """The call puts or removes one statement, and leaves the rest of the document."""


def _given(path: str) -> Callable[[Call], bool]:
    return lambda call: value_of(call, path) is not None


def _sets_default(call: Call) -> bool:
    return str(call.parameters.get("setAsDefault")).lower() == "true"


def _sets_queue_policy(call: Call) -> bool:
    return bool(value_of(call, "attributes.Policy"))


def _clears_queue_policy(call: Call) -> bool:
    return value_of(call, "attributes.Policy") == ""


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


def _principal_calls(holder: str) -> Iterator[GrantCall]:
    of = holder.title()
    yield GrantCall(f"iam:Put{of}Policy", holder, _K.INLINE, True, "policyName", "policyDocument")
    yield GrantCall(f"iam:Delete{of}Policy", holder, _K.INLINE, False, "policyName")
    yield GrantCall(f"iam:Attach{of}Policy", holder, _K.ATTACHMENT, True, "policyArn")
    yield GrantCall(f"iam:Detach{of}Policy", holder, _K.ATTACHMENT, False, "policyArn")
    yield GrantCall(f"iam:Create{of}", holder, _K.EXISTENCE, True, "path")
    yield GrantCall(f"iam:Delete{of}", holder, _K.EXISTENCE, False)
    if holder != "group":
        arn = "permissionsBoundary"
        yield GrantCall(f"iam:Put{of}PermissionsBoundary", holder, _K.BOUNDARY, True, arn)
        yield GrantCall(f"iam:Delete{of}PermissionsBoundary", holder, _K.BOUNDARY, False)
        yield GrantCall(f"iam:Create{of}", holder, _K.BOUNDARY, True, arn, when=_given(arn))


def _tag_calls(holder: str) -> Iterator[GrantCall]:
    of = holder.title()
    yield GrantCall(f"iam:Create{of}", holder, _K.TAG, True, "tags")
    yield GrantCall(f"iam:Tag{of}", holder, _K.TAG, True, "tags")
    yield GrantCall(f"iam:Untag{of}", holder, _K.TAG, False, "tagKeys")


_DOCUMENT = "policyDocument"
_NEW_VERSION = "/responseElements.policyVersion.versionId"
_FIRST_VERSION = "/responseElements.policy.defaultVersionId"
_PROFILE = "instance-profile"
# fmt: off
GRANT_CALLS = (
    *(row for holder in ("role", "user", "group") for row in _principal_calls(holder)),
    GrantCall("iam:UpdateAssumeRolePolicy", "role", _K.TRUST, True, None, _DOCUMENT),
    GrantCall("iam:CreateRole", "role", _K.TRUST, True, None, "assumeRolePolicyDocument"),
    GrantCall("iam:AddUserToGroup", "user", _K.MEMBERSHIP, True, "groupName"),
    GrantCall("iam:RemoveUserFromGroup", "user", _K.MEMBERSHIP, False, "groupName"),
    GrantCall("iam:AddRoleToInstanceProfile", _PROFILE, _K.INSTANCE_ROLE, True, "roleName"),
    GrantCall("iam:RemoveRoleFromInstanceProfile", _PROFILE, _K.INSTANCE_ROLE, False, "roleName"),
    GrantCall("iam:DeleteInstanceProfile", _PROFILE, _K.EXISTENCE, False),

    GrantCall("iam:CreatePolicyVersion", "policy", _K.POLICY, True, None, _DOCUMENT, _sets_default),
    GrantCall("iam:CreatePolicyVersion", "policy", _K.VERSION, True, _NEW_VERSION, _DOCUMENT),
    GrantCall("iam:SetDefaultPolicyVersion", "policy", _K.POLICY, True, "versionId"),
    GrantCall("iam:DeletePolicyVersion", "policy", _K.VERSION, False, "versionId"),
    GrantCall("iam:CreatePolicy", "policy", _K.EXISTENCE, True),
    GrantCall("iam:CreatePolicy", "policy", _K.POLICY, True, None, _DOCUMENT),
    GrantCall("iam:CreatePolicy", "policy", _K.VERSION, True, _FIRST_VERSION, _DOCUMENT),
    GrantCall("iam:DeletePolicy", "policy", _K.POLICY, False),
    GrantCall("iam:DeletePolicy", "policy", _K.EXISTENCE, False),

    *(row for holder in ("role", "user", "policy") for row in _tag_calls(holder)),

    # Creating a bucket, queue or topic succeeds if it exists, so that says nothing of its grants.
    GrantCall("s3:PutBucketPolicy", "bucket", _K.BUCKET_POLICY, True, None, "bucketPolicy"),
    GrantCall("s3:DeleteBucketPolicy", "bucket", _K.BUCKET_POLICY, False),
    GrantCall("s3:DeleteBucket", "bucket", _K.EXISTENCE, False),
    GrantCall("sqs:SetQueueAttributes", "queue", _K.QUEUE_POLICY, True, None, "attributes.Policy",
              _sets_queue_policy),
    GrantCall("sqs:CreateQueue", "queue", _K.QUEUE_POLICY, True, None, "attributes.Policy",
              _sets_queue_policy),
    GrantCall("sqs:SetQueueAttributes", "queue", _K.QUEUE_POLICY, False, when=_clears_queue_policy),
    GrantCall("sqs:AddPermission", "queue", _K.QUEUE_POLICY, True, by_label=True),
    GrantCall("sqs:RemovePermission", "queue", _K.QUEUE_POLICY, False, by_label=True),
    GrantCall("sqs:DeleteQueue", "queue", _K.EXISTENCE, False),
    GrantCall("sns:SetTopicAttributes", "topic", _K.TOPIC_POLICY, True, None, "attributeValue",
              _sets_topic_policy),
    GrantCall("sns:CreateTopic", "topic", _K.TOPIC_POLICY, True, None, "attributes.Policy",
              _given("attributes.Policy")),
    GrantCall("sns:SetTopicAttributes", "topic", _K.TOPIC_POLICY, False, None, "attributeValue",
              _resets_topic_policy),
    GrantCall("sns:AddPermission", "topic", _K.TOPIC_POLICY, True, by_label=True),
    GrantCall("sns:RemovePermission", "topic", _K.TOPIC_POLICY, False, by_label=True),
    GrantCall("sns:DeleteTopic", "topic", _K.EXISTENCE, False),
    GrantCall("kms:PutKeyPolicy", "key", _K.KEY_POLICY, True, None, "policy"),
    GrantCall("kms:CreateKey", "key", _K.KEY_POLICY, True, None, "policy", _given("policy")),
    GrantCall("kms:ScheduleKeyDeletion", "key", _K.EXISTENCE, False),
    GrantCall(CANCEL_DELETION, "key", _K.EXISTENCE, True),
)
# fmt: on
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
    """The holder that a successful call changed, and how. None if it changed no grant.

    `rows` are those of its action.
    """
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
    """From a list of keys, or of pairs as CloudTrail or the API spells them."""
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
