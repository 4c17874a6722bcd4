"""The policy checker. An error is something that AWS refuses; where that is in doubt, it warns."""

import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from detector.policy import services
from detector.policy.actions import LookupBudget, check_action, nearest
from detector.policy.arns import check_resource
from detector.policy.conditions import check_condition
from detector.policy.documents import VERSIONS
from detector.policy.evaluation import may_allow
from detector.policy.finding import Cause, Diagnosis, Level, quoted
from detector.policy.principals import check_principal
from detector.policy.syntax import Members, NotJsonError, child, items, read_json, statements
from detector.policy.types import PolicyType, possible_types

MAX_FAULTS = 200

_TOP_LEVEL = ("Version", "Id", "Statement")
_PAIRED = ("Principal", "Action", "Resource")
_ELEMENTS = ("Sid", "Effect", "Condition", *_PAIRED, *(f"Not{name}" for name in _PAIRED))
_BEYOND_LATIN_1 = re.compile(r"[^\t\n\r\x20-\xff]")
_POLICY_VARIABLE = re.compile(r"\$\{\w[\w.-]*:\w")
_PLACEHOLDER = re.compile(r"\$\{(?!\w[\w.-]*:\w|[*?$]\})|\{\{")

LOCKOUT_FIX = (
    "Add a statement that allows kms:PutKeyPolicy, or kms:*, to the account's root or to the role "
    "that applies the policy."
)


@lru_cache(maxsize=64)
def check_policy(
    text: str, kind: PolicyType | None = None, bucket: str | None = None
) -> tuple[Diagnosis, ...]:
    """Every fault but size, errors first.

    Without `kind` it is guessed, and an error is only what every possible kind refuses.
    """
    try:
        document = read_json(text)
    except NotJsonError as error:
        return (error.diagnosis,)
    if not isinstance(document, dict):
        detail = f"The document is {quoted(document)}, and must be an object."
        fix = 'Write it as {"Version": "2012-10-17", "Statement": [...]}, encoded only once.'
        return (Diagnosis(Cause.SYNTAX, detail, fix),)
    likeliest, *others = [kind] if kind else possible_types(document)
    faults = _check_as(text, document, likeliest, bucket)
    for other in others if any(fault.level == "error" for fault in faults) else ():
        also = _check_as(text, document, other, bucket)
        doubt = f"That is refused if this is {likeliest.rules.name}, as it seems."
        refused = {(fault.cause, fault.path) for fault in also if fault.level == "error"}
        faults = [
            fault if (fault.cause, fault.path) in refused else fault.in_doubt(doubt)
            for fault in faults
        ]
    return tuple(sorted(faults, key=lambda fault: fault.level != "error")[:MAX_FAULTS])


def _check_as(
    text: str, document: dict[str, Any], kind: PolicyType, bucket: str | None
) -> list[Diagnosis]:
    faults = _first_of_each_level(_check_document(text, document, kind, bucket))
    if (
        kind is PolicyType.KEY
        and document.get("Statement")
        and not _breaks_grammar(faults)
        and not may_allow(text, "kms:PutKeyPolicy")
    ):
        detail = "No statement allows kms:PutKeyPolicy, so nobody could change the policy again."
        faults.append(Diagnosis(Cause.KMS_LOCKOUT, detail, LOCKOUT_FIX, "Statement"))
    return faults


def _check_document(
    text: str, document: dict[str, Any], kind: PolicyType, bucket: str | None
) -> Iterator[Diagnosis]:
    yield from _check_top_level(text, document, kind)
    yield from _check_sids(document, kind)
    budget = LookupBudget()
    for path, statement in statements(document):
        yield from _check_statement(path, statement, kind, bucket, budget)
    yield from _check_every_value("", document, text if kind.is_iam else "")


def _first_of_each_level(faults: Iterator[Diagnosis]) -> list[Diagnosis]:
    """The first faults of each level, so that no number of warnings hides an error."""
    found: dict[Level, list[Diagnosis]] = {"error": [], "warning": []}
    for fault in faults:
        if len(found[fault.level]) < MAX_FAULTS:
            found[fault.level].append(fault)
        elif fault.level == "error":
            break
    return found["error"] + found["warning"]


