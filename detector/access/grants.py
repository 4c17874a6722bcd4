"""The table of grants: one row for each kind, with the calls that put and remove it."""

from collections.abc import Callable
from enum import Flag, StrEnum
from functools import lru_cache, partial
from typing import NamedTuple, Self, cast

from msgspec import Struct

from detector.access.cluster_access import (
    association_document,
    association_name,
    entry_document,
    entry_name,
    principal_of,
)
from detector.access.edits import Edit, has_label, policy_added_by
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.call import Call, document_text
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.policy.patterns import Patterns
from detector.policy.statements import ConditionTest, statements_of
from detector.util.nested import text_at, value_at

CANCELS_DELETION = {"kms:CancelKeyDeletion": "key", "secretsmanager:RestoreSecret": "secret"}
"""The calls that bring a holder back with the policy that it had."""
_PRINCIPALS = "role user group"
_ATTRIBUTE = "attributes.Policy"
_NEW_VERSION = "/responseElements.policyVersion.versionId"
_FIRST_VERSION = "/responseElements.policy.defaultVersionId"
_MOST_TAGS = 50  # IAM's quota.

_Trait = Flag("_Trait", "ONE MANY NAMES_POLICY ADMITTING ALWAYS_IN_PLACE BOOKKEEPING")
"""`MANY` is for a kind of which a holder has several, each under its own name."""

_Field = str | Callable[[Call], str | None]
"""A path in the request, or a function that reads the call."""


class GrantCall(NamedTuple):
    """A call that puts or removes a grant."""

    holder: str
    """A resource type. The table may give several, for which `{}` stands in the action."""
    action: str
    name: _Field | None = None
    document: _Field | None = None
    when: Callable[[Call], bool] | None = None
    by_label: bool = False
    """The call puts or removes one statement, and leaves the rest of the document."""
    puts: bool = True
    kind: "GrantKind" = cast("GrantKind", None)  # The row of the table fills this in.


_put, _remove = GrantCall, partial(GrantCall, puts=False)


def _has(path: str) -> Callable[[Call], bool]:
    return lambda call: bool(value_of(call, path))


