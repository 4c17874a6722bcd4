"""The grants that each resource of a Terraform plan holds before and after it is applied."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from statistics import mode
from typing import Any, NamedTuple

from detector.access.grants import GrantKind, policy_subject
from detector.check.inputs.model import plain
from detector.check.inputs.plan import Plan, ResourceChange, inline_policies, marked_paths
from detector.check.inputs.unknowns import UNTIL_APPLY
from detector.check.review.function_permissions import Function, permission_grants
from detector.check.review.model import (
    PRINCIPAL_TYPES,
    Action,
    Exclusive,
    Grants,
    Place,
    PlannedGrant,
    PlannedResource,
    by_place,
    in_region,
    stand_in,
    unknown_document,
)
from detector.cloudtrail.arn import Arn
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, is_global, subject_name
from detector.policy.documents import as_list
from detector.util.grouping import grouped
from detector.util.nested import text_at, value_at

_K = GrantKind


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
    **{name: fields for kind in PRINCIPAL_TYPES for name, fields in _principal_types(kind)},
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
        _Field(kind, _K.ATTACHMENT, f"{kind}s", "policy_arn") for kind in PRINCIPAL_TYPES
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
    **{kind: (f"aws_iam_{kind}", "name") for kind in (*PRINCIPAL_TYPES, "policy")},
    "bucket": ("aws_s3_bucket", "bucket"),
    "queue": ("aws_sqs_queue", "name"),
    "topic": ("aws_sns_topic", "name"),
    "key": ("aws_kms_key", "key_id"),
    "repository": ("aws_ecr_repository", "name"),
    "secret": ("aws_secretsmanager_secret", "name"),
    "function": ("aws_lambda_function", "function_name"),
}
_LINKS = {_K.ATTACHMENT: "policy", _K.BOUNDARY: "policy", _K.MEMBERSHIP: "group"}
_SIDES = ("before", "after", "observed")
_QUEUE_URL = re.compile(r"https://sqs\.([\w-]+)\.")
_ACTIONS = {
    ("create",): Action.CREATE,
    ("update",): Action.UPDATE,
    ("delete",): Action.DELETE,
    ("delete", "create"): Action.REPLACE,
    ("create", "delete"): Action.CREATE_BEFORE_DESTROY,
}


def read_grants(plan: Plan) -> list[PlannedResource]:
    """What each resource of the plan does to grants, if it is of a type that makes any."""
    index, found = _Index(plan), []
    for planned in plan.resources:
        if planned.mode == "managed" and (planned.type in _FIELDS or planned.type in _SHOWN):
            found.append((planned, _Reader(planned, plan, index).read()))
        elif planned.type == "aws_iam_policy":
            found.append((planned, _policy_data(planned, index.account_of(planned))))
    _separate_regions(found, index)
    return [resource for _, resource in found]


def _separate_regions(found: list[tuple[ResourceChange, PlannedResource]], index: "_Index") -> None:
    """Tells apart regional holders of one name, such as a queue in each of two regions.

    Only those get a region, since a plan often leaves it to be guessed.
    """
    counts = Counter(
        (place, side, resource.type)
        for _, resource in found
        for side in _SIDES
        for place in getattr(resource, side)
        if not is_global(place.holder.subject)
    )
    shared = {place.holder for (place, _, _), count in counts.items() if count > 1}
    for (planned, resource), side in product(found, _SIDES):
        if any(place.holder in shared for place in getattr(resource, side)):
            setattr(resource, side, in_region(getattr(resource, side), index.region_of(planned)))


def _policy_data(planned: ResourceChange, account: str | None) -> PlannedResource:
    """What a `data "aws_iam_policy"` shows, which is how a plan holds one of AWS's policies."""
    arn, document = (text_at(planned.change.after, key) for key in ("arn", "policy"))
    policy = PlannedGrant(account, policy_subject(arn), _K.POLICY, "", document or None)
    return PlannedResource(address=planned.address, action=Action.KEEP, observed=by_place(policy))