def _breaks_grammar(faults: list[Diagnosis]) -> bool:
    return any(
        fault.cause is Cause.SYNTAX
        and (fault.level == "error" or (fault.path or "").endswith(".Effect"))
        for fault in faults
    )


def _check_top_level(text: str, document: dict[str, Any], kind: PolicyType) -> Iterator[Diagnosis]:
    meant = yield from _check_names("", document, _TOP_LEVEL)
    version = document.get("Version")
    use_version = 'Use "Version": "2012-10-17". It names the policy language, and is not a date.'
    if "Version" in document and version not in VERSIONS:
        yield Diagnosis(Cause.SYNTAX, f"Version is {quoted(version)}.", use_version, "Version")
    elif version != VERSIONS[0] and _POLICY_VARIABLE.search(text):
        detail = "Without Version 2012-10-17, policy variables are read as plain text."
        yield Diagnosis(Cause.SYNTAX, detail, use_version, "Version", level="warning")
    if "Id" in document and kind is PolicyType.IDENTITY:
        detail = "The grammar has no Id in an identity policy."
        yield Diagnosis(Cause.PROHIBITED_ELEMENT, detail, "Remove Id.", "Id", level="warning")

    if not document.get("Statement"):
        if "Statement" not in meant:
            fix = "Add a statement, or leave the whole policy out while it has none."
            yield Diagnosis(
                Cause.MISSING_ELEMENT, "Statement is missing or empty.", fix, "Statement"
            )
        return
    for path, statement in items("Statement", document["Statement"]):
        if not isinstance(statement, dict):
            detail = f"A statement is {quoted(statement)}, and must be an object."
            fix = "Make Statement a flat list of objects: flatten it, and drop empty entries."
            yield Diagnosis(Cause.SYNTAX, detail, fix, path)


def _check_names(
    path: str, members: dict[str, Any], known: tuple[str, ...]
) -> Generator[Diagnosis, None, set[str]]:
    """Returns the names that were meant, so that a misspelt element is not also called missing."""
    meant = set()
    for name in members:
        if name not in known:
            close = nearest(name, known)
            fix = f"Spell it {close}." if close else "Remove it, or move it to where it belongs."
            detail = f"{quoted(name)} is not an element of a {'statement' if path else 'policy'}."
            yield Diagnosis(Cause.SYNTAX, detail, fix, child(path, name))
            meant.add(close or "")
    return meant


def _check_sids(document: dict[str, Any], kind: PolicyType) -> Iterator[Diagnosis]:
    seen: dict[str, str] = {}
    for path, statement in statements(document):
        sid, where = statement.get("Sid", ""), child(path, "Sid")
        if not isinstance(sid, str):
            yield Diagnosis(Cause.SYNTAX, f"Sid is {quoted(sid)}.", "Make it a string.", where)
        elif kind.is_iam and not re.fullmatch(r"[A-Za-z0-9]*", sid):
            detail = f"The Sid {quoted(sid)} has more than letters and digits."
            yield Diagnosis(Cause.INVALID_SID, detail, "Remove the other characters.", where)
        elif sid and seen.setdefault(sid, path) != path:
            detail = f"The Sid {quoted(sid)} is also that of {seen[sid]}, and must be unique."
            level = kind.rules.repeated_sid
            yield Diagnosis(Cause.INVALID_SID, detail, "Rename or drop one.", where, level=level)


def _check_statement(
    path: str, statement: dict[str, Any], kind: PolicyType, bucket: str | None, budget: LookupBudget
) -> Iterator[Diagnosis]:
    meant = yield from _check_names(path, statement, _ELEMENTS)
    yield from _check_presence(path, statement, kind, meant)
    for name, value in statement.items():
        where = child(path, name)
        if name in kind.rules.prohibited:
            yield _prohibited(where, name, value, kind)
        elif name == "Effect" and value not in ("Allow", "Deny"):
            yield _invalid_effect(where, value, kind)
        elif name == "Condition":
            yield from check_condition(where, value, kind)
        elif name in ("Principal", "NotPrincipal"):
            yield from _sparing_templates(value, check_principal(where, value, kind))
        elif name.removeprefix("Not") in _PAIRED:
            yield from _check_strings(where, name, value, kind, bucket, budget)
    if check_for_service := services.CHECKS.get(kind):
        yield from check_for_service(path, statement)


