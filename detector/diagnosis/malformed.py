"""Refusals of a policy's content. The message says what to look for; the document says where."""

import re
from dataclasses import replace

from detector.diagnosis.refusal import Message, Refusal, message
from detector.policy.finding import Cause, Diagnosis, quoted
from detector.policy.grammar import LOCKOUT_FIX, TRUST_POLICY_FIX
from detector.policy.principals import check_named, create_linked_role, named_principals
from detector.policy.syntax import plain_document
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


def malformed(refusal: Refusal, _: object = None) -> Diagnosis:
    """Diagnoses a refused document from its text, when the message names no fault."""
    faults = refusal.faults()
    if errors := [fault for fault in faults if fault.level == "error"]:
        return _first_of(errors)
    # With no message to rule it out, the same code also stands for an unknown principal.
    names_principals = refusal.kind not in (None, PolicyType.IDENTITY) and not refusal.message
    doubts = ["a principal that does not exist"] if names_principals else []
    if not refusal.document:
        detail = "AWS called the policy malformed. Its text is needed to name the faulty part."
        fix = "Run `detector check` on the policy, or on the plan or manifest that holds it."
        return Diagnosis(Cause.SYNTAX, detail, fix, suspects=(*doubts, *_USUAL_FAULTS))
    # IAM accepts actions that do not exist, so those explain nothing.
    harmless = (Cause.UNKNOWN_ACTION, Cause.MISSING_LINKED_ROLE)
    doubts += [f"{each.path}: {each.detail[:-1]}" for each in faults if each.cause not in harmless]
    if refusal.document[0].isspace():
        doubts.insert(0, "whitespace before the opening brace")
    doubts = doubts or ["a value that only AWS checks, such as an ARN or a condition value"]
    detail = "AWS called the document malformed, but no certain fault was found in it."
    fix = "Check that this document is the one sent. Try `aws accessanalyzer validate-policy`."
    return Diagnosis(Cause.SYNTAX, detail, fix, suspects=tuple(doubts[:_MOST_SUSPECTS]))


def _not_json(refusal: Refusal, _: object) -> Diagnosis:
    for fault in refusal.faults():
        if fault.path is None:
            return fault
    suspects = ("a stray or missing comma", "a leading space", "a file's name in place of its text")
    fix = "Run `detector check` on it for the line and column, or generate it with jsonencode()."
    return Diagnosis(Cause.SYNTAX, "The policy is not valid JSON.", fix, suspects=suspects)


def _first_of(faults: list[Diagnosis]) -> Diagnosis:
    # Other causes have messages of their own, so AWS most likely stopped at this one.
    first = next((fault for fault in faults if fault.cause is Cause.SYNTAX), faults[0])
    others = len(faults) - 1
    more = f" `detector check` lists {counted(others, 'more fault')}." if others else ""
    return replace(first, detail=first.detail + more, level="error")


def _names(
    pattern: str,
    cause: Cause,
    detail: str,
    fix: str,
    about: str = "",
    kind: PolicyType | None = None,
) -> Message:
    """A message that names its fault. `about` finds that among others of the same cause.

    In `detail`, `fix` and `about`, `{}` stands for what the pattern captured.
    """

    def read(refusal: Refusal, match: re.Match[str]) -> Diagnosis:
        value = next(filter(None, match.groups()), "").strip()[:200]
        sought = re.compile(about.format(re.escape(value)), re.IGNORECASE)
        for fault in refusal.faults(kind):
            if fault.cause is cause and sought.search(f"{fault.path} {fault.detail}"):
                return replace(fault, level="error")
        return Diagnosis(cause, detail.format(value), fix.format(value))

    return message(pattern, read)


