"""The grants that manifests and templates declare. Unlike a plan, they do not say what is there."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from detector.access.grants import GrantKind
from detector.check.inputs.fields import PLACEHOLDER
from detector.check.inputs.model import Resource
from detector.check.inputs.unknowns import UNKNOWN
from detector.check.review.model import (
    Action,
    Exclusive,
    Lookup,
    PlannedGrant,
    PlannedResource,
    by_place,
    unknown_document,
)
from detector.cloudtrail.call import document_text
from detector.cloudtrail.subjects import SubjectKey
from detector.policy.documents import as_list, parse_document
from detector.policy.statements import statements_of
from detector.util.nested import text_at, value_at

_K = GrantKind
_PRINCIPALS = ("role", "user", "group")
_PRINCIPAL = re.compile("iam(role|user|group)")
_INLINE = re.compile("iam(role|user|group|inline)policy")
_ATTACHMENT = re.compile("iam(role|user|group)?policyattachment")
_MEMBERSHIP = re.compile("iam(usergroup|group|groupuser)membership|iamusertogroupaddition")
_STACK_VALUE = re.compile(r"\$\{\?AWS::\w+\}")
_LACKS_NAME = "its principal's name is not known until it is deployed, so it is not compared"
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


def read_declared(
    files: dict[str, list[Resource]], lookup: Lookup
) -> tuple[list[PlannedResource], list[tuple[str, str]]]:
    """What the files' IAM resources put in place; and by file, why some cannot be compared."""
    # Manifests refer to one another across files, and a template only to itself.
    in_manifests = {
        (each.type, each.address.rpartition("/")[2]): each
        for resources in files.values()
        for each in resources
        if each.may_be_templated
    }
    planned, notes = [], []
    for file, resources in files.items():
        in_template = {(each.type, each.address): each for each in resources}
        for each in resources:
            reader = _Reader(each, in_manifests if each.may_be_templated else in_template, lookup)
            reader.read()
            reader.planned.file = file
            planned.append(reader.planned)
            if reader.lacks_name:
                notes.append((file, f"{each.address}: {_LACKS_NAME}"))
    return planned, notes


