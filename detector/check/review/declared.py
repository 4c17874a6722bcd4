"""The grants that one resource of a manifest or a template declares."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from detector.access.grants import GrantKind
from detector.check.inputs.fields import PLACEHOLDER, unevaluated
from detector.check.inputs.model import Resource, plain
from detector.check.inputs.unknowns import OWN_RESOURCE, unknown, without_unknowns
from detector.check.review.function_permissions import Function, permission_grants
from detector.check.review.generated import StackNames
from detector.check.review.model import (
    PRINCIPAL_TYPES,
    Action,
    Exclusive,
    PlannedGrant,
    PlannedResource,
    account_id,
    by_place,
    in_region,
    stand_in,
)
from detector.cloudtrail.call import document_text
from detector.cloudtrail.resources import RESOURCE_TYPES
from detector.cloudtrail.subjects import SubjectKey, subject_name
from detector.policy.documents import as_list
from detector.util.nested import text_at, value_at

_K = GrantKind
_PRINCIPAL = re.compile("iam(role|user|group)")
_INLINE = re.compile("iam(role|user|group|inline)policy")
_ATTACHMENT = re.compile("iam(role|user|group)?policyattachment")
_MEMBERSHIP = re.compile("iam(usergroup|group|groupuser)membership|iamusertogroupaddition")
_DOCUMENTS = (
    *("rawpolicy", "policy", "policydocument", "document"),
    *("keypolicy", "resourcepolicy", "repositorypolicytext"),
)
_WHOLE_PLACEHOLDER = re.compile(rf'(?:{PLACEHOLDER.pattern})([^{{}}()"]*)[}})]+')
_REGION = re.compile(r"[a-z-]+-\d+")
_LACKS_NAME = "whom it concerns is not known until it is deployed"


class _Holder(NamedTuple):
    """A type of resource that has a policy: in a field of its own, or as a separate resource."""

    kind: str
    grant: GrantKind
    named_by: tuple[str, ...]
    """The fields in which the separate resource names it."""


_HOLDERS = {
    "s3bucket": _Holder("bucket", _K.BUCKET_POLICY, ("bucket", "bucketname")),
    "sqsqueue": _Holder("queue", _K.QUEUE_POLICY, ("queues", "queue", "queueurl")),
    "snstopic": _Holder("topic", _K.TOPIC_POLICY, ("topics", "topicarn", "arn")),
    "kmskey": _Holder("key", _K.KEY_POLICY, ("keyid",)),
    "ecrrepository": _Holder("repository", _K.REPOSITORY_POLICY, ("repository",)),
    "secretsmanagersecret": _Holder("secret", _K.SECRET_POLICY, ("secretid", "secretarn")),
}


class Surroundings:
    """What a resource can refer to: all the manifests, or the rest of its template."""

    def __init__(self, resources: list[Resource], stack: StackNames | None, *, has_base: bool):
        """With a base, a holder can be compared even though its name in AWS is not known."""
        self.stack, self.has_base = stack, has_base
        self.resources: dict[str, dict[str, Resource]] = {}
        """The resources by type, and then by the name that references use."""
        for resource in resources:
            self.resources.setdefault(resource.type, {})[subject_name(resource.address)] = resource

    def find(self, resource_type: str, value: str) -> Resource | str:
        """The resource of this type that a Ref or a GetAtt stands for, or else the value itself."""
        own = OWN_RESOURCE.fullmatch(value)
        return self.resources.get(resource_type, {}).get(own[1], value) if own else value


class Declaration:
    """A resource's grants, in `planned.after`. Their documents still have their unknown values."""

    def __init__(self, file: str, resource: Resource, around: Surroundings) -> None:
        self.resource, self.around = resource, around
        self.planned = PlannedResource(
            address=resource.address, action=Action.UPDATE, file=file, line=resource.line
        )
        self.notes: list[str] = []
        """What of it cannot be compared, and why."""
        scope = resource.scope
        self._account = account_id(scope) or (None if scope in ("", "default") else f"in {scope}")
        if not resource.is_read_only:
            self._read()
        if _REGION.fullmatch(region := text_at(resource.values, "region")):
            self.planned.after = in_region(self.planned.after, region)

    def _read(self) -> None:
        resource, kind = self.resource, self.resource.type
        document = next(filter(None, map(resource.get, _DOCUMENTS)), "")
        if own := _PRINCIPAL.fullmatch(kind):
            for name in self._name_of(resource, own[1]):
                self._read_principal(f"{own[1]}/{name}")
        elif _INLINE.fullmatch(kind):
            for subject in self._holders():
                self._put_inline(subject, resource.policy_name or "", document)
        elif kind == "iampolicy":
            name = self._policy_name(resource)
            self._put(f"policy/{name}", _K.POLICY, "", document)
            self._attach([name])
        elif _ATTACHMENT.fullmatch(kind):
            self._attach(self._policies("policyarn"))
        elif _MEMBERSHIP.fullmatch(kind):
            for user in self._principals("user"):
                self._put_each(f"user/{user}", _K.MEMBERSHIP, self._principals("group"))
        elif (holder_type := re.sub("(inline)?policy$", "", kind)) in _HOLDERS:
            self._read_resource_policy(holder_type, document)
        elif kind == "lambdapermission":
            self._read_function_permission()
        elif note := unevaluated(resource):
            self.notes.append(note)

    def _read_principal(self, subject: str) -> None:
        resource, get = self.resource, self.resource.get
        self._put(subject, _K.EXISTENCE)
        if trust := get("assumerolepolicy") or get("assumerolepolicydocument"):
            self._put(subject, _K.TRUST, "", trust)
        self._put_each(subject, _K.BOUNDARY, self._policies("permissionsboundary"))
        for name, document in _inline_policies(resource):
            self._put_inline(subject, name, document)
        fields = ("policies", "policy") if resource.is_whole_spec else ("managedpolicyarns",)
        self._put_each(subject, _K.ATTACHMENT, self._policies(*fields))
        if subject.startswith("user/"):
            self._put_each(subject, _K.MEMBERSHIP, self._principals("group"))

        # Crossplane owns a list if it is given one, and ACK always does. CloudFormation removes
        # only what the template had before.
        for kind, field in ((_K.INLINE, "inlinepolicy"), (_K.ATTACHMENT, "managedpolicyarns")):
            if not resource.may_be_templated:
                self._own_list(subject, kind, is_certain=False)
            elif resource.is_whole_spec or get(field):
                self._own_list(subject, kind, is_certain=True)

    def _read_resource_policy(self, holder_type: str, document: Any) -> None:
        kind, grant, named_by = _HOLDERS[holder_type]
        if self.resource.type != holder_type:
            names = self._named(kind, holder_type, named_by)
        else:
            names = self._name_of(self.resource, kind) if document else []
        for name in names:
            subject = f"{kind}/{name}" if "${?" in name else RESOURCE_TYPES[kind].subject(name)
            self._put(subject, grant, "", document)

    def _read_function_permission(self) -> None:
        get, functions = self.resource.get, []
        for target in self._targets("lambdafunction", ("functionname",)):
            function = Function("")
            if isinstance(target, str):
                if isinstance(alias := self.around.find("lambdaalias", target), Resource):
                    target = f"{alias.get('functionname')}:{alias.get('name')}"
                function = Function.parse(target)
                target = self.around.find("lambdafunction", function.name)
            functions += [function._replace(name=name) for name in self._name("function", target)]
        ids = [str(get("statementid") or self.resource.address)]
        self.planned.after |= permission_grants(self._account, functions, ids, get)

    def _own_list(self, subject: str, kind: GrantKind, *, is_certain: bool) -> None:
        """Has the resource own a whole list. With a base, an uncertain one is needless."""
        if is_certain or not self.around.has_base:
            key, keeps = SubjectKey.of(self._account, subject), frozenset(self.planned.after)
            self.planned.exclusive.append(Exclusive(kind, key, keeps, is_certain))

    def _put_inline(self, subject: str, name: str, document: Any) -> None:
        self._put(subject, _K.INLINE, name or self.resource.address, document or "")
        if not _is_known(name):  # It may take the place of any that is there.
            self._own_list(subject, _K.INLINE, is_certain=False)

    def _attach(self, policies: list[str]) -> None:
        for subject in self._holders():
            self._put_each(subject, _K.ATTACHMENT, policies)

    def _put_each(self, subject: str, kind: GrantKind, names: list[str]) -> None:
        for name in names:
            self._put(subject, kind, name)

    def _put(self, subject: str, kind: GrantKind, name: str = "", document: Any = None) -> None:
        text = None if document is None else self._text(document)
        self.planned.after |= by_place(PlannedGrant(self._account, subject, kind, name, text))

    def _text(self, document: Any) -> str:
        """The document. One that may not be applied as it stands is marked, and so is no JSON."""
        text, resource = document_text(document) or "", self.resource
        is_unsure = bool(resource.condition or resource.unknown)
        if resource.may_be_templated:
            text = _WHOLE_PLACEHOLDER.sub(lambda match: unknown(match[1]), text)
            is_unsure |= bool(PLACEHOLDER.search(without_unknowns(text)))
        return f"perhaps {text}" if is_unsure else text

    def _holders(self) -> list[str]:
        return [f"{kind}/{name}" for kind in PRINCIPAL_TYPES for name in self._principals(kind)]

    def _principals(self, kind: str) -> list[str]:
        return self._named(kind, f"iam{kind}", (kind, f"{kind}name", f"{kind}s"))

    def _named(self, kind: str, holder_type: str, fields: tuple[str, ...]) -> list[str]:
        """The holders that these fields name or refer to."""
        targets = self._targets(holder_type, fields)
        return [name for target in targets for name in self._name(kind, target)]

    def _name(self, kind: str, target: Resource | str) -> list[str]:
        """A holder's name, or nothing if that is not known."""
        if isinstance(target, Resource):
            return self._name_of(target, kind)
        if _is_known(re.split("[:/]", target)[-1]):
            return [target]
        self._note(self.resource, _LACKS_NAME)
        self.planned.unplaced = kind if kind in PRINCIPAL_TYPES else None
        return []

    def _policies(self, *fields: str) -> list[str]:
        """The ARNs of the managed policies in these fields, or their names if they have none."""
        return [
            # A colon in an unknown value would split the ARN.
            target.replace("${?AWS::", "${?")
            if isinstance(target, str)
            else self._policy_name(target)
            for target in self._targets("iampolicy", fields)
        ]

    def _targets(self, target_type: str, fields: tuple[str, ...]) -> list[Resource | str]:
        """What the fields give: a resource that is declared too, a name, or an unknown value."""
        get, declared = self.resource.get, self.around.resources.get(target_type, {})
        unsure = stand_in(self.resource.address)
        if any(plain(path) in fields for path in self.resource.unknown):
            return [unsure]
        values = (str(value) for field in fields for value in as_list(get(field)))
        found = [self.around.find(target_type, value) for value in values]
        # ACK adds its references to its list. Crossplane's only fill in a field that is left out.
        if not found or self.resource.is_whole_spec:
            found += [declared.get(name, name) for name in self._references(fields)]
        for selector in (
            () if found else filter(None, (get(f"{field}selector") for field in fields))
        ):
            selected = [other for other in declared.values() if _selects(selector, other)]
            found.append(selected[0] if len(selected) == 1 else unsure)
        return found

    def _references(self, fields: tuple[str, ...]) -> Iterator[str]:
        stems = dict.fromkeys(stem for field in fields for stem in (field, field.removesuffix("s")))
        given = (self.resource.get(stem + end) for stem in stems for end in ("ref", "refs"))
        for reference in (reference for value in given for reference in as_list(value)):
            if name := text_at(reference, "name") or text_at(reference, "from", "name"):
                yield name

    def _name_of(self, resource: Resource, kind: str) -> list[str]:
        """The resource's name in AWS, or nothing if it cannot be compared."""
        if stack := self.around.stack:
            name = stack.name_of(resource, kind)
            doubt = stack.doubts.get(resource.address)
        else:
            name, doubt = resource.name, None if _is_known(resource.name) else _LACKS_NAME
        if doubt and stack and self.around.has_base:
            self.notes.append(f"{resource.address}: compared only with --base, as {doubt}")
        elif doubt:
            self._note(resource, doubt)
            return []
        return [name]

    def _policy_name(self, policy: Resource) -> str:
        return next(iter(self._name_of(policy, "policy")), stand_in(policy.address))

    def _note(self, resource: Resource, why: str) -> None:
        self.notes.append(f"{resource.address}: not compared, as {why}")


def _inline_policies(resource: Resource) -> Iterator[tuple[str, Any]]:
    """A principal's inline policies by name, as Crossplane, ACK or CloudFormation writes them."""
    for block in as_list(resource.get("inlinepolicy")):
        if name := text_at(block, "name"):
            yield name, block.get("policy")
    if isinstance(by_name := resource.get("inlinepolicies"), dict):
        yield from by_name.items()
    for index, block in enumerate(as_list(resource.values.get("Policies"))):
        name = text_at(block, "PolicyName") or f"Policies[{index}]"
        yield name, value_at(block, "PolicyDocument")


def _selects(selector: Any, resource: Resource) -> bool:
    labels = value_at(selector, "matchLabels")
    return isinstance(labels, dict) and labels.items() <= resource.labels.items()


def _is_known(name: str) -> bool:
    return bool(re.fullmatch(r"[\w+=,.@/-]+", name))