def _invalid_principal(refusal: Refusal, match: re.Match[str]) -> Diagnosis:
    principals = named_principals(plain_document(refusal.document or ""))
    if name := match.groupdict().get("name"):
        # Only CloudFront's principals have spaces; any other was wrapped.
        name = name if "cloudfront" in name else name.replace(" ", "")
        path = next((path for path, value in principals if value == name), None)
        return _blamed_principal(path, match["type"], name)

    faults = refusal.faults()
    if found := [fault for fault in faults if fault.cause is Cause.INVALID_PRINCIPAL]:
        return replace(found[0], level="error")
    unproven = [
        f"{value} at {path}"
        for path, value in principals
        if re.search(r":(role|user|assumed-role)/", value)
    ]
    if linked := [fault for fault in faults if fault.cause is Cause.MISSING_LINKED_ROLE]:
        likeliest = next((each for each in linked if "AutoScaling" in each.detail), linked[0])
        others = [each for each in unproven if not each.endswith(f" at {likeliest.path}")]
        detail = f"{likeliest.detail} AWS does not say which principal; this is the likeliest."
        suspects = tuple(f"otherwise {each}" for each in others[:_MOST_SUSPECTS])
        return replace(likeliest, detail=detail, suspects=suspects, level="error")

    usual: tuple[str, ...] = _USUAL_PRINCIPALS
    if not refusal.document:
        is_kms = refusal.kind is PolicyType.KEY or "one or more" in match[0]
        usual = (_AUTO_SCALING, *usual) if is_kms else usual
        usual += ("a bare AROA or AIDA id, left by a deleted role or user",)
    detail = "A principal in the policy does not exist or is badly formed. AWS does not say which."
    fix = "Check that each one exists, and create or remove the one that does not."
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


def _missing(refusal: Refusal, match: re.Match[str]) -> Diagnosis:
    name = match[1].capitalize()
    for fault in refusal.faults():
        if fault.cause is Cause.MISSING_ELEMENT and (fault.path or "").endswith(name):
            return replace(fault, level="error")
    detail = f"A statement has no {name}, or an empty list for it."
    fix = f"Supply {name}, or leave the statement out while it has none."
    return Diagnosis(Cause.MISSING_ELEMENT, detail, fix)


_ELEMENT = "(Principal|Resource|Action|Effect|Statement)"
_ARN_FORM = "Write each as arn:partition:service:region:account:resource."

