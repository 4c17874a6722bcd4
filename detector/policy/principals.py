"""Principals: which are badly formed, and which are likely not to exist."""

import re
from collections.abc import Iterator
from typing import Any

from detector.policy.actions import nearest
from detector.policy.finding import Cause, Diagnosis, Level, quoted
from detector.policy.syntax import child, items, statements
from detector.policy.types import PolicyType

_TYPES = ("AWS", "Service", "Federated", "CanonicalUser")
_ACCOUNT = re.compile(r"\d{4}-?\d{4}-?\d{4}")
_ARN = re.compile(
    r"arn:aws[a-z-]*:(iam::(\d{12}|cloudfront):(root|(user|role)/.+)"
    r"|sts::\d{12}:(assumed-role/[^/]+/.+|federated-user/.+))"
)
_UNIQUE_ID = re.compile(r"A(ROA|IDA)[A-Z0-9]{12,}")
_LINKED_ROLE = re.compile(r":role/aws-service-role/([a-z0-9.-]+)/([\w+=,.@-]+)", re.ASCII)
_SERVICE = re.compile(r"[\w-]+(\.[\w-]+)+")


def check_principal(path: str, principal: Any, kind: PolicyType) -> Iterator[Diagnosis]:
    shape = 'Write it as {"AWS": "ARN"} or {"Service": "NAME.amazonaws.com"}.'
    if principal == "*":
        if kind is PolicyType.TRUST:
            detail = 'A trust policy does not take a bare "*" as its principal.'
            yield Diagnosis(Cause.INVALID_PRINCIPAL, detail, shape, path)
        return
    if not isinstance(principal, dict) or not principal:
        detail = f'The principal is {quoted(principal)}, and must be "*" or name a type.'
        yield Diagnosis(Cause.SYNTAX, detail, shape, path)
        return
    for name, values in principal.items():
        where = child(path, name)
        if name not in _TYPES:
            fix = f"Use {nearest(name, _TYPES) or 'AWS, Service, Federated or CanonicalUser'}."
            yield Diagnosis(Cause.SYNTAX, f"{quoted(name)} is no type of principal.", fix, where)
        elif values == []:
            fix = "Leave it out while the list is empty."
            level: Level = "warning" if any(principal.values()) else "error"
            yield Diagnosis(Cause.INVALID_PRINCIPAL, f"{name} names nobody.", fix, where, (), level)
        else:
            for place, value in items(where, values):
                yield from check_named(place, name, value)


def check_named(path: str | None, type_name: str, value: Any) -> Iterator[Diagnosis]:
    def invalid(problem: str, fix: str, level: Level = "error") -> Diagnosis:
        detail = f"The principal {quoted(value)} {problem}"
        return Diagnosis(Cause.INVALID_PRINCIPAL, detail, fix, path, level=level)

    if not isinstance(value, str) or not value.strip():
        level: Level = "warning" if _ACCOUNT.fullmatch(str(value)) else "error"
        yield invalid(
            "is empty or not a string.", "Supply an ARN in quotes, or leave it out.", level
        )
    elif type_name == "Service" and not _SERVICE.fullmatch(value):
        yield invalid("is not a service's name.", "Write it like lambda.amazonaws.com.")
    elif type_name == "Service" and not re.search(r"\.(amazonaws|amazon|aws|gov|uk)\b", value):
        yield invalid("is not in an AWS domain.", "It usually ends in .amazonaws.com.", "warning")
    elif type_name != "AWS" or value == "*" or _ACCOUNT.fullmatch(value):
        return
    elif _UNIQUE_ID.fullmatch(value):
        problem = (
            "is a bare id, which is what AWS leaves in a policy when a role or user is deleted."
        )
        yield invalid(problem, "Remove it, or name the current role by its ARN.", "warning")
    elif "*" in value:
        fix = "Name the account, and match the role with a condition on aws:PrincipalArn."
        yield invalid("has a wildcard, which cannot stand for part of a principal.", fix)
    elif _SERVICE.fullmatch(value) and ".amazonaws." in value:
        yield invalid('is a service, but is listed under "AWS".', 'List it under "Service".')
    elif not _ARN.fullmatch(value):
        fix = "Use an account id, or the ARN of an account's root, a role, a user or a session."
        yield invalid("is not an account, role, user or session.", fix)
    elif linked := _LINKED_ROLE.search(value):
        yield _linked_role(path, *linked.groups())


def named_principals(document: Any) -> list[tuple[str, str]]:
    """The path and name of each principal."""
    return [
        (place, value)
        for path, statement in statements(document)
        for element in ("Principal", "NotPrincipal")
        if isinstance(principal := statement.get(element), dict)
        for type_name, values in principal.items()
        for place, value in items(child(child(path, element), type_name), values)
        if isinstance(value, str)
    ]


def create_linked_role(service: str, role: str = "") -> str:
    # Only Auto Scaling is known to take a suffix; other services have `_` in their fixed names.
    suffix = re.fullmatch(r"AWSServiceRoleForAutoScaling_(\w[\w.-]*)", role)
    option = f" --custom-suffix {suffix[1]}" if suffix else ""
    return f"`aws iam create-service-linked-role --aws-service-name {service}{option}`"


def _linked_role(path: str | None, service: str, role: str) -> Diagnosis:
    detail = (
        f"The policy names the service-linked role {role}, which does not exist until the account "
        f"has used {service}."
    )
    fix = f"If it is missing, create it with {create_linked_role(service, role)}, then try again."
    return Diagnosis(Cause.MISSING_LINKED_ROLE, detail, fix, path, level="warning")
