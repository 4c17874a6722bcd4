"""Refusals of a policy's content. The message says what to look for; the document says where."""

import re
from dataclasses import replace

from detector.diagnosis.refusal import Captured, Refusal
from detector.policy.finding import Cause, Diagnosis, quoted
from detector.policy.principals import check_named, create_linked_role, named_principals
from detector.policy.syntax import child, items, statements
from detector.policy.types import PolicyType
from detector.util.text import counted

_USUAL_FAULTS = (
    "a misspelt or wrongly cased element",
    "an Effect or Version that is not exact",
    "a null or nested list in Action or Resource",
    "an unknown condition operator",
    "broken JSON",
)
_USUAL_PRINCIPALS = (
    "a role or user that is misspelt or was deleted",
    "a role created seconds earlier, which a retry mends",
)
_AUTO_SCALING = (
    "a service-linked role that was never created, usually AWSServiceRoleForAutoScaling "
    f"({create_linked_role('autoscaling.amazonaws.com')})"
)
_MOST_SUSPECTS = 8
_WITHOUT_FILE_PREFIX = re.compile(
    r"""--[\w-]*policy[\w-]*[ =]["']?(?!fileb?://)([\w./~-]+\.json)"""
)


def malformed(refusal: Refusal, _: Captured) -> Diagnosis:
    """Diagnoses a refused document from its text, when the message names no fault."""
    # With no message to rule it out, the same code also stands for an unknown principal.
    names_principals = refusal.kind not in (None, PolicyType.IDENTITY) and not refusal.message
    return _from_document(refusal, ["a principal that does not exist"] if names_principals else [])


def malformed_or_principal(refusal: Refusal, _: Captured) -> Diagnosis:
    """Diagnoses a message that stands both for bad grammar and for an unknown principal."""
    return _from_document(refusal, [*_unproven_principals(refusal)[:3], *_USUAL_PRINCIPALS])


def malformed_for_organizations(refusal: Refusal, captured: Captured) -> Diagnosis:
    """Diagnoses a message of Organizations, which does not say the type of the policy."""
    found = [statement for _, statement in statements(refusal.policy)]
    if isinstance(refusal.policy, dict) and "@@" in (refusal.document or ""):
        # Tag and backup policies have a language of their own.
        return malformed(replace(refusal, document=None), captured)
    is_rcp = bool(found) and all(statement.get("Principal") == "*" for statement in found)
    kind = PolicyType.RCP if is_rcp else PolicyType.SCP
    return malformed(replace(refusal, named_type=kind), captured)


def legacy_parsing(refusal: Refusal, captured: Captured) -> Diagnosis:
    found, policy = malformed(refusal, captured), refusal.policy
    if not refusal.document:
        usual = ("an ARN with too few colons", "Statement before Version", "leading whitespace")
        return replace(found, suspects=usual + found.suspects)
    if not (found.suspects and isinstance(policy, dict)):
        return found
    order = [name for name in policy if name in ("Statement", "Version")]
    if order != ["Statement", "Version"]:
        return found
    if not isinstance(policy["Statement"], dict):
        return replace(found, suspects=(*found.suspects, "Statement before Version"))
    detail = "Statement is a single object and comes before Version, which IAM cannot parse."
    return Diagnosis(
        Cause.SYNTAX, detail, "Put Version first, or make Statement a list.", "Version"
    )


def _from_document(refusal: Refusal, doubts: list[str]) -> Diagnosis:
    faults = refusal.faults()
    if errors := [fault for fault in faults if fault.level == "error"]:
        return _first_of(errors)
    if likely := [fault for fault in faults if _is_likely(fault, refusal.kind)]:
        return _first_of(likely)
    if not refusal.document:
        detail = "AWS refused the policy without naming the fault. Its text is needed to find it."
        fix = "Run `detector check` on the policy, or on the plan or manifest that holds it."
        return Diagnosis(Cause.SYNTAX, detail, fix, suspects=(*doubts, *_USUAL_FAULTS))
    # IAM accepts actions that do not exist, so those explain nothing.
    harmless = (Cause.UNKNOWN_ACTION, Cause.MISSING_LINKED_ROLE)
    doubts += [
        f"{fault.path}: {fault.detail[:-1]}" for fault in faults if fault.cause not in harmless
    ]
    if refusal.document[0].isspace():
        doubts.insert(0, "whitespace before the opening brace")
    doubts = doubts or ["a value that only AWS checks, such as an ARN or a condition value"]
    detail = "AWS refused the document, but no certain fault was found in it."
    fix = "Check that this document is the one sent. Try `aws accessanalyzer validate-policy`."
    return Diagnosis(Cause.SYNTAX, detail, fix, suspects=tuple(doubts[:_MOST_SUSPECTS]))


def _is_likely(warning: Diagnosis, kind: PolicyType | None) -> bool:
    """Whether a rule that may not be enforced explains a refusal that nothing else does."""
    if (warning.path or "").endswith(".Effect"):
        return True
    is_service_rule = warning.cause in (Cause.PROHIBITED_ELEMENT, Cause.INVALID_ACTION)
    return is_service_rule and kind is not None and not kind.is_iam


