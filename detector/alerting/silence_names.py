"""Which subjects and callers a silence's glob names: by a name, a name with a path, or an ARN."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from detector.cloudtrail.arn import Arn
from detector.cloudtrail.event import Event, partition_of
from detector.cloudtrail.resources import RESOURCE_TYPES, TYPES_OF_SERVICE
from detector.cloudtrail.subjects import resource_name, subject_name, subject_of_arn
from detector.correlation.incident import Incident
from detector.rules.schema import matches_any
from detector.util.errors import UserError

_WILD = re.compile(r"[*?\[]")
_IAM_KINDS = [row.name for row in TYPES_OF_SERVICE["iam"]]
# A name, with a detail that a subject does not have: a path, a session, an object, a version.
_DETAILED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<start>(.*[:*])?({'|'.join(_IAM_KINDS)})/)(?P<detail>.*/)(?P<name>[^/]*)",
        r"(?P<start>(.*[:*])?assumed-role/)(?P<name>[^/]+)(?P<detail>.*)",
        r"(?P<start>arn:[^:]*:s3:::)(?P<name>[^/]+)(?P<detail>/.*)",
        r"(?P<start>.*:function:)(?P<name>[^:]+)(?P<detail>:.*)",
    )
]
_RESOURCE_TYPE = re.compile(r"(?:[^:]*:){5}([\w-]+[:/])")

_REGION, _ACCOUNT = r"[a-z]+(-[a-z]+)+-\d+", r"\d{12}"
# By service, the region, account and resource that the ARN of a subject or a caller can have.
_ARN_FIELDS = {
    "iam": ("", f"{_ACCOUNT}|aws", r"root|[\w-]+/.+"),
    "sts": ("", _ACCOUNT, r"(assumed-role|federated-user)/.+"),
    "kms": (_REGION, _ACCOUNT, r"key/.+"),
    "lambda": (_REGION, _ACCOUNT, r"[\w-]+:.+"),
    "sns": (_REGION, _ACCOUNT, ".+"),
    "sqs": (_REGION, _ACCOUNT, ".+"),
}
_ANY_ARN_FIELDS = (f"({_REGION})?", f"({_ACCOUNT}|aws)?", ".+")


class _Short(NamedTuple):
    """A glob without its detail: `role/api` for `role/team/api`."""

    glob: str
    needs_detail: bool = False
    """The name is a pattern that the detail narrows, as in `role/team/api-*`."""


def names_subject(glob: str, incident: Incident) -> bool:
    """Whether the glob names the incident's subject."""
    if matches_any(incident.subject, [glob]):
        return True
    short = _shortened(glob)
    spelled = _arn_of(incident, short.glob) if ":" in glob else incident.subject
    return not short.needs_detail and fnmatchcase(spelled.lower(), short.glob.lower())


def names_caller(glob: str, call: Event) -> bool:
    """Whether the glob names who made the call."""
    if matches_any(call.caller, [glob]):
        return True
    # `r*` is a glob on names, and must not match the `role/` in a longer spelling.
    if not re.search("[:/]", glob):
        return False
    short = _shortened(glob)
    wanted = glob if short.needs_detail else short.glob
    return any(matches_any(arn, [wanted]) for arn in _arns_of_caller(call))


def part_of_subject(glob: str) -> str:
    """Text that is in every subject that the glob names, so that the store can find those."""
    short = _shortened(glob).glob
    return _last_word((subject_of_arn(short) or "") if ":" in glob else short)


def part_of_caller(glob: str) -> str:
    """Text that is in every caller that the glob names; none if the glob may name a session."""
    return "" if re.search("[:/]", glob) else _last_word(glob)


def check_subject(glob: str) -> None:
    """Raises UserError for a glob that can name no subject."""
    _check_form("--subject", glob, r"[\w-]+")
    if _shortened(glob).needs_detail:
        raise UserError(
            f"--subject: a subject is known by its name alone, so {glob} cannot be told from "
            f"{_shortened(glob).glob}; give a whole name, or a pattern such as role/api-*"
        )


def check_caller(glob: str) -> None:
    """Raises UserError for a glob that can name no caller."""
    _check_form("--caller", glob, "iam|sts")


def account_in(glob: str) -> str | None:
    """The one account that an ARN is limited to."""
    account = Arn.parse(glob).account
    return account if re.fullmatch(_ACCOUNT, account) else None


def _last_word(glob: str) -> str:
    """The last literal part of a glob: `api-` from `role/api-*`."""
    return next(reversed(re.findall(r"[^*?/]+", glob.partition("[")[0])), "")


@lru_cache(maxsize=1024)
def _shortened(glob: str) -> _Short:
    for pattern in _DETAILED:
        if match := pattern.fullmatch(glob):
            start = match["start"].lower().replace(":sts:", ":iam:").replace("assumed-", "")
            is_narrowed = _WILD.search(match["name"]) and match["detail"].strip("*/:")
            return _Short(start + match["name"], bool(is_narrowed))
    return _Short(glob)


def _arn_of(incident: Incident, glob: str) -> str:
    """The subject's ARN. A bare name does not say of what type it is, so that is the glob's."""
    subject, call = incident.subject, incident.latest
    if Arn.parse(subject):
        return _shortened(subject).glob
    partition, region, account = partition_of(call), incident.region or "", incident.account or ""
    kind, _, name = subject.partition("/")
    if name and kind in RESOURCE_TYPES:
        return RESOURCE_TYPES[kind].arn(name, partition, region, account)
    start = match[1] if (match := _RESOURCE_TYPE.match(glob)) else ""
    start = "security-group/" if subject.startswith("sg-") else start
    resource = start + resource_name(subject, incident.wording.subject_type)
    return str(Arn(partition, call.action.partition(":")[0], region, account, resource))


def _arns_of_caller(call: Event) -> list[str]:
    """The caller's ARN with and without its path, and the ARN of its session."""
    caller = call.caller or ""
    arns = [caller, _shortened(caller).glob]
    if (role := Arn.parse(caller)).resource.startswith("role/"):
        session = f"assumed-role/{subject_name(caller)}/{call.session or ''}"
        arns.append(str(role._replace(service="sts", resource=session)))
    return arns


def _check_form(option: str, glob: str, services: str) -> None:
    if _shortened(glob).glob.endswith("/"):
        raise UserError(f"{option}: {glob} ends before the name")
    fields = glob.lower().split(":", 5)
    # A star can stand for several fields.
    if not glob.lower().startswith("arn:") or (len(fields) < 6 and "*" in glob):
        return
    if len(fields) < 6:
        raise UserError(f"{option}: Expected arn:PARTITION:SERVICE:REGION:ACCOUNT:RESOURCE")
    labels = ("partition", "service", "region", "account", "resource")
    patterns = (r"aws(-[a-z]+)*", services, *_ARN_FIELDS.get(fields[2], _ANY_ARN_FIELDS))
    for label, field, pattern in zip(labels, fields[1:], patterns, strict=True):
        if not (_WILD.search(field) or re.fullmatch(pattern, field)):
            fault = f"its {label} cannot be {field or 'empty'}"
            raise UserError(f"{option}: no {option[2:]} has the ARN {glob}; {fault}")
