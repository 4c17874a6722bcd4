"""Lost statements in words, each with the resources, principals and conditions that bound it.

So a Resource that was narrowed does not read as the whole action lost. Conditions are named by
their keys alone, since a value may be a shared secret.
"""

import re

from msgspec.structs import replace

from detector.policy.patterns import Patterns
from detector.policy.permissions import Statements, action_names, overlap
from detector.policy.statements import Statement
from detector.util.grouping import grouped
from detector.util.text import listed

_ACTIONS_NAMED, _SCOPES_NAMED, _VALUES_NAMED = 8, 3, 3


def scoped_actions(lost: Statements, still_allowed: Statements) -> str:
    """The lost actions in words: `s3:GetObject, except on arn:aws:s3:::logs/*; kms:Decrypt`."""
    parts = (
        replace(statement, actions=action)
        for statement in lost
        if statement.allows
        for action in statement.actions.split()
    )
    by_scope = grouped((_scope(part) + _exception(part, still_allowed), part) for part in parts)
    phrases = [
        listed(action_names(same), _ACTIONS_NAMED) + scope
        for scope, same in sorted(by_scope.items())
    ]
    if (more := len(phrases) - _SCOPES_NAMED) > 0:
        phrases[_SCOPES_NAMED:] = [f"and {more:,} more"]
    return "; ".join(phrases)


def _scope(statement: Statement, condition: str = "a condition") -> str:
    resources, principals = _names(statement.resources), _names(statement.principals)
    keys = listed(sorted({test.key for test in statement.conditions}), _VALUES_NAMED)
    parts = {" on": resources, " for": principals, f" under {condition} on": keys}
    return "".join(f"{word} {names}" for word, names in parts.items() if names)


def _exception(lost: Statement, still_allowed: Statements) -> str:
    """The parts of one lost action that are still allowed, to the same principals."""
    condition = "another condition" if lost.conditions else "a condition"
    kept = {
        _scope(replace(allow, principals=Patterns()), condition)
        if allow.actions.covers(lost.actions, cased=False)
        else f" {listed(action_names([allow]), _VALUES_NAMED)}{_scope(allow)}"
        for allow in still_allowed
        if lost.principals.covers(allow.principals) and overlap([allow], (lost,))
    }
    scopes = sorted(scope.strip() or "in part" for scope in kept)
    return f", except {listed(scopes, _VALUES_NAMED)}" if scopes else ""


def _names(patterns: Patterns) -> str:
    """Resources or principals in words. Empty for any."""
    named, excepted = (
        listed(list(map(principal_name, values)), _VALUES_NAMED) for values in patterns.sides()
    )
    if excepted:
        return f"{'all' if named == 'anyone' else named} but {excepted}"
    return "" if named == "anyone" else named


def principal_name(pattern: str) -> str:
    """A principal in words: `anyone` for `*`, or `account 111122223333` for `111122223333/*`."""
    if principal := re.fullmatch(r"(\d{12})/(.+)", pattern):
        account, name = principal.groups()
        return f"account {account}" if name == "*" else f"{name} of account {account}"
    return "anyone" if pattern == "*" else pattern