class _Index:
    """What the rest of a plan tells about one of its resources."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._accounts, self._regions = self._usual(_own_account), self._usual(_own_region)

    def account_of(self, planned: ResourceChange) -> str | None:
        """The resource's account. If it has left the configuration, only its module can tell."""
        provider = self._plan.provider(planned)
        found = _own_account(planned) or self._accounts.get(provider or planned.module_address)
        if found or provider not in (None, "aws"):
            return found or provider
        return self._accounts.get("aws")

    def region_of(self, planned: ResourceChange) -> str | None:
        """The resource's region. If nothing shows that, the alias of its provider, if any."""
        provider = self._plan.provider(planned) or planned.module_address or "aws"
        alias = None if provider == "aws" else provider
        return _own_region(planned) or self._regions.get(provider, alias)

    def _usual(self, read: Callable[[ResourceChange], str | None]) -> dict[str, str]:
        """The commonest account, or region, among the resources of each provider and module."""
        seen = grouped(
            (self._plan.provider(planned) or planned.module_address or "aws", value)
            for planned in self._plan.resources
            if (value := read(planned))
        )
        return {place: mode(values) for place, values in seen.items()}

    @cached_property
    def function_arns(self) -> dict[str, str]:
        """The ARN of each function whose name is unique in the plan. An ARN tells the region."""
        functions = self._plan.values_before("aws_lambda_function")
        arns = grouped((text_at(f, "function_name"), text_at(f, "arn")) for f in functions)
        return {name: own[0] for name, own in arns.items() if len(own) == 1 and own[0]}

    @cached_property
    def principal_names(self) -> set[str]:
        principals = self._plan.values_before(*(f"aws_iam_{kind}" for kind in PRINCIPAL_TYPES))
        return {text_at(values, "name") for values in principals}

    @cached_property
    def replacements(self) -> dict[tuple[str, str], ResourceChange]:
        """Each resource that is replaced, by its type and the names that others knew it by."""
        return {
            (planned.type, name): planned
            for planned in self._plan.changes
            if {"create", "delete"} <= set(planned.change.actions)
            for name in _known(planned.change.before, "id") + _known(planned.change.before, "arn")
        }


class _Names(NamedTuple):
    known: list[str]
    is_whole: bool


