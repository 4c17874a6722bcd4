"""Policy documents that the planner writes itself, from statements that IAM has accepted."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from detector.policy.documents import as_list, parse_document, same_document
from detector.policy.gains import gains
from detector.policy.permissions import Permissions, Statements, overlap
from detector.policy.statements import statements_of

_Json = dict[str, Any]
_VERSION = "2012-10-17"


def is_equivalent(first: str | None, second: str | None) -> bool:
    """Whether two documents say the same. S3 and others give one back in their own spelling."""
    ours, theirs = statements_of(first or ""), statements_of(second or "")
    return set(ours) == set(theirs) if ours and theirs else same_document(first, second)


def with_lost_statements(earlier: str, left: str, current: str) -> str | None:
    """The current document, plus what an edit took from the earlier one when it left `left`.

    None if a later change has touched that access. If it gave some back, it is somebody's repair.
    If it took more, as from `s3:Get*` after the edit had narrowed `s3:*`, that is not ours to undo.
    """
    was_left, is_there = statements_of(left), statements_of(current)
    if was_left is None or is_there is None or statements_of(earlier) is None:
        return None
    document = parse_document(current)
    if (version := document.get("Version")) != parse_document(earlier).get("Version"):
        return None  # A policy variable would read differently.
    lost = [
        part
        for statement in _members(earlier, "Allow")
        if (part := _lost_part(statement, version, Permissions(was_left)))
    ]
    touched = [
        *gains(Permissions(was_left), [Permissions(is_there)]),
        *gains(Permissions(is_there), [Permissions(was_left)]),
    ]
    lost += [
        deny
        for deny in _members(earlier, "Deny")
        if _read([deny], version)[0] not in is_there and overlap(_reach([deny]), _reach(lost))
    ]
    merged = _text(document | {"Statement": [*as_list(document["Statement"]), *lost]})
    # A Deny that the edit added would still override them.
    is_futile = lacks_what_went(earlier, left, Permissions(statements_of(merged) or ()))
    return None if not lost or is_futile or overlap(touched, _reach(lost)) else merged


def lacks_what_went(earlier: str | None, left: str | None, has: Permissions) -> bool:
    """Whether `has` lacks some of what `earlier` allowed and `left`, which replaced it, did not."""
    had, kept = (Permissions(statements_of(text or "") or ()) for text in (earlier, left))
    return bool(gains(had, [has, kept]))


def denies_of(documents: Iterable[str]) -> str | None:
    """A document of the Deny statements in these documents, or None if there are none."""
    denies = [deny for text in filter(statements_of, documents) for deny in _members(text, "Deny")]
    return _text({"Version": _VERSION, "Statement": denies}) if denies else None


def _members(document: str, effect: str) -> Iterator[_Json]:
    """The statements with this effect, without their Sids, which must be unique where they go."""
    for statement in as_list(parse_document(document)["Statement"]):
        if statement["Effect"] == effect:
            yield {key: value for key, value in statement.items() if key != "Sid"}


def _lost_part(statement: _Json, version: str | None, left: Permissions) -> _Json | None:
    """The statement, cut to the actions of which `left` lacks anything."""

    def is_lost(part: _Json) -> bool:
        return bool(gains(Permissions(_read([part], version)), [left]))

    if "Action" not in statement:
        return statement if is_lost(statement) else None
    named = as_list(statement["Action"])
    actions = [action for action in named if is_lost(statement | {"Action": action})]
    return statement | {"Action": actions} if actions else None


def _reach(members: list[_Json]) -> Statements:
    """The requests to which the statements apply, whatever their effect."""
    return _read([member | {"Effect": "Allow"} for member in members], _VERSION)


def _read(members: list[_Json], version: str | None) -> Statements:
    return statements_of(_text({"Version": version, "Statement": members})) or ()


def _text(document: _Json) -> str:
    return json.dumps(document, separators=(",", ":"))
