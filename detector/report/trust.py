"""What uses a role, going by whom its trust policy admits."""

import re
from collections.abc import Iterator
from itertools import product

from detector.policy.statements import Statement, statements_of
from detector.report.scope import principal_name
from detector.util.text import listed

_SERVICE_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):(.+)")
_GITHUB = "token.actions.githubusercontent.com"
_POD_IDENTITY = "pods.eks.amazonaws.com"
_MOST_NAMED = 6


def trusted_by(trust: str | None) -> list[str]:
    """Each workload, service or principal that may assume the role, in words."""
    allowing = (
        statement for statement in statements_of(trust or "") or () if _lets_assume(statement)
    )
    names = (
        name
        for statement in allowing
        for principal in statement.principals.values
        for name in _named(principal, statement)
    )
    return list(dict.fromkeys(names))


def used_by(before: str | None, now: str | None) -> str | None:
    """A sentence on whom the trust policy admitted `before` the incident, and admits `now`."""
    if not (names := trusted_by(before)):
        return None
    admitted = listed(names, _MOST_NAMED)
    if trusted_by(now) == names:
        return f"Its trust policy admits {admitted}."
    since = f" Now it admits {listed(trusted_by(now), _MOST_NAMED) or 'no one'}." if now else ""
    return f"Before this began, its trust policy admitted {admitted}.{since}"


def _lets_assume(statement: Statement) -> bool:
    only_tags = all(
        action.lower() in ("sts:tagsession", "sts:setsourceidentity", "sts:setcontext")
        for action in statement.actions.values
    )
    return statement.allows and not (statement.principals.negated or only_tags)


def _named(principal: str, statement: Statement) -> Iterator[str]:
    if provider := principal.partition(":oidc-provider/")[2]:
        subjects = _required(statement, f"{provider}:sub")
        yield from (_federated(provider, subject) for subject in subjects)
        yield from [f"identities from {provider}"] * (not subjects)
    elif provider := principal.partition(":saml-provider/")[2]:
        yield f"users of SAML provider {provider}"
    elif principal == _POD_IDENTITY:
        yield from _pods(statement)
    elif principal == "*" or principal.endswith("/*"):
        anyone = "any AWS principal" if principal == "*" else f"account {principal[:-2]}"
        limited = " under conditions" if statement.conditions else ""
        yield from _required(statement, "aws:PrincipalArn") or [anyone + limited]
    elif re.match(r"\d{12}/", principal):
        yield principal_name(principal)
    else:
        sources = _required(statement, "aws:SourceArn")
        yield f"{principal} (for {listed(sources, 2)})" if sources else principal


def _federated(provider: str, subject: str) -> str:
    if account := _SERVICE_ACCOUNT.fullmatch(subject):
        return f"service account {account[1]}/{account[2]}"
    return f"GitHub Actions for {subject}" if provider == _GITHUB else f"{subject} from {provider}"


def _pods(statement: Statement) -> list[str]:
    """The service accounts that a condition names. Only EKS knows the associations."""
    namespaces, accounts = (
        _required(statement, f"aws:RequestTag/kubernetes-{key}")[:_MOST_NAMED]
        for key in ("namespace", "service-account")
    )
    if not (namespaces or accounts):
        return [f"EKS Pod Identity ({_POD_IDENTITY})"]
    pairs = product(namespaces or ["*"], accounts or ["*"])
    return [f"service account {namespace}/{account}" for namespace, account in pairs]


def _required(statement: Statement, key: str) -> list[str]:
    """The values of which a condition wants the key to have one."""
    tests = (test for test in statement.conditions if test.key == key.lower())
    matching = (test for test in tests if re.search("(String|Arn)(Equals|Like)", test.operator))
    return [value for test in matching for value in test.values]