MESSAGES = (
    message(r"Syntax errors in policy", malformed),
    message(r"policy failed legacy parsing", malformed),
    message(r'policy"? contains (an )?invalid JSON|Policies must be valid JSON', _not_json),
    message(r"JSON strings must not have leading spaces", _not_json),
    message(rf"statement must contain {_ELEMENT}s", _missing),
    message(rf"Missing required field {_ELEMENT}", _missing),
    message(rf"contains a statement with no {_ELEMENT}", _missing),
    message(
        r"""Invalid principal in policy(: "(?P<type>\w+)" : "(?P<name>[^"\\]+))?""",
        _invalid_principal,
    ),
    message(r"one or more invalid principals|contained an invalid principal", _invalid_principal),
    _names(
        r"Has prohibited field (NotPrincipal|NotResource|Resource)",
        Cause.PROHIBITED_ELEMENT,
        "A trust policy cannot have {}. A permissions policy may have been passed in its place.",
        TRUST_POLICY_FIX,
        kind=PolicyType.TRUST,
    ),
    _names(
        r"Has prohibited field (\w+)",
        Cause.PROHIBITED_ELEMENT,
        "This kind of policy cannot have {}.",
        "Remove {}.",
        about=r"\b{}\b",
    ),
    _names(
        r"should not specify a principal",
        Cause.PROHIBITED_ELEMENT,
        "An identity policy cannot have Principal: it applies to whoever holds it.",
        "Remove Principal. If this is a trust or resource policy, pass it as that.",
        about="Principal",
        kind=PolicyType.IDENTITY,
    ),
    _names(
        r"Statement IDs \(SID\) in a single policy must be unique",
        Cause.INVALID_SID,
        "Two statements have the same Sid, and each must be unique.",
        "Rename or drop the repeated ones.",
        about="unique",
    ),
    _names(
        r"Statement IDs \(SID\) must be alpha-?numeric",
        Cause.INVALID_SID,
        "A Sid has more than letters and digits.",
        "Remove spaces, hyphens and underscores from it.",
        about="letters",
        kind=PolicyType.IDENTITY,
    ),
    _names(
        r"Actions?/Conditions? can contain only one colon",
        Cause.INVALID_ACTION,
        "An action, or a condition key, has more than one colon.",
        "Write each as service:Action, one to a string.",
        about="colon",
    ),
    _names(
        r"Actions?/Conditions? must be prefaced by a vendor",
        Cause.INVALID_ACTION,
        "An action, or a condition key, has no service prefix.",
        "Write each as service:Action, as in s3:GetObject.",
        about="no service prefix",
    ),
    _names(
        r"Conditions must be prefaced by a vendor",
        Cause.SYNTAX,
        "A condition key has no prefix.",
        "Write it like aws:SourceArn.",
        about="no prefix",
    ),
    _names(
        r"Vendor \S{1,80}? is not valid|Action vendors .{0,40}must not contain wildcards",
        Cause.INVALID_ACTION,
        "An action has an invalid service prefix.",
        "Name one service, without wildcards or spaces.",
    ),
    _names(
        r"may only specify STS AssumeRole actions",
        Cause.INVALID_ACTION,
        "A trust policy has an action that is not one of STS.",
        TRUST_POLICY_FIX,
        kind=PolicyType.TRUST,
    ),
    _names(
        r"Policy has (?:an )?invalid action",
        Cause.INVALID_ACTION,
        "The bucket policy has an action that S3 does not know.",
        "Use only existing s3: actions.",
        kind=PolicyType.BUCKET,
    ),
    _names(
        r"Resource\s*must be in ARN format",
        Cause.INVALID_RESOURCE,
        'Resource is an empty string, and must be an ARN or "*".',
        "Supply the ARN, or leave the statement out while the value is not set.",
        about="empty",
    ),
    _names(
        r"Resource\s((?:(?!Resource\s).){1,300}?) must be in ARN format",
        Cause.INVALID_RESOURCE,
        'Resource "{}" is neither an ARN nor "*".',
        _ARN_FORM,
        about="{}",
    ),
    _names(
        r'Partition "[^"]{0,80}" is not valid for resource "([^"\\]*)',
        Cause.INVALID_RESOURCE,
        'Resource "{}" has the wrong partition, or lacks a field.',
        f"{_ARN_FORM} The partition is aws, aws-us-gov or aws-cn.",
        about="partition|too few",
    ),
    _names(
        r"resource (arn:\S{1,300}?) can not contain (?:region information|an account id)",
        Cause.INVALID_RESOURCE,
        'Resource "{}" has a region or account, which such an ARN cannot.',
        "Leave that field empty.",
        about="{}",
    ),
    _names(
        r"IAM resource path must either be|Resource vendor must be fully qualified",
        Cause.INVALID_RESOURCE,
        "A resource lacks its service, or a type such as role/ before its name.",
        _ARN_FORM,
    ),
    _names(
        r"Policy has (?:an )?invalid resource|Action does not apply to any resource",
        Cause.INVALID_RESOURCE,
        "A Resource is not this bucket, or does not suit its action.",
        "Use the bucket's ARN for bucket actions, and the same with /* for object actions.",
        kind=PolicyType.BUCKET,
    ),
    _names(
        r"Policy has an invalid condition key|Invalid Condition (?:type|prefix)",
        Cause.SYNTAX,
        "A condition has an operator or key that the service does not know.",
        "Check the spelling of each.",
        about="Condition",
    ),
    _names(
        r"value for (?:assumeRole)?policyDocument is invalid\. It must contain only printable",
        Cause.SYNTAX,
        "The document has a character that IAM refuses, such as a curly quote or a long dash.",
        "Replace that character. `detector check` finds it.",
        about=r"U\+",
    ),
    _names(
        r"Trust policy with trusted principal \S{1,300} must evaluate",
        Cause.MISSING_ELEMENT,
        "The trust policy would let in every user of a shared OIDC provider.",
        "Add a StringEquals or StringLike condition on the claim that the error names, such as "
        "token.actions.githubusercontent.com:sub, with a value narrower than *.",
        about="Condition",
    ),
    _names(
        r"must be version 2012-10-17|policy must contain a valid version",
        Cause.SYNTAX,
        "Version is missing or is not 2012-10-17.",
        'Use "Version": "2012-10-17".',
        about="^Version",
    ),
    _names(
        r"new key policy will not allow you to update the key policy",
        Cause.KMS_LOCKOUT,
        "The key policy does not allow its caller kms:PutKeyPolicy, so KMS refuses it.",
        LOCKOUT_FIX,
        kind=PolicyType.KEY,
    ),
)
