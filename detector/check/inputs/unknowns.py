"""Values that are not known until a change is applied, and what can be said in spite of them.

Such a value is written `${?Label}`, alone or within a string. It reads as a policy variable whose
value is not known, and may stand for a list or an object too.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from detector.check.inputs.uses import Use, check_as, check_size
from detector.policy.documents import as_list, compact, parse_document
from detector.policy.finding import Cause, Diagnosis
from detector.policy.statements import statements_of
from detector.policy.syntax import locate, plain_document, statements

UNKNOWN = re.compile(r"\$\{\?[\w.: -]{1,300}\}")
UNTIL_APPLY = "${?until apply}"
OWN_RESOURCE = re.compile(r"\$\{\?(?:name of )?(\w+)(?:\.\w+)?\}")
"""What a template's Ref or GetAtt gives. The group is the logical id."""

_NAME_FOR_ARN = re.compile(r'Resource "\$\{\?name of (\w+)\}')
_ABOUT_A_VALUE = (Cause.INVALID_ACTION, Cause.INVALID_PRINCIPAL, Cause.INVALID_RESOURCE)


def unknown(label: str) -> str:
    return "${?" + (re.sub(r"[^\w.: -]", "", label)[:300] or "value") + "}"


def unknown_name(logical_id: str) -> str:
    """The name, and so not the ARN, that a resource will be given."""
    return unknown(f"name of {logical_id}")


def without_unknowns(text: str) -> str:
    """The shortest that the text can turn out to be."""
    return UNKNOWN.sub("", text)


def evaluable(text: str) -> str | None:
    """The document, spelt so that an unknown value casts doubt on its own statement alone.

    None if it is no policy, or if an action, an effect or a whole statement is unknown.
    """
    statements = statements_of(text)
    if statements is None or not UNKNOWN.search(text):
        return None if statements is None else text
    document = parse_document(text)
    actions = "".join(action for statement in statements for action in statement.actions.values)
    if "${?" in actions:
        return None
    for statement in as_list(document["Statement"]):
        if UNKNOWN.search("".join(statement)):
            return None
        for element in statement.keys() & {"Principal", "NotPrincipal"}:
            statement[element] = _wholly_unknown(statement[element])
    return compact(document)


def _wholly_unknown(principal: Any) -> Any:
    """The principal, with each partly unknown name made wholly so, as it may then be anyone."""
    if isinstance(principal, dict):
        return {kind: _wholly_unknown(names) for kind, names in principal.items()}
    if isinstance(principal, list):
        return list(map(_wholly_unknown, principal))
    return [principal, *UNKNOWN.findall(str(principal))][-1]


def check_despite_unknowns(text: str, use: Use, bucket: str | None) -> Iterator[Diagnosis]:
    """The faults that a document has whatever its unknown values turn out to be."""
    for fault in check_as(text, use, bucket):
        if misused := _NAME_FOR_ARN.match(fault.detail):
            detail = f"Ref gives the name or URL of {misused[1]}, and Resource needs its ARN."
            yield replace(fault, detail=detail, fix=f"Use Fn::GetAtt {misused[1]}.Arn.")
        elif fault.path is not None and not _rests_on_unknown(text, fault):
            yield fault
    yield from check_size(without_unknowns(text), use)


def _rests_on_unknown(text: str, fault: Diagnosis) -> bool:
    if fault.cause is Cause.KMS_LOCKOUT:
        document = plain_document(text)
        names = ("Effect", "Action", "NotAction")
        deciding = [statement.get(name) for _, statement in statements(document) for name in names]
        others = [item for item in as_list(document["Statement"]) if not isinstance(item, dict)]
        return bool(UNKNOWN.search(str([deciding, others])))
    span = locate(text, fault.path)
    element = text[span.start : span.end] if span and fault.cause in _ABOUT_A_VALUE else ""
    return "${?" in fault.detail or "${?" in element
