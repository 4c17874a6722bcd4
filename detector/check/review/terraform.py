"""The grants that each resource of a Terraform plan holds before and after it is applied."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from detector.access.grants import GrantKind, policy_subject
from detector.check.inputs.model import plain
from detector.check.inputs.plan import Plan, ResourceChange, marked_paths
from detector.check.inputs.unknowns import UNTIL_APPLY
from detector.check.review.function_permissions import Function, permission_grants
from detector.check.review.model import (
    Action,
    Exclusive,
    Grants,
    Place,
    PlannedGrant,
    PlannedResource,
    by_place,
    stand_in,
    unknown_document,
)
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_name
from detector.policy.documents import as_list
from detector.util.grouping import grouped
from detector.util.nested import text_at, value_at

_K = GrantKind
_PRINCIPALS = ("role", "user", "group")


class _Field(NamedTuple):
    """A kind of grant that a resource type makes. The last three name its attributes."""

    holder_type: str
    kind: GrantKind
    holder: str
    name: str | None = None
    document: str | None = None


def _principal_types(holder: str) -> Iterator[tuple[str, list[_Field]]]:
    prefix = f"aws_iam_{holder}"
    yield f"{prefix}_policy", [_Field(holder, _K.INLINE, holder, "name", "policy")]
    yield f"{prefix}_policy_attachment", [_Field(holder, _K.ATTACHMENT, holder, "policy_arn")]
    attachments = _Field(holder, _K.ATTACHMENT, f"{holder}_name", "policy_arns")
    yield f"{prefix}_policy_attachments_exclusive", [attachments]
    inline = _Field(holder, _K.INLINE, f"{holder}_name", "policy_names")
    yield f"{prefix}_policies_exclusive", [inline]


_FIELDS = {
    **{name: fields for each in _PRINCIPALS for name, fields in _principal_types(each)},
    "aws_iam_role": [
        _Field("role", _K.EXISTENCE, "name"),
        _Field("role", _K.TRUST, "name", document="assume_role_policy"),
        _Field("role", _K.BOUNDARY, "name", "permissions_boundary"),
    ],
    "aws_iam_user": [
        _Field("user", _K.EXISTENCE, "name"),
        _Field("user", _K.BOUNDARY, "name", "permissions_boundary"),
    ],
    "aws_iam_group": [_Field("group", _K.EXISTENCE, "name")],
    "aws_iam_policy": [
        _Field("policy", _K.EXISTENCE, "name"),
        _Field("policy", _K.POLICY, "name", document="policy"),
    ],
    "aws_iam_policy_attachment": [
        _Field(each, _K.ATTACHMENT, f"{each}s", "policy_arn") for each in _PRINCIPALS
    ],
    "aws_iam_user_group_membership": [_Field("user", _K.MEMBERSHIP, "user", "groups")],
    "aws_iam_group_membership": [_Field("user", _K.MEMBERSHIP, "users", "group")],
    "aws_s3_bucket_policy": [_Field("bucket", _K.BUCKET_POLICY, "bucket", document="policy")],
    "aws_sqs_queue_policy": [_Field("queue", _K.QUEUE_POLICY, "queue_url", document="policy")],
    "aws_sns_topic_policy": [_Field("topic", _K.TOPIC_POLICY, "arn", document="policy")],
    "aws_kms_key": [_Field("key", _K.KEY_POLICY, "key_id", document="policy")],
    "aws_kms_key_policy": [_Field("key", _K.KEY_POLICY, "key_id", document="policy")],
    "aws_ecr_repository_policy": [
        _Field("repository", _K.REPOSITORY_POLICY, "repository", document="policy")
    ],
    "aws_secretsmanager_secret_policy": [
        _Field("secret", _K.SECRET_POLICY, "secret_arn", document="policy")
    ],
    "aws_lambda_permission": [
        _Field("function", _K.FUNCTION_PERMISSION, "function_name", "statement_id")
    ],
}
# These attributes show what AWS has. A resource manages one only if the configuration sets it.
_SHOWN = {
    "aws_iam_role": [
        _Field("role", _K.INLINE, "name", "inline_policy"),
        _Field("role", _K.ATTACHMENT, "name", "managed_policy_arns"),
    ],
    "aws_s3_bucket": [_Field("bucket", _K.BUCKET_POLICY, "bucket", document="policy")],
    "aws_sqs_queue": [_Field("queue", _K.QUEUE_POLICY, "name", document="policy")],
    "aws_sns_topic": [_Field("topic", _K.TOPIC_POLICY, "name", document="policy")],
    "aws_secretsmanager_secret": [_Field("secret", _K.SECRET_POLICY, "name", document="policy")],
}
_LISTS_OF_HOLDERS = ("aws_iam_policy_attachment", "aws_iam_group_membership")
# For each thing that a grant can name: the resource that makes one, and where its name is.
_MAKERS = {
    **{each: (f"aws_iam_{each}", "name") for each in (*_PRINCIPALS, "policy")},
    "bucket": ("aws_s3_bucket", "bucket"),
    "queue": ("aws_sqs_queue", "name"),
    "topic": ("aws_sns_topic", "name"),
    "key": ("aws_kms_key", "key_id"),
    "repository": ("aws_ecr_repository", "name"),
    "secret": ("aws_secretsmanager_secret", "name"),
    "function": ("aws_lambda_function", "function_name"),
}
_LINKS = {_K.ATTACHMENT: "policy", _K.BOUNDARY: "policy", _K.MEMBERSHIP: "group"}
_ACTIONS = {
    ("create",): Action.CREATE,
    ("update",): Action.UPDATE,
    ("delete",): Action.DELETE,
    ("delete", "create"): Action.REPLACE,
    ("create", "delete"): Action.CREATE_BEFORE_DESTROY,
}


def read_grants(plan: Plan) -> list[PlannedResource]:
    reader, found = _Reader(plan), []
    for planned in plan.resources:
        if planned.mode == "managed" and (planned.type in _FIELDS or planned.type in _SHOWN):
            found.append(reader.resource(planned))
        elif planned.type == "aws_iam_policy":
            found.append(reader.policy_data(planned))
    return found


class _Names(NamedTuple):
    known: list[str]
    is_whole: bool


class _Reader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def resource(self, planned: ResourceChange) -> PlannedResource:
        change, fields = planned.change, _FIELDS.get(planned.type, [])
        action = _ACTIONS.get(tuple(change.actions), Action.KEEP)
        found = PlannedResource(address=planned.address, type=planned.type, action=action)
        found.sensitive = _sensitive(planned)
        before = self._before(planned, fields, change.before)
        if "forget" in change.actions:  # It leaves the state, and stays in AWS.
            found.observed = before
        else:
            found.before = before
        if change.after is not None:
            for field in fields:
                self._add_after(found, planned, field)

        if planned.type in _SHOWN:
            self._add_shown(found, planned)
        elif planned.type.endswith("_exclusive"):
            self._make_exclusive(found, planned, fields[0])
        elif planned.type in _LISTS_OF_HOLDERS and change.after is not None:
            self._add_list_of_holders(found, planned, fields[0])
        if drift := self._plan.drift.get(planned.address):
            every = fields + _SHOWN.get(planned.type, [])
            applied = self._before(planned, every, drift.before)
            found.drifted = self._before(planned, every, drift.after).keys() - applied.keys()
        if planned.type == "aws_iam_policy_attachment" and action is Action.DELETE:
            found.drifted |= self._unnamed_holders(planned, before)
        return found

    def policy_data(self, planned: ResourceChange) -> PlannedResource:
        """`data "aws_iam_policy"` is the only way for a plan to hold one of AWS's own policies."""
        arn, document = (text_at(planned.change.after, key) for key in ("arn", "policy"))
        subject = policy_subject(arn)
        policy = PlannedGrant(self._account(planned), subject, _K.POLICY, "", document or None)
        return PlannedResource(
            address=planned.address, action=Action.KEEP, observed=by_place(policy)
        )

    def _before(self, planned: ResourceChange, fields: list[_Field], values: Any) -> Grants:
        grants: Grants = {}
        for field in fields:
            names = _known(values, field.name) if field.name else [""]
            grants |= self._grants(planned, field, values, _known(values, field.holder), names)
        return grants

    def _add_after(self, found: PlannedResource, planned: ResourceChange, field: _Field) -> None:
        holders = self._names(planned, field.holder, field.holder_type)
        names = _Names([""], True)
        if field.name:
            names = self._names(planned, field.name, _LINKS.get(field.kind))
        listed = names.known if names.is_whole else [*names.known, stand_in(planned.address)]
        values = planned.change.after or {}
        known = holders.known
        if not (known or field.holder_type in _PRINCIPALS):  # It is likeliest to be the same one.
            known = _known(planned.change.before, field.holder)
        if field.kind is _K.FUNCTION_PERMISSION:
            values = values | dict.fromkeys(marked_paths(planned.change.after_unknown), UNTIL_APPLY)
        found.after |= self._grants(planned, field, values, known, listed)
        if not holders.is_whole and field.holder_type in _PRINCIPALS:
            found.unplaced = field.holder_type

    def _grants(
        self,
        planned: ResourceChange,
        field: _Field,
        values: Any,
        holders: list[str],
        names: list[str],
    ) -> Grants:
        account, unknown = self._account(planned), unknown_document(planned.address)
        if field.kind is _K.FUNCTION_PERMISSION:
            settings = {plain(name): value for name, value in (values or {}).items()}
            functions = [Function.parse(self._function_arns.get(name, name)) for name in holders]
            return permission_grants(account, functions, names, settings.get)
        blocks = as_list(value_at(values, "inline_policy"))
        inline = {text_at(block, "name"): text_at(block, "policy") for block in blocks}

        def document(name: str) -> str | None:
            if field.name == "inline_policy":
                return inline.get(name) or unknown
            return (text_at(values, field.document) or unknown) if field.document else None

        subjects = map(RESOURCE_TYPES[field.holder_type].subject, holders)
        return by_place(
            *(PlannedGrant(account, s, field.kind, n, document(n)) for s in subjects for n in names)
        )

    @cached_property
    def _function_arns(self) -> dict[str, str]:
        """By name, where the plan has only one such function. An ARN tells the region."""
        functions = self._plan.values_before("aws_lambda_function")
        arns = grouped((text_at(f, "function_name"), text_at(f, "arn")) for f in functions)
        return {name: own[0] for name, own in arns.items() if len(own) == 1 and own[0]}

    def _add_shown(self, found: PlannedResource, planned: ResourceChange) -> None:
        change, before = planned.change, planned.change.before or {}
        if before.keys() >= {"inline_policy", "managed_policy_arns"}:
            found.observed |= self._before(planned, [_Field("role", _K.SNAPSHOT, "name")], before)
        for field in _SHOWN[planned.type]:
            attribute = field.name or "policy"
            shown = self._before(planned, [field], before) if before.get(attribute) else {}
            found.observed |= shown
            if change.after is None or not self._manages(planned, attribute):
                continue
            own = PlannedResource(address=found.address, action=found.action)
            if change.after.get(attribute) or value_at(change.after_unknown, attribute):
                self._add_after(own, planned, field)
            found.before |= shown
            found.after |= own.after
            found.exclusive += self._exclusive(planned, field, own.after) if field.name else []

    def _manages(self, planned: ResourceChange, attribute: str) -> bool:
        """A dynamic block is not in the configuration, so it shows only by changing the list."""
        change = planned.change
        old, new = value_at(change.before, attribute), value_at(change.after, attribute)
        is_written = bool(new) if "create" in change.actions else new is not None and new != old
        return bool(self._plan.is_set(planned, attribute)) or is_written

    def _make_exclusive(
        self, found: PlannedResource, planned: ResourceChange, field: _Field
    ) -> None:
        """Destroying such a resource removes nothing, and it writes no inline policy."""
        found.observed, found.before = found.observed | found.before, {}
        if planned.change.after is not None:
            found.exclusive = self._exclusive(planned, field, found.after)
        if field.kind is _K.ATTACHMENT:
            found.before = {
                place: grant for place, grant in found.observed.items() if place in found.after
            }
        else:
            found.after, found.unplaced = {}, None

    def _exclusive(self, planned: ResourceChange, field: _Field, kept: Grants) -> list[Exclusive]:
        is_whole = self._names(planned, field.name or "", _LINKS.get(field.kind)).is_whole
        account, holders = (
            self._account(planned),
            self._names(planned, field.holder, field.holder_type),
        )
        keys = (SubjectKey.of(account, f"{field.holder_type}/{name}") for name in holders.known)
        return [Exclusive(field.kind, key, frozenset(kept), is_whole) for key in keys]

    def _add_list_of_holders(
        self, found: PlannedResource, planned: ResourceChange, field: _Field
    ) -> None:
        for name in self._names(planned, field.name or "", _LINKS[field.kind]).known:
            subject = policy_subject(name) if field.kind is _K.ATTACHMENT else f"group/{name}"
            key = SubjectKey.of(self._account(planned), subject)
            keeps = frozenset(found.after)
            found.exclusive.append(Exclusive(field.kind, key, keeps, not found.unplaced))

    def _unnamed_holders(self, planned: ResourceChange, grants: Grants) -> set[Place]:
        """A refresh lists all who have the policy, also those that the configuration never had."""
        lists = (self._plan.expression(planned, f"{kind}s") for kind in _PRINCIPALS)
        named = {name for given in lists for name in _known(given, "constant_value")}
        named |= self._principal_names
        return {
            place for place, grant in grants.items() if subject_name(grant.subject) not in named
        }

    @cached_property
    def _principal_names(self) -> set[str]:
        principals = self._plan.values_before(*(f"aws_iam_{kind}" for kind in _PRINCIPALS))
        return {text_at(values, "name") for values in principals}

    def _names(self, planned: ResourceChange, attribute: str, made: str | None) -> _Names:
        """The values of an attribute. An unknown one is named after the resource it is from."""
        change = planned.change
        known, marks = _known(change.after, attribute), value_at(change.after_unknown, attribute)
        unknown = [path for path in marked_paths(marks, attribute) if not path.endswith(".policy")]
        if not unknown or made is None:
            return _Names(known, not unknown)
        maker, is_list = _MAKERS[made][0], attribute.endswith("s")
        if planned.type == maker:
            return _Names([self._name_of(planned, made)], True)
        if is_list:
            referred = self._plan.referred_to(planned, attribute, maker)
            sources = [source for source in referred if "create" in source.change.actions]
        else:
            source = self._plan.one_referred_to(planned, attribute, maker)
            sources = [source] if source else []
        replaced = (
            self._replacements.get((maker, old)) for old in _known(change.before, attribute)
        )
        names = [self._name_of(source, made) for source in sources or filter(None, replaced)]
        is_counted = not (is_list and marks is True)
        return _Names(known + names, is_counted and len(names) >= len(unknown))

    def _name_of(self, planned: ResourceChange, made: str) -> str:
        """Its name, or its address if AWS or Terraform will choose the name."""
        return text_at(planned.change.after, _MAKERS[made][1]) or stand_in(planned.address)

    @cached_property
    def _replacements(self) -> dict[tuple[str, str], ResourceChange]:
        """Each resource that is replaced, by its type and the names that others knew it by."""
        return {
            (planned.type, name): planned
            for planned in self._plan.changes
            if {"create", "delete"} <= set(planned.change.actions)
            for name in _known(planned.change.before, "id") + _known(planned.change.before, "arn")
        }

    def _account(self, planned: ResourceChange) -> str | None:
        """A resource that has left the configuration has no provider, but its module may tell."""
        provider = self._plan.provider(planned)
        place = provider or planned.module_address
        found = _own_account(planned) or self._accounts.get(place)
        if found or provider not in (None, "aws"):
            return found or provider
        return self._accounts.get("aws")

    @cached_property
    def _accounts(self) -> dict[str, str]:
        """The usual account of each provider and module, by the ARNs of its resources."""
        seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for planned in self._plan.resources:
            if account := _own_account(planned):
                seen[self._plan.provider(planned) or planned.module_address or "aws"][account] += 1
        return {place: counts.most_common(1)[0][0] for place, counts in seen.items()}


def _own_account(planned: ResourceChange) -> str | None:
    """Other data sources than the caller's identity often name what another account owns."""
    values = planned.change.before or planned.change.after
    if planned.mode != "managed" and planned.type != "aws_caller_identity":
        return None
    keys = ("arn", "policy_arn") if planned.type.startswith("aws_iam_") else ("arn",)
    accounts = (Arn.parse(text_at(values, key)).account for key in keys)
    return next(filter(str.isdigit, accounts), None)


def _known(values: Any, attribute: str) -> list[str]:
    """The names in an attribute, which may be one name, a list of them, or blocks."""
    items = (text_at(item, "name") or item for item in as_list(value_at(values, attribute)))
    return [name for name in items if name and isinstance(name, str)]


def _sensitive(planned: ResourceChange) -> set[str]:
    change, found = planned.change, set()
    for values, marks in (
        (change.before, change.before_sensitive),
        (change.after, change.after_sensitive),
    ):
        for attribute in {re.split(r"[.\[]", path)[0] for path in marked_paths(marks)}:
            for value in as_list(value_at(values, attribute)):
                found.add(value if isinstance(value, str) else text_at(value, "policy"))
    return found