def _is(path: str, text: str) -> Callable[[Call], bool]:
    return lambda call: str(value_of(call, path)).lower() == text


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
    """A kind of grant: its stored value, its traits, and its calls, with the usual put first."""

    traits: _Trait
    calls: list[GrantCall]

    def __new__(cls, value: str, traits: _Trait = _Trait.ONE, *calls: GrantCall) -> Self:
        kind = str.__new__(cls, value)
        kind._value_, kind.traits = value, traits
        kind.calls = [
            call._replace(holder=holder, action=call.action.format(holder.title()), kind=kind)
            for call in calls
            for holder in call.holder.split()
        ]
        return kind

    # fmt: off
    INLINE = ("inline", _Trait.MANY,
        _put(_PRINCIPALS, "iam:Put{}Policy", "policyName", "policyDocument"),
        _remove(_PRINCIPALS, "iam:Delete{}Policy", "policyName"))
    ATTACHMENT = ("attachment", _Trait.MANY | _Trait.NAMES_POLICY,
        _put(_PRINCIPALS, "iam:Attach{}Policy", "policyArn"),
        _remove(_PRINCIPALS, "iam:Detach{}Policy", "policyArn"))
    MEMBERSHIP = ("membership", _Trait.MANY,
        _put("user", "iam:AddUserToGroup", "groupName"),
        _remove("user", "iam:RemoveUserFromGroup", "groupName"))
    BOUNDARY = ("boundary", _Trait.NAMES_POLICY,
        _put("role user", "iam:Put{}PermissionsBoundary", "permissionsBoundary"),
        _put("role user", "iam:Create{}", "permissionsBoundary", when=_has("permissionsBoundary")),
        _remove("role user", "iam:Delete{}PermissionsBoundary"))
    TRUST = ("trust", _Trait.ADMITTING | _Trait.ALWAYS_IN_PLACE,
        _put("role", "iam:UpdateAssumeRolePolicy", document="policyDocument"),
        _put("role", "iam:CreateRole", document="assumeRolePolicyDocument"))
    POLICY = ("policy", _Trait.ALWAYS_IN_PLACE,  # A managed policy's default version.
        _put("policy", "iam:CreatePolicyVersion", document="policyDocument",
             when=_is("setAsDefault", "true")),
        _put("policy", "iam:SetDefaultPolicyVersion", "versionId"),
        _put("policy", "iam:CreatePolicy", document="policyDocument"),
        _remove("policy", "iam:DeletePolicy"))
    BUCKET_POLICY = ("bucket-policy", _Trait.ADMITTING,
        _put("bucket", "s3:PutBucketPolicy", document="bucketPolicy"),
        _remove("bucket", "s3:DeleteBucketPolicy"))
    QUEUE_POLICY = ("queue-policy", _Trait.ADMITTING,
        _put("queue", "sqs:SetQueueAttributes", document=_ATTRIBUTE, when=_has(_ATTRIBUTE)),
        _put("queue", "sqs:CreateQueue", document=_ATTRIBUTE, when=_has(_ATTRIBUTE)),
        _put("queue", "sqs:AddPermission", by_label=True),
        _remove("queue", "sqs:SetQueueAttributes", when=_is(_ATTRIBUTE, "")),
        _remove("queue", "sqs:RemovePermission", by_label=True))
    TOPIC_POLICY = ("topic-policy", _Trait.ADMITTING,
        _put("topic", "sns:SetTopicAttributes", None, "attributeValue", _sets_topic_policy),
        _put("topic", "sns:CreateTopic", document=_ATTRIBUTE, when=_has(_ATTRIBUTE)),
        _put("topic", "sns:AddPermission", by_label=True),
        _remove("topic", "sns:SetTopicAttributes", None, "attributeValue", _resets_topic_policy),
        _remove("topic", "sns:RemovePermission", by_label=True))
    KEY_POLICY = ("key-policy", _Trait.ADMITTING | _Trait.ALWAYS_IN_PLACE,
        _put("key", "kms:PutKeyPolicy", document="policy"),
        _put("key", "kms:CreateKey", document="policy", when=_has("policy")))
    REPOSITORY_POLICY = ("repository-policy", _Trait.ADMITTING,
        _put("repository", "ecr:SetRepositoryPolicy", document="policyText"),
        _remove("repository", "ecr:DeleteRepositoryPolicy"))
    SECRET_POLICY = ("secret-policy", _Trait.ADMITTING,
        _put("secret", "secretsmanager:PutResourcePolicy", document="resourcePolicy"),
        _remove("secret", "secretsmanager:DeleteResourcePolicy"))
    ACCESS_ENTRY = ("access-entry", _Trait.ADMITTING | _Trait.MANY,
        _put("cluster", "eks:CreateAccessEntry", entry_name, entry_document),
        _put("cluster", "eks:UpdateAccessEntry", entry_name, entry_document),
        _remove("cluster", "eks:DeleteAccessEntry", entry_name))
    ACCESS_POLICY = ("access-policy", _Trait.ADMITTING | _Trait.MANY,
        _put("cluster", "eks:AssociateAccessPolicy", association_name, association_document),
        _remove("cluster", "eks:DisassociateAccessPolicy", association_name))
    # Only `check` compares these. The ledger does not follow them.
    FUNCTION_PERMISSION = ("function-permission", _Trait.ADMITTING | _Trait.MANY)
    PROVIDER = ("provider", _Trait.ADMITTING,  # It admits every web identity that a role trusts.
        _put("oidc-provider", "iam:CreateOpenIDConnectProvider"),
        _remove("oidc-provider", "iam:DeleteOpenIDConnectProvider"))
    INSTANCE_ROLE = ("instance-role", _Trait.ONE,
        _put("instance-profile", "iam:AddRoleToInstanceProfile", "roleName"),
        _remove("instance-profile", "iam:RemoveRoleFromInstanceProfile", "roleName"))

    VERSION = ("version", _Trait.BOOKKEEPING | _Trait.MANY,
        _put("policy", "iam:CreatePolicyVersion", _NEW_VERSION, "policyDocument"),
        _put("policy", "iam:CreatePolicy", _FIRST_VERSION, "policyDocument"),
        _remove("policy", "iam:DeletePolicyVersion", "versionId"))
    # Creating a bucket, queue or topic succeeds if it exists, so that says nothing of its grants.
    EXISTENCE = ("existence", _Trait.BOOKKEEPING,  # Named by the holder's path, as a snapshot is.
        _put(_PRINCIPALS, "iam:Create{}", "path"),
        _put("policy", "iam:CreatePolicy"),
        *(_put(holder, action) for action, holder in CANCELS_DELETION.items()),
        *(_remove(row.name, row.deleted_by) for row in RESOURCE_TYPES.values() if row.deleted_by))
    # When an access entry last began or ended. Unlike an update, that drops its access policies and
    # binds its principal anew. A deletion is a put too, since the store keeps only those in place.
    ENTRY_RESET = ("entry-reset", _Trait.BOOKKEEPING | _Trait.MANY,
        _put("cluster", "eks:CreateAccessEntry", entry_name),
        _put("cluster", "eks:DeleteAccessEntry", entry_name))
    SNAPSHOT = ("snapshot", _Trait.BOOKKEEPING)
    NAMED_BY = ("named-by", _Trait.BOOKKEEPING | _Trait.MANY)  # See named.py.
    CHANGE = ("change", _Trait.BOOKKEEPING | _Trait.MANY)  # See changes.py.
    TAG = ("tag", _Trait.BOOKKEEPING | _Trait.MANY,  # Its document is the tag's value.
        _put("role user policy", "iam:Create{}", "tags"),
        _put("role user policy", "iam:Tag{}", "tags"),
        _remove("role user policy", "iam:Untag{}", "tagKeys"))
    # fmt: on