def not_json(refusal: Refusal, _: Captured) -> Diagnosis:
    if file := _WITHOUT_FILE_PREFIX.search(refusal.command):
        detail = f"The AWS CLI sent the name {file[1]} itself as the policy."
        return Diagnosis(Cause.SYNTAX, detail, f"Write file://{file[1]}.")
    for fault in refusal.faults():
        if fault.path is None:
            return fault
    suspects = (
        "a stray or missing comma",
        "a leading space or byte order mark",
        "a file's name in place of its text: the AWS CLI needs file:// before it",
    )
    fix = "Run `detector check` on it for the line and column, or generate it with jsonencode()."
    return Diagnosis(Cause.SYNTAX, "The policy is not valid JSON.", fix, suspects=suspects)


def _first_of(faults: list[Diagnosis]) -> Diagnosis:
    # Other causes have messages of their own, so AWS most likely stopped at this one.
    first = next((fault for fault in faults if fault.cause is Cause.SYNTAX), faults[0])
    others = len(faults) - 1
    more = f" `detector check` lists {counted(others, 'more fault')}." if others else ""
    return replace(first, detail=first.detail + more, level="error")


def _unproven_principals(refusal: Refusal) -> list[str]:
    """The roles and users that the document names, which may not exist."""
    return [
        f"{value} at {path}"
        for path, value in named_principals(refusal.policy)
        if re.search(r":(role|user|assumed-role)/", value)
    ]


def invalid_principal(refusal: Refusal, captured: Captured) -> Diagnosis:
    if name := captured.get("name"):
        # Only CloudFront's principals have spaces; any other was wrapped.
        name = name if "cloudfront" in name else name.replace(" ", "")
        paths = (path for path, value in named_principals(refusal.policy) if value == name)
        return _blamed_principal(next(paths, None), captured["type"], name)

    if found := refusal.fault(Cause.INVALID_PRINCIPAL):
        return found
    unproven = _unproven_principals(refusal)
    if linked := [fault for fault in refusal.faults() if fault.cause is Cause.MISSING_LINKED_ROLE]:
        likeliest = next((fault for fault in linked if "AutoScaling" in fault.detail), linked[0])
        others = [named for named in unproven if not named.endswith(f" at {likeliest.path}")]
        detail = f"{likeliest.detail} AWS does not say which principal; this is the likeliest."
        suspects = tuple(f"otherwise {other}" for other in others[:_MOST_SUSPECTS])
        return replace(likeliest, detail=detail, suspects=suspects, level="error")

    usual: tuple[str, ...] = _USUAL_PRINCIPALS
    if not refusal.document:
        is_kms = refusal.kind is PolicyType.KEY or "one or more" in refusal.message
        usual = (_AUTO_SCALING, *usual) if is_kms else usual
        usual += ("a bare AROA or AIDA id, left by a deleted role or user",)
    detail = "A principal in the policy does not exist or is badly formed. AWS does not say which."
    fix = (
        "Check that each one exists, and create or remove the one that does not. For a role that "
        "is seconds old, wait and retry."
    )
    suspects = tuple(unproven[:_MOST_SUSPECTS]) or usual
    return Diagnosis(Cause.INVALID_PRINCIPAL, detail, fix, suspects=suspects)


def _blamed_principal(path: str | None, type_name: str, name: str) -> Diagnosis:
    type_name = "Service" if type_name.upper() == "SERVICE" else type_name
    for fault in check_named(path, type_name, name):
        return replace(fault, level="error")
    detail = f"AWS does not know the principal {quoted(name)}."
    if type_name != "AWS":
        return Diagnosis(Cause.INVALID_PRINCIPAL, detail, "Check its spelling.", path)
    fix = "Create it first, or mend its ARN. A role cannot name itself until it exists."
    return Diagnosis(Cause.INVALID_PRINCIPAL, detail, fix, path, _USUAL_PRINCIPALS)


def missing_element(refusal: Refusal, captured: Captured) -> Diagnosis:
    name = captured["element"].capitalize()
    if fault := refusal.fault(Cause.MISSING_ELEMENT, rf"^\S*{name} "):
        return fault
    empty = refusal.fault(Cause.INVALID_PRINCIPAL, "names nobody") if name == "Principal" else None
    detail = f"A statement has no {name}, or an empty list for it."
    fix = f"Supply {name}, or leave the statement out while it has none."
    return Diagnosis(Cause.MISSING_ELEMENT, detail, fix, empty.path if empty else None)


def refused_action(refusal: Refusal, captured: Captured) -> Diagnosis:
    action = captured["action"]
    paths = (
        place
        for path, statement in statements(refusal.policy)
        for place, value in items(child(path, "Action"), statement.get("Action"))
        if value == action
    )
    detail = f"The policy of this resource cannot have {action}, nor any other that AWS lists."
    fix = (
        "Keep only actions on the resource itself, and move the others to an identity policy. A "
        "table's stream has a policy of its own."
    )
    return Diagnosis(Cause.INVALID_ACTION, detail, fix, next(paths, None))