def _check_presence(
    path: str, statement: dict[str, Any], kind: PolicyType, meant: set[str]
) -> Iterator[Diagnosis]:
    required: dict[str, Level] = {"Effect": "error", **kind.rules.required}
    for name, level in required.items():
        spellings = {name, f"Not{name}"}
        given = [statement[spelling] for spelling in spellings if spelling in statement]
        if len(given) == 2:
            detail = f"The statement has both {name} and Not{name}."
            yield Diagnosis(Cause.SYNTAX, detail, "Keep one.", child(path, f"Not{name}"))
        elif given in ([], [[]]) and not spellings & meant:
            detail = f"{name} is {'an empty list' if given else 'missing'}."
            fix = f"Supply {name}, or leave the statement out while it has none."
            where = child(path, name)
            yield Diagnosis(Cause.MISSING_ELEMENT, detail, fix, where, level=level)


def _check_strings(
    path: str, name: str, values: Any, kind: PolicyType, bucket: str | None, budget: LookupBudget
) -> Iterator[Diagnosis]:
    for place, value in items(path, values):
        if not isinstance(value, str):
            detail = f"{name} holds {quoted(value)} where a string belongs."
            fix = "Use a string or a flat list of strings: flatten it, and drop null entries."
            fault = Diagnosis(Cause.SYNTAX, detail, fix, place)
            is_ignored = value is None and name.endswith("Resource")
            yield fault.in_doubt("AWS may ignore it.") if is_ignored else fault
        elif name.endswith("Action"):
            yield from _sparing_templates(value, check_action(place, value, kind, budget))
        else:
            yield from _sparing_templates(value, check_resource(place, value, kind, bucket))


def _sparing_templates(value: Any, faults: Iterator[Diagnosis]) -> Iterator[Diagnosis]:
    is_template = _PLACEHOLDER.search(str(value))
    for fault in faults:
        if is_template and _PLACEHOLDER.search(fault.detail):
            fix = "It holds a template placeholder: make sure that is filled in before it is sent."
            yield replace(fault, fix=fix, level="warning")
        else:
            yield fault


def _prohibited(path: str, name: str, value: Any, kind: PolicyType) -> Diagnosis:
    detail = f"{kind.rules.name.capitalize()} cannot have {name}."
    # ECR is reported to refuse "*" too, but some of AWS's own examples have it.
    in_doubt = kind is PolicyType.REPOSITORY and value in ("*", ["*"])
    level: Level = "warning" if in_doubt else "error"
    return Diagnosis(Cause.PROHIBITED_ELEMENT, detail, kind.rules.prohibited[name], path, (), level)


def _invalid_effect(path: str, value: Any, kind: PolicyType) -> Diagnosis:
    close = nearest(str(value), ("Allow", "Deny"))
    detail = f'Effect is {quoted(value)}, and must be exactly "Allow" or "Deny".'
    fix = f'Write "{close}".' if close else 'Write "Allow" or "Deny".'
    level = kind.rules.miscased_effect if str(value).capitalize() == close else "error"
    return Diagnosis(Cause.SYNTAX, detail, fix, path, level=level)


def _check_every_value(path: str, value: Any, latin_1_text: str) -> Iterator[Diagnosis]:
    """Repeated keys, and characters that IAM refuses if they stand unescaped in the text."""
    if isinstance(value, Members):
        for key in value.repeated:
            detail = f"The key {quoted(key)} appears more than once."
            yield Diagnosis(Cause.SYNTAX, detail, "Merge them into one.", child(path, key))
        for key, member in value.items():
            yield from _check_every_value(child(path, key), member, latin_1_text)
    elif isinstance(value, list):
        for place, item in items(path, value):
            yield from _check_every_value(place, item, latin_1_text)
    elif (
        isinstance(value, str) and (odd := _BEYOND_LATIN_1.search(value)) and odd[0] in latin_1_text
    ):
        detail = f"{quoted(value)} holds U+{ord(odd[0]):04X}; IAM takes no character above U+00FF."
        yield Diagnosis(Cause.SYNTAX, detail, "Replace that character.", path)