class _Reader:
    """Reads the grants of one resource."""

    def __init__(self, planned: ResourceChange, plan: Plan, index: _Index) -> None:
        self._planned, self._change, self._plan, self._index = planned, planned.change, plan, index
        self._account = index.account_of(planned)

    def read(self) -> PlannedResource:
        planned, change, fields = self._planned, self._change, _FIELDS.get(self._planned.type, [])
        action = _ACTIONS.get(tuple(change.actions), Action.KEEP)
        found = PlannedResource(address=planned.address, type=planned.type, action=action)
        found.sensitive = _sensitive(planned)
        before = self._stated(fields, change.before)
        if "forget" in change.actions:  # It leaves the state, and stays in AWS.
            found.observed = before
        else:
            found.before = before
        for field in fields if change.after is not None else ():
            found.after |= self._after(field)
            if field.holder_type in PRINCIPAL_TYPES and not self._holders(field).is_whole:
                found.unplaced = field.holder_type

        if planned.type in _SHOWN:
            self._add_shown(found)
        elif planned.type.endswith("_exclusive"):
            self._make_exclusive(found, fields[0])
        elif planned.type in _LISTS_OF_HOLDERS and change.after is not None:
            self._add_list_of_holders(found, fields[0])
        if drift := self._plan.drift.get(planned.address):
            every = fields + _SHOWN.get(planned.type, [])
            applied = self._stated(every, drift.before)
            found.drifted = self._stated(every, drift.after).keys() - applied.keys()
        if planned.type == "aws_iam_policy_attachment" and action is Action.DELETE:
            found.drifted |= self._unnamed_holders(before)
        return found

    def _stated(self, fields: list[_Field], values: Any) -> Grants:
        """The grants in a state of the resource, where no value is unknown."""
        grants: Grants = {}
        for field in fields:
            names = _known(values, field.name) if field.name else [""]
            grants |= self._grants(field, values, _known(values, field.holder), names)
        return grants

    def _after(self, field: _Field) -> Grants:
        holders, (names, is_whole) = self._holders(field).known, self._granted(field)
        if not (holders or field.holder_type in PRINCIPAL_TYPES):  # It is likeliest to be the same.
            holders = _known(self._change.before, field.holder)
        if not is_whole:
            names = [*names, stand_in(self._planned.address)]
        values = self._change.after or {}
        if field.kind is _K.FUNCTION_PERMISSION:
            values = values | dict.fromkeys(marked_paths(self._change.after_unknown), UNTIL_APPLY)
        return self._grants(field, values, holders, names)

    def _grants(self, field: _Field, values: Any, holders: list[str], names: list[str]) -> Grants:
        account, unknown = self._account, unknown_document(self._planned.address)
        if field.kind is _K.FUNCTION_PERMISSION:
            settings = {plain(name): value for name, value in (values or {}).items()}
            arns = (self._index.function_arns.get(name, name) for name in holders)
            return permission_grants(account, list(map(Function.parse, arns)), names, settings.get)
        inline = inline_policies(values)

        def document(name: str) -> str | None:
            if field.name == "inline_policy":
                return inline.get(name, unknown)
            return (text_at(values, field.document) or unknown) if field.document else None

        subjects = map(RESOURCE_TYPES[field.holder_type].subject, holders)
        return by_place(
            *(PlannedGrant(account, s, field.kind, n, document(n)) for s in subjects for n in names)
        )

    def _add_shown(self, found: PlannedResource) -> None:
        change, before = self._change, self._change.before or {}
        if before.keys() >= {"inline_policy", "managed_policy_arns"}:
            found.observed |= self._stated([_Field("role", _K.SNAPSHOT, "name")], before)
        for field in _SHOWN[found.type]:
            attribute = field.name or "policy"
            shown = self._stated([field], before) if before.get(attribute) else {}
            found.observed |= shown
            if change.after is None or not self._manages(attribute):
                continue
            is_given = change.after.get(attribute) or value_at(change.after_unknown, attribute)
            own = self._after(field) if is_given else {}
            found.before |= shown
            found.after |= own
            found.exclusive += self._exclusive(field, own) if field.name else []

    def _manages(self, attribute: str) -> bool:
        """Whether the attribute is configured. A dynamic block shows only by changing the list."""
        old, new = value_at(self._change.before, attribute), value_at(self._change.after, attribute)
        is_written = bool(new) if "create" in self._change.actions else new not in (None, old)
        return bool(self._plan.is_set(self._planned, attribute)) or is_written

    def _make_exclusive(self, found: PlannedResource, field: _Field) -> None:
        """Reads an `_exclusive` resource. It puts no inline policy, and destroys nothing."""
        found.observed, found.before = found.observed | found.before, {}
        if self._change.after is not None:
            found.exclusive = self._exclusive(field, found.after)
        if field.kind is _K.ATTACHMENT:
            found.before = {
                place: grant for place, grant in found.observed.items() if place in found.after
            }
        else:
            found.after, found.unplaced = {}, None

    def _exclusive(self, field: _Field, kept: Grants) -> list[Exclusive]:
        holders, is_whole = self._holders(field).known, self._granted(field).is_whole
        keys = (SubjectKey.of(self._account, f"{field.holder_type}/{name}") for name in holders)
        return [Exclusive(field.kind, key, frozenset(kept), is_whole) for key in keys]

    def _add_list_of_holders(self, found: PlannedResource, field: _Field) -> None:
        for name in self._granted(field).known:
            subject = policy_subject(name) if field.kind is _K.ATTACHMENT else f"group/{name}"
            key, keeps = SubjectKey.of(self._account, subject), frozenset(found.after)
            found.exclusive.append(Exclusive(field.kind, key, keeps, not found.unplaced))

    def _unnamed_holders(self, grants: Grants) -> set[Place]:
        """A refresh lists all who have the policy, also those that the configuration never had."""
        lists = (self._plan.expression(self._planned, f"{kind}s") for kind in PRINCIPAL_TYPES)
        named = {name for given in lists for name in _known(given, "constant_value")}
        named |= self._index.principal_names
        return {
            place for place, grant in grants.items() if subject_name(grant.subject) not in named
        }

    def _holders(self, field: _Field) -> _Names:
        return self._names(field.holder, field.holder_type)

    def _granted(self, field: _Field) -> _Names:
        """The names of the field's grants. A kind of which a holder has only one needs none."""
        return self._names(field.name, _LINKS.get(field.kind)) if field.name else _Names([""], True)

    def _names(self, attribute: str, made: str | None) -> _Names:
        """The values of an attribute. An unknown one is named after the resource it is from."""
        planned, change = self._planned, self._change
        known, marks = _known(change.after, attribute), value_at(change.after_unknown, attribute)
        unknown = [path for path in marked_paths(marks, attribute) if not path.endswith(".policy")]
        if not unknown or made is None:
            return _Names(known, not unknown)
        maker, is_list = _MAKERS[made][0], attribute.endswith("s")
        if planned.type == maker:
            return _Names([_name_of(planned, made)], True)
        if is_list:
            referred = self._plan.referred_to(planned, attribute, maker)
            sources = [source for source in referred if "create" in source.change.actions]
        else:
            source = self._plan.one_referred_to(planned, attribute, maker)
            sources = [source] if source else []
        earlier = _known(change.before, attribute)
        replaced = (self._index.replacements.get((maker, name)) for name in earlier)
        names = [_name_of(source, made) for source in sources or filter(None, replaced)]
        is_counted = not (is_list and marks is True)
        return _Names(known + names, is_counted and len(names) >= len(unknown))


def _name_of(planned: ResourceChange, made: str) -> str:
    """The resource's name, or its address if AWS or Terraform will choose the name."""
    return text_at(planned.change.after, _MAKERS[made][1]) or stand_in(planned.address)


def _own_account(planned: ResourceChange) -> str | None:
    """The account in the resource's ARN. Most data sources may name another account's."""
    values = planned.change.before or planned.change.after
    if planned.mode != "managed" and planned.type != "aws_caller_identity":
        return None
    keys = ("arn", "policy_arn") if planned.type.startswith("aws_iam_") else ("arn",)
    accounts = (Arn.parse(text_at(values, key)).account for key in keys)
    return next(filter(str.isdigit, accounts), None)


def _own_region(planned: ResourceChange) -> str | None:
    values = (planned.change.before or planned.change.after) if planned.mode == "managed" else None
    arn = Arn.parse(text_at(values, "arn") or text_at(values, "secret_arn"))
    queue = _QUEUE_URL.match(text_at(values, "queue_url"))
    return arn.region or (queue[1] if queue else text_at(values, "region")) or None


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