def _kinds(trait: _Trait) -> frozenset[GrantKind]:
    return frozenset(kind for kind in GrantKind if trait in kind.traits)


ADMITTING = _kinds(_Trait.ADMITTING)
"""The kinds that say whom the holder admits, and not what the holder may do."""
ALWAYS_IN_PLACE = _kinds(_Trait.ALWAYS_IN_PLACE)
BOOKKEEPING = _kinds(_Trait.BOOKKEEPING)
"""The kinds that grant nothing, but are kept like grants."""
CLUSTER_ACCESS = frozenset({GrantKind.ACCESS_ENTRY, GrantKind.ACCESS_POLICY})
"""The kinds that admit to Kubernetes, and not to a call to AWS."""
EDITABLE = frozenset(kind for kind in GrantKind if any(call.by_label for call in kind.calls))
_MANY_A_HOLDER = _kinds(_Trait.MANY)
_NAMING_A_POLICY = _kinds(_Trait.NAMES_POLICY)

Slot = tuple[GrantKind, str]
"""A place in which a holder has at most one grant."""


def slot_of(kind: GrantKind, name: str) -> Slot:
    return kind, name.lower() if kind in _MANY_A_HOLDER else ""


def reset_slot(slot: Slot) -> Slot | None:
    """The slot that says when an access entry was reset, given its own or one of its policies'."""
    return (GrantKind.ENTRY_RESET, principal_of(slot[1])) if slot[0] in CLUSTER_ACCESS else None


class GrantChange(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The change that one event made to one slot of its subject. Stored by position."""

    kind: GrantKind
    puts: bool
    name: str = ""
    document: str | None = None
    edit: Edit | None = None
    """The edit, if only one statement changed. A `History` fills in the resulting `document`."""

    @property
    def slot(self) -> Slot:
        return slot_of(self.kind, self.name)

    @property
    def link(self) -> str | None:
        """The policy or group whose access this grant passes on."""
        if self.kind is GrantKind.MEMBERSHIP:
            return f"group/{self.name}"
        return policy_subject(self.name) if self.kind in _NAMING_A_POLICY else None


GRANT_CALLS = sorted(
    (call for kind in GrantKind for call in kind.calls),
    # `CreateRole` makes the role first, and then puts its trust policy.
    key=lambda row: not (row.kind is GrantKind.EXISTENCE and row.puts),
)
CALLS_BY_ACTION = {
    action: [row for row in GRANT_CALLS if row.action == action] for _, action, *_ in GRANT_CALLS
}
GRANTING_CALLS = {
    action: kept
    for action, rows in CALLS_BY_ACTION.items()
    if action not in CANCELS_DELETION
    if (kept := [row for row in rows if row.kind not in (GrantKind.TAG, GrantKind.ENTRY_RESET)])
}
"""`CALLS_BY_ACTION` without what stands in for no lost grant, such as a tag."""
CREATING = frozenset(
    row.action for row in GRANT_CALLS if row.action.endswith(f":Create{row.holder.title()}")
)
"""The calls that make a holder and may give it its first grant, such as `kms:CreateKey`."""


def grant_changes(call: Call, rows: list[GrantCall]) -> tuple[str, tuple[GrantChange, ...]] | None:
    """The holder whose grants a successful call changed, and how, by the `rows` of its action."""
    holder = holder_of(call, rows[0].holder)
    changes = [change for row in rows for change in _changes_by(call, row)]
    return (holder, tuple(changes)) if holder and changes else None


def _changes_by(call: Call, row: GrantCall) -> list[GrantChange]:
    if row.kind is GrantKind.TAG:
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
            changes[key.lower()] = GrantChange(GrantKind.TAG, puts, key, value or None)
    return list(changes.values())


def holder_of(call: Call, holder_type: str) -> str | None:
    resource = RESOURCE_TYPES[holder_type]
    for path in resource.named_by:
        if (name := value_of(call, path)) and isinstance(name, str):
            return resource.subject(name)
    return None


def name_of(call: Call, row: GrantCall) -> str | None:
    name = row.name and value_of(call, row.name)
    return name if name and isinstance(name, str) else None


def document_of(call: Call, row: GrantCall) -> str | None:
    if row.by_label and row.puts:
        return policy_added_by(call)
    return document_text(value_of(call, row.document)) if row.document else None


def value_of(call: Call, path: _Field) -> object:
    """The value at a path in the request, or in the whole record if the path starts with `/`."""
    if not isinstance(path, str):
        return path(call)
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
    rows = (row for row in kind.calls if row.puts == puts and holder.startswith(f"{row.holder}/"))
    return next((row.action for row in rows), None)