class _Reader:
    def __init__(
        self, resource: Resource, others: dict[tuple[str, str], Resource], lookup: Lookup
    ) -> None:
        self._resource, self._others, self._lookup = resource, others, lookup
        self._account = None if resource.scope in ("", "default") else f"in {resource.scope}"
        self.planned = PlannedResource(
            address=resource.address, action=Action.UPDATE, line=resource.line
        )
        self.lacks_name = resource.type == "serverlessfunction" and bool(resource.get("policies"))

    def read(self) -> None:
        resource = self._resource
        if own := _PRINCIPAL.fullmatch(resource.type):
            if name := _name_of(resource):
                self._read_principal(f"{own[1]}/{name}")
            else:
                self.lacks_name = True
        elif _INLINE.fullmatch(resource.type):
            for subject in self._holders():
                self._put_inline(subject, resource.policy_name or "", self._own_document())
        elif resource.type == "iampolicy":
            self._put(f"policy/{_policy_name(resource)}", _K.POLICY, "", self._own_document())
            for subject in self._holders():
                self._put(subject, _K.ATTACHMENT, _policy_arn(resource))
        elif _ATTACHMENT.fullmatch(resource.type):
            for subject in self._holders():
                self._put_each(subject, _K.ATTACHMENT, self._policies("policyarn"))
        elif _MEMBERSHIP.fullmatch(resource.type):
            for user in self._principals("user"):
                self._put_each(f"user/{user}", _K.MEMBERSHIP, self._principals("group"))

    def _read_principal(self, subject: str) -> None:
        resource, get = self._resource, self._resource.get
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
        # only what the template had before, which is not known.
        for kind, field in ((_K.INLINE, "inlinepolicy"), (_K.ATTACHMENT, "managedpolicyarns")):
            if not resource.may_be_templated:
                self._own_list(subject, kind, is_certain=False)
            elif resource.is_whole_spec or get(field):
                self._own_list(subject, kind, is_certain=True)

    def _own_list(self, subject: str, kind: GrantKind, *, is_certain: bool) -> None:
        key, keeps = SubjectKey.of(self._account, subject), frozenset(self.planned.after)
        self.planned.exclusive.append(Exclusive(kind, key, keeps, is_certain))

    def _put_inline(self, subject: str, name: str, document: Any) -> None:
        self._put(subject, _K.INLINE, name or self._resource.address, document or "")
        if not _is_known(name):  # It may take the place of any that is there.
            self._own_list(subject, _K.INLINE, is_certain=False)

    def _put_each(self, subject: str, kind: GrantKind, names: list[str]) -> None:
        for name in names:
            self._put(subject, kind, name)

    def _put(self, subject: str, kind: GrantKind, name: str = "", document: Any = None) -> None:
        text = None if document is None else self._text(document, subject)
        self.planned.after |= by_place(PlannedGrant(self._account, subject, kind, name, text))

    def _text(self, document: Any, subject: str) -> str:
        text = document_text(document) or ""
        if _STACK_VALUE.search(text) and (held := self._lookup(self._account, subject)):
            text = _with_stack_values(text, " ".join(e.document or "" for e in held.grants))
        is_templated = self._resource.may_be_templated and PLACEHOLDER.search(text)
        is_unsure = is_templated or self._resource.is_conditional or not _can_evaluate(text)
        return unknown_document(self._resource.address) if is_unsure else text

    def _own_document(self) -> Any:
        get = self._resource.get
        return get("policy") or get("policydocument") or get("document") or ""

    def _holders(self) -> list[str]:
        return [f"{kind}/{name}" for kind in _PRINCIPALS for name in self._principals(kind)]

    def _principals(self, kind: str) -> list[str]:
        """The roles, users or groups that the resource names or refers to."""
        fields = (kind, f"{kind}name", f"{kind}s")
        names = [each for field in fields for each in as_list(self._resource.get(field))]
        for reference in () if names else self._references(*fields):
            target = self._others.get((f"iam{kind}", reference))
            names.append(_name_of(target) if target else reference)
        is_selected = any(self._resource.get(f"{each}selector") for each in fields) and not names
        unknown = [str(each) for each in names if not _is_known(each)]
        # The generated name of one of the template's own principals is no other's.
        if is_selected or any(not each.startswith("${?name of ") for each in unknown):
            self.planned.unplaced = kind
        self.lacks_name |= is_selected or bool(unknown)
        return list(filter(_is_known, names))

    def _policies(self, *fields: str) -> list[str]:
        """The ARNs of the managed policies in these fields. An unknown one links to nothing."""
        given = [e for field in fields for e in as_list(self._resource.get(field))]
        arns = []
        for name in (*map(str, given), *self._references(*fields)):
            # A Ref is written `${?LogicalId}`.
            target = self._others.get(("iampolicy", name.removeprefix("${?").removesuffix("}")))
            arn = name if name.startswith("arn:") else f"arn:aws:iam:::policy/{name}"
            arns.append(_policy_arn(target) if target else arn)
        if not arns and any(self._resource.get(f"{each}selector") for each in fields):
            arns.append(f"arn:aws:iam:::policy/selected by {self._resource.address}")
        return arns

    def _references(self, *fields: str) -> Iterator[str]:
        given = (self._resource.get(field + end) for field in fields for end in ("ref", "refs"))
        for each in (each for value in given for each in as_list(value)):
            if name := text_at(each, "name") or text_at(each, "from", "name"):
                yield name


def _inline_policies(resource: Resource) -> Iterator[tuple[str, Any]]:
    """As Crossplane, ACK and CloudFormation each write a principal's own."""
    for block in as_list(resource.get("inlinepolicy")):
        if name := text_at(block, "name"):
            yield name, block.get("policy")
    if isinstance(by_name := resource.get("inlinepolicies"), dict):
        yield from by_name.items()
    for index, block in enumerate(as_list(resource.values.get("Policies"))):
        name = text_at(block, "PolicyName") or f"Policies[{index}]"
        yield name, value_at(block, "PolicyDocument")


def _name_of(resource: Resource) -> str | None:
    """The name that a role, user, group or managed policy has in AWS."""
    own = f"{resource.type.removeprefix('iam').replace('policy', 'managedpolicy')}name"
    name = resource.name if resource.may_be_templated else resource.get(own)
    return name if _is_known(name) else None


def _policy_name(resource: Resource) -> str:
    return _name_of(resource) or resource.address.replace("/", " ")


def _policy_arn(resource: Resource) -> str:
    return f"arn:aws:iam:::policy/{_policy_name(resource)}"


def _is_known(name: Any) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[\w+=,.@-]+", name))


def _with_stack_values(text: str, in_place: str) -> str:
    """Takes AWS::Region and the like from what is in place, since an update cannot change them."""
    candidates = _JSON_STRING.findall(in_place)

    def filled(match: re.Match[str]) -> str:
        parts = _STACK_VALUE.split(match[0])
        pattern = re.compile(r"[\w.-]+".join(map(re.escape, parts)))
        return next(filter(pattern.fullmatch, candidates), match[0]) if parts[1:] else match[0]

    return _JSON_STRING.sub(filled, text)


def _can_evaluate(text: str) -> bool:
    """An unknown value evaluates as a policy variable does, but only where one can stand."""
    if not UNKNOWN.search(text):
        return True
    statements = statements_of(text) or ()
    fixed = orjson.dumps([(each.actions.values, each.principals.values) for each in statements])
    return text_at(parse_document(text), "Version") == "2012-10-17" and b"${?" not in fixed
