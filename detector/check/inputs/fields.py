"""Finds the policies in a resource: in the fields known to hold one, and elsewhere by shape."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from detector.check.inputs.model import Resource, plain
from detector.check.inputs.unknowns import UNKNOWN
from detector.check.inputs.uses import Use
from detector.policy.documents import VERSIONS, as_list, compact, parse_document
from detector.policy.syntax import child
from detector.util.nested import text_at

_DOCUMENT = "policy|policydocument|document"
# The types, as each tool names them, and their fields, without list indices.
_KNOWN = [
    (re.compile(types), re.compile(fields), use)
    for types, fields, use in (
        ("iamrole|serverlessfunction", "assumerolepolicy(document)?", Use.TRUST),
        (
            "iam(role|user|group)",
            r"inlinepolicy\.policy|policies\.policydocument|inlinepolicies\..+",
            Use.INLINE,
        ),
        ("iam(role|user|group|inline)policy", _DOCUMENT, Use.INLINE),
        ("iam(managed)?policy", _DOCUMENT, Use.MANAGED),
        ("sso(admin)?permissionset(inlinepolicy)?", "inlinepolicy", Use.PERMISSION_SET),
        ("organizationspolicy", "content", Use.SCP),
        ("s3bucket(policy)?", "policy|rawpolicy|policydocument", Use.BUCKET),
        ("kms(keypolicy|(replica)?(external)?key)", "policy|keypolicy", Use.KEY),
        ("snstopic((inline)?policy)?", _DOCUMENT, Use.TOPIC),
        ("sqsqueue((inline)?policy)?", _DOCUMENT, Use.QUEUE),
        ("ecrrepository(policy)?", "policy|rawpolicy|repositorypolicytext", Use.REPOSITORY),
        ("secretsmanager(secret(policy)?|resourcepolicy)", "(resource)?policy", Use.SECRET),
        (
            "dynamodb(resourcepolicy|(global)?table)",
            r"policy|resourcepolicy|(.+\.)?resourcepolicy\.policydocument",
            Use.TABLE,
        ),
        ("(cloudwatchlogs?|logs)resourcepolicy", _DOCUMENT, Use.LOGS),
        ("(ec2)?vpcendpoint(policy)?", _DOCUMENT, Use.ENDPOINT),
        (
            "apigatewayrestapi(policy)?|(efsfilesystem|backupvault|cloudwatcheventbus)policy",
            "policy",
            Use.RESOURCE,
        ),
    )
]
_OF_ORGANIZATIONS = {"SERVICE_CONTROL_POLICY": Use.SCP, "RESOURCE_CONTROL_POLICY": Use.RCP}
# The types that give access, though they may hold no policy document.
_OTHER_ACCESS = re.compile(
    r"eks(access|podidentity)\w+|sso(admin)?\w*(permissionset|policy|assignment|boundary)\w*"
    r"|kmsgrant|\w+permissions?|iam(accesskey|instanceprofile|\w+provider)"
)
_SAM_ROLES = ("serverlessfunction", "serverlessstatemachine")
_NAMES_A_POLICY = re.compile(r"(policy|policies|policy(document|text|injson|json))$")
_IN_ANOTHER_LANGUAGE = re.compile(
    r"(redrive(allow)?|lifecycle|delivery|filter|archive|replay|ssl|security|scaling)polic"
)
_EFFECT = re.compile(r"\bEffect\\*\"?\s*[:=]")
_OTHER_ELEMENT = re.compile(r"\b(Statement|Action)\\*\"?\s*[:=]")
PLACEHOLDER = re.compile(r"\$\{(?![\w.-]{1,100}:\w|[*?$]\})|\$\(|\{\{")
# No tool that fills in manifests runs Terraform's expressions, so AWS is sent these as they stand.
_PASTED_HCL = re.compile(r"\s*\$\{\s*((jsonencode|templatefile|file)\(|data\.aws_iam_policy)")


class Policy(NamedTuple):
    """A policy document, and the field of a resource in which it was found."""

    resource: Resource
    path: str
    use: Use
    text: str
    name: str | None = None
    is_structured: bool = False
    """Whether the file holds it as an object, and not as text."""
    is_sent: bool = True
    """False if nothing shows that AWS will be given it as a policy."""


class Unread(NamedTuple):
    """What may be a policy, but cannot be checked."""

    path: str
    why: str


def policies_in(resource: Resource) -> Iterator[Policy | Unread]:
    for path in resource.unknown:
        if _may_hold_policy(resource, path):
            yield Unread(path, "is not known until apply")

    def within(outer: Any, path: str, field: str) -> Iterator[Policy | Unread]:
        """The policies under `path`. `field` is that path in plain spelling, without indices."""
        for key, value in outer.items() if isinstance(outer, dict) else enumerate(outer):
            place = child(path, key)
            if not isinstance(value, str | dict | list) or place in resource.unknown:
                continue
            inner = field if isinstance(key, int) else child(field, plain(key))
            if not value:
                if _requires_policy(resource, inner):
                    yield Unread(place, "is empty")
                continue
            found = None if isinstance(value, list) else _at(resource, value, place, inner)
            if isinstance(found, Policy):
                yield found._replace(name=_name(resource, outer, key, inner))
            elif found:
                yield found
            elif not isinstance(value, str):
                yield from within(value, place, inner)

    yield from within(resource.values, "", "")


def unevaluated(resource: Resource) -> str | None:
    """A note if the resource gives access, for one of a type whose grants are not compared."""
    if not resource.type or resource.type.startswith("organizations"):
        return None
    if resource.type in _SAM_ROLES and resource.get("policies"):
        why = "SAM writes its role; check the processed template"
    elif _OTHER_ACCESS.fullmatch(resource.type) or any(policies_in(resource)):
        why = "access of this kind is not evaluated"
    else:
        return None
    return f"{resource.address}: not compared, as {why}"


def _name(resource: Resource, outer: Any, key: str | int, field: str) -> str | None:
    if field.startswith("inlinepolicies."):
        return str(key)
    if "." in field:
        return text_at(outer, "name") or text_at(outer, "PolicyName") or None
    return resource.policy_name


@lru_cache(maxsize=4096)
def _use_of(type_name: str, field: str) -> Use | None:
    for types, fields, use in _KNOWN:
        if types.fullmatch(type_name) and fields.fullmatch(field):
            return use
    return None


def _requires_policy(resource: Resource, field: str) -> bool:
    """Whether the field cannot be left empty to mean no policy, as a bucket's or a queue's can."""
    use = _use_of(resource.type, field)
    return use is Use.TRUST or (use is not None and resource.type.endswith("policy"))


def _is_named_like_policy(resource: Resource, field: str) -> bool:
    is_other = _IN_ANOTHER_LANGUAGE.search(field.rpartition(".")[2])
    return bool(resource.type and _NAMES_A_POLICY.search(field) and not is_other)


def _may_hold_policy(resource: Resource, path: str) -> bool:
    field = plain(re.sub(r"\[\d+\]", "", path))
    is_known = _use_of(resource.type, field) is not None
    return is_known or field == "properties" or _is_named_like_policy(resource, field)


def _at(resource: Resource, value: Any, path: str, field: str) -> Policy | Unread | None:
    document = value if isinstance(value, dict) else _parsed(value)
    use = _use_of(resource.type, field)
    is_other_text = isinstance(value, str) and document is None and not value.startswith("arn:")
    if is_other_text and (use or _is_named_like_policy(resource, field)):
        if UNKNOWN.search(value):
            return Unread(path, "is not known until apply")
        if resource.may_be_templated and PLACEHOLDER.search(value) and not _PASTED_HCL.match(value):
            return Unread(path, "has a placeholder, and is not JSON until that is filled in")
    if use and isinstance(value, dict) and any(key.startswith("Fn::") for key in value):
        return Unread(path, "has a YAML tag, for another tool to fill in")
    if isinstance(value, dict) and "statements" in value and (use or _has_statements(value)):
        return Unread(path, "is a policy in the provider's own notation")
    if use is Use.TABLE and isinstance(value, dict) and "policydocument" in map(plain, value):
        return None
    if use is Use.SCP and (use := _use_in_organization(resource)) is None:
        return Unread(path, "is not known to be a service or resource control policy")
    if use:
        return _policy(resource, path, use, value)
    return _by_shape(resource, value, document, path, field)


def _use_in_organization(resource: Resource) -> Use | None:
    if "type" in resource.unknown:
        return None
    return _OF_ORGANIZATIONS.get(str(resource.get("type") or "SERVICE_CONTROL_POLICY"))


def _by_shape(
    resource: Resource, value: Any, document: Any, path: str, field: str
) -> Policy | Unread | None:
    is_sent = _is_named_like_policy(resource, field)
    if isinstance(document, dict) and _is_policy(document, is_text=isinstance(value, str)):
        is_inline = resource.type in _SAM_ROLES and field == "policies"
        # SAM ignores them if it is given a role.
        is_sent &= not (is_inline and "Role" in resource.values)
        use = Use.INLINE if is_inline else Use.ANY
        return _policy(resource, path, use, value)._replace(is_sent=is_sent)
    if isinstance(value, dict):
        is_unread = _is_statement(value) or (is_sent and "Statement" in value)
    else:
        is_unread = bool(_EFFECT.search(value) and _OTHER_ELEMENT.search(value))
        if is_unread and is_sent and document is None and value.lstrip().startswith("{"):
            return _policy(resource, path, Use.ANY, value)
        is_unread |= is_sent and isinstance(document, dict) and "Statement" in document
    return Unread(path, "seems to hold a policy, in a form that is not read") if is_unread else None


def _policy(resource: Resource, path: str, use: Use, value: Any) -> Policy:
    if isinstance(value, str):
        return Policy(resource, path, use, value)
    return Policy(resource, path, use, compact(value), is_structured=True)


def _parsed(text: str) -> Any:
    return parse_document(text) if text.lstrip()[:1] in ("{", "[") else None


def _is_policy(document: dict[str, Any], *, is_text: bool) -> bool:
    """Whether it is in AWS's policy language, faults and all. Other clouds have similar ones."""
    version = str(document.get("Version", ""))
    if version in VERSIONS:
        return True
    is_spelt_so = is_text or "Statement" in document
    return is_spelt_so and (not version or "-" in version) and _has_statements(document)


def _has_statements(document: dict[str, Any]) -> bool:
    lists = (value for key, value in document.items() if key.lower() in ("statement", "statements"))
    return any(_is_statement(item) for value in lists for item in as_list(value))


def _is_statement(value: Any) -> bool:
    members = {plain(key): value[key] for key in value} if isinstance(value, dict) else {}
    has_action = any(name.removeprefix("not") in ("action", "actions") for name in members)
    return has_action and isinstance(members.get("effect"), str)
