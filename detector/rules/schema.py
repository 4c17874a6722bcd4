"""The rule format. These types are also the source of the published JSON Schema."""

from fnmatch import fnmatchcase
from importlib.resources import files
from string import Formatter
from typing import Annotated, Any, ClassVar, Literal, TypeGuard, get_args

import msgspec
from msgspec import Meta, Struct, field

from detector.access.grants import BOOKKEEPING, GrantKind
from detector.cloudtrail.subjects import SubjectKey, resource_name, subject_name
from detector.policy.documents import as_list
from detector.rules.placeholders import check_placeholders
from detector.util.durations import DAY, HOUR, MINUTE, Seconds

Severity = Literal["critical", "warning", "info"]
Selection = str | dict[str, Any] | list[str | dict[str, Any]]
NARROWED = "narrowed"
LOSS_KINDS = [*(kind.value for kind in GrantKind if kind not in BOOKKEEPING), NARROWED]
LossKind = Annotated[str, Meta(extra_json_schema={"enum": sorted(LOSS_KINDS)})]
# Each module there is a sign. A `removal` rule can name any but that of the shape `replace`.
_SIGN_FILES = (file.name for file in files("detector").joinpath("correlation/signs").iterdir())
EVIDENCE = sorted({name.partition(".")[0] for name in _SIGN_FILES if name[0] != "_"} - {"refused"})
FieldName = Annotated[str, Meta(min_length=1)]

TITLE_FIELDS = (
    *("subject", "account", "region", "missing", "loss"),
    *("action", "error_code", "caller", "denied"),
)


def _says(description: str) -> Meta:
    return Meta(description=description)


def _seconds(default: int) -> Any:
    # msgspec cannot write a default of our own type into a JSON Schema, and skips a factory.
    return field(default_factory=lambda: Seconds(default))


def matches_any(value: str | None, globs: list[str]) -> bool:
    """Globs ignore case, and match a whole subject or ARN, or just its last name."""
    text = (value or "").lower()
    spellings = {text, subject_name(text), resource_name(text), text.rpartition(":")[2]}
    return any(fnmatchcase(spelling, glob.lower()) for glob in globs for spelling in spellings)


class Strict(Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    pass


class Exclusions(Strict, frozen=True):
    """Globs for what the rule leaves alone."""

    accounts: Annotated[list[str], _says("Account ids, in quotes.")] = []
    subjects: Annotated[list[str], _says("Such as role/ci-*, or just ci-*.")] = []
    callers: Annotated[list[str], _says("ARNs, or role or user names.")] = []

    def cover(self, key: SubjectKey, caller: str | None = None) -> bool:
        if not (self.accounts or self.subjects or self.callers):
            return False
        pairs = ((key.account, self.accounts), (key.subject, self.subjects))
        return self.has_caller(caller) or any(matches_any(*pair) for pair in pairs)

    def has_caller(self, caller: str | None) -> bool:
        return bool(self.callers and caller) and matches_any(caller, self.callers)


class YieldTo(Strict, frozen=True):
    """A rule whose incident on the same subject already tells the story."""

    rule: Annotated[str, _says("The id of that rule.")]
    same_item: Annotated[bool, _says("Only if that incident is about the same items.")] = False


class Extract(Strict, frozen=True):
    """A part of a field."""

    field: Annotated[FieldName, _says("A derived field, or a dotted path into the record.")]
    pattern: Annotated[str, _says("A regular expression. Its first group is the value.")] = "(.+)"


Value = FieldName | list[Extract]


class Headline(Strict, frozen=True):
    """What a headline says between the subject and the time. `{items}` names what is lost."""

    open: Annotated[str, _says("Such as `lost {items}`.")]
    ended: Annotated[str, _says("Such as `was without {items}`.")]


class Read(Strict, frozen=True):
    """The API call that shows what is in an item's place now."""

    # `detector restore` makes it before it asks, so it must not be able to change anything.
    call: Annotated[
        str,
        Meta(pattern=r"^[a-z0-9-]+:(Get|Describe|List)\w+$"),
        _says("Such as sns:GetTopicAttributes."),
    ]
    parameters: Annotated[dict[str, Any], _says("As the API spells them. May hold {fields}.")]
    path: Annotated[str, _says("Where its answer has the document, or else names the item.")]

    def __post_init__(self) -> None:
        check_placeholders(self.parameters)


class Restore(Strict, frozen=True):
    """The API call that puts an item back."""

    call: Annotated[
        str, Meta(pattern=r"^[a-z0-9-]+:[A-Z]\w+$"), _says("Such as ecr:SetRepositoryPolicy.")
    ]
    parameters: Annotated[dict[str, Any], _says("As the API spells them. May hold {fields}.")]
    after: Annotated[list[str] | str, _says("The removals that it undoes; by default, all.")] = []
    note: Annotated[str, _says("The step in words. May hold {name} and {item}.")] = ""
    read: Annotated[Read | None, _says("By default, the `Get` call of the same name.")] = None

    def __post_init__(self) -> None:
        check_placeholders(self.parameters)

    def undoes(self, action: str) -> bool:
        return not self.after or matches_any(action, as_list(self.after))


class CaseEvent(Strict, frozen=True):
    """Shorthand for a CloudTrail record."""

    action: Annotated[str, _says("Such as iam:PutRolePolicy.")]
    at: Annotated[
        Seconds | None, _says("Since the case began. By default, 1s after the event above.")
    ] = None
    request: Annotated[dict[str, Any], _says("requestParameters, on top of the case's.")] = {}
    error: Annotated[str | None, _says("errorCode. Without it the call succeeded.")] = None
    message: Annotated[str | None, _says("errorMessage.")] = None
    caller: Annotated[str, _says("The name of a role, or an ARN.")] = "deployer"
    times: Annotated[int, Meta(gt=0, le=1000), _says("How often the call is made.")] = 1
    every: Annotated[Seconds, _says("The gap between repeats.")] = _seconds(1)
    record: Annotated[dict[str, Any], _says("Raw top-level fields, such as userAgent.")] = {}

    def __post_init__(self) -> None:
        service, _, name = self.action.partition(":")
        if not (service and name.isidentifier()):
            raise ValueError(f"action: Expected one such as iam:PutRolePolicy, got `{self.action}`")
        if taken := self.record.keys() & {"eventSource", "eventName", "eventTime"}:
            raise ValueError(f"record: Expected no `{min(taken)}`; write `action` and `at` instead")


class Expected(Strict, frozen=True):
    """What an incident must look like. Keys that are left out are not compared."""

    subject: Annotated[str | None, _says("Such as role/orders-api.")] = None
    title: Annotated[str | None, _says("The title, filled in.")] = None
    status: Annotated[Literal["open", "resolved"] | None, _says("As of `now`.")] = None
    resolution: Annotated[Literal["restored", "deleted", "quiet"] | None, _says("Its end.")] = None
    removed: Annotated[list[str] | None, _says("The items that were lost.")] = None
    missing: Annotated[list[str] | None, _says("The items that are not back.")] = None
    failures: Annotated[int | None, _says("The number of failed calls.")] = None


class Case(Strict, frozen=True):
    """A short story, and whether the rule must fire on it."""

    name: Annotated[str, _says("What happens in the story.")]
    fires: Annotated[bool, _says("Whether the rule must report an incident, open or resolved.")]
    events: Annotated[list[CaseEvent], Meta(min_length=1), _says("The calls that are made.")]
    request: Annotated[dict[str, Any], _says("requestParameters that all events share.")] = {}
    expect: Annotated[Expected | None, _says("What the incident must look like.")] = None
    now: Annotated[
        Seconds | None, _says("When to judge, since the case began. By default, the last event.")
    ] = None

    def __post_init__(self) -> None:
        if self.expect and not self.fires:
            raise ValueError("expect: Expected only with `fires: true`")


class BaseRule(Strict, tag_field="shape", frozen=True, kw_only=True):
    id: Annotated[
        str,
        Meta(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=64),
        _says("Yours wins over a built-in's."),
    ]
    severity: Annotated[Severity, _says("Decides which receivers are told.")]
    title: Annotated[str, _says(f"One line. Fields in braces: {', '.join(TITLE_FIELDS)}.")]
    description: Annotated[str, _says("What the rule catches.")] = ""
    runbook: Annotated[str, _says("What to do about it. Shown with the incident.")] = ""
    subject: Annotated[Value, _says("The field that names what is acted on.")] = "target"
    subject_type: Annotated[
        Annotated[str, Meta(pattern=r"^[a-z][a-z-]*$")] | None,
        _says("Put before the subject, as in function/NAME."),
    ] = None
    create: Annotated[Selection, _says("Calls that create the subject.")] = []
    destroy: Annotated[Selection, _says("Calls that delete the subject, ending an incident.")] = []
    yields_to: Annotated[
        list[str | YieldTo] | Literal["auto"],
        _says("Rules whose incidents on the subject hide this rule's, or auto: any that say more."),
    ] = []
    exclude: Annotated[Exclusions, _says("What to leave alone.")] = field(
        default_factory=Exclusions
    )
    tests: Annotated[list[Case], _says("Cases for `detector rules test`.")] = []

    def __post_init__(self) -> None:
        _check_title(self.title)
        for key in () if getattr(self, "grants", None) else ("remove", "apply", "match"):
            if not getattr(self, key, True):
                raise ValueError(f"{key}: Expected at least one action or condition")
        if getattr(self, "quiet", None) == 0:
            raise ValueError("quiet: Expected at least 1s")

    @property
    def shape(self) -> str:
        return str(self.__struct_config__.tag)


class ItemRule(BaseRule, frozen=True, kw_only=True):
    """A rule about things that are put on a subject and removed from it."""

    remove: Annotated[Selection, _says("Calls that remove an item.")] = []
    apply: Annotated[Selection, _says("Calls that put an item in place.")] = []
    revise: Annotated[Selection, _says("Calls that change the document of an existing item.")] = []
    item: Annotated[
        Value | None, _says("The field that names the item, or `ports` for a security group's.")
    ] = None
    item_name: Annotated[str | None, _says("What an item is called: `inline policy`.")] = None
    document: Annotated[FieldName | None, _says("Where `apply` carries the document.")] = None
    headline: Annotated[Headline | None, _says("By default, the title is the headline.")] = None
    restore: Annotated[
        Restore | list[Restore] | None, _says("How to put an item back. With [], no way is shown.")
    ] = None


class LossRule(ItemRule, frozen=True, kw_only=True):
    """A rule about lost items, which can consult the ledger."""

    grants: Annotated[
        list[LossKind] | Literal["all"], _says("The losses in the ledger that the rule judges.")
    ] = []
    successor_within: Annotated[
        Seconds, _says("How soon after a role is deleted a similar one is its successor.")
    ] = _seconds(2 * MINUTE)
    inherit_exclusions: Annotated[
        bool, _says("Also honour `exclude` and `ignore` of the `replace` rule for the lost grant.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for kind in () if self.grants == "all" else self.grants:
            _check_choice("grants", kind, LOSS_KINDS)

    def judges(self, kind: str) -> bool:
        return self.grants == "all" or kind in self.grants


class ReplaceRule(LossRule, tag="replace", frozen=True, kw_only=True):
    """Something was removed, and what should replace it was refused."""

    evidence: ClassVar[str] = "refused"
    within: Annotated[
        Seconds, _says("How long after a removal a failure under the same name counts.")
    ] = _seconds(15 * MINUTE)
    same_caller_within: Annotated[
        Seconds, _says("How long the remover's own failure counts under a new name, or none.")
    ] = _seconds(MINUTE)
    ignore: Annotated[Selection, _says("Failures of `apply` that do not count.")] = []
    linked_within: Annotated[
        Seconds, _says("With `grants`: how long before or after a loss a linked refusal counts.")
    ] = _seconds(2 * MINUTE)


class RemovalRule(LossRule, tag="removal", frozen=True, kw_only=True):
    """Something was removed, and other evidence than a refusal says that this was a mistake."""

    evidence: Annotated[
        str,
        Meta(extra_json_schema={"enum": EVIDENCE}),
        _says("What shows the mistake. All but denied and undone need `grants`."),
    ]
    within: Annotated[Seconds, _says("The most between the removal and its evidence.")] = _seconds(
        HOUR
    )
    wait: Annotated[Seconds, _says("How long the item may take to come back. Not for denied.")] = (
        _seconds(5 * MINUTE)
    )
    quiet: Annotated[
        Seconds | None, _says("The incident ends this long after its last evidence; null is never.")
    ] = _seconds(DAY)
    standing_after: Annotated[
        Seconds | None, _says("How long a grant must have been held to count as standing.")
    ] = None
    person_within: Annotated[
        Seconds, _says("For suspected: the most from a loss to a person's denial.")
    ] = _seconds(DAY)
    unknown_within: Annotated[
        Seconds, _says("For suspected: the most from the loss of an unknown document to a denial.")
    ] = _seconds(HOUR)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_choice("evidence", self.evidence, EVIDENCE)
        if self.evidence not in ("denied", "undone") and not self.grants:
            raise ValueError(f"evidence: `{self.evidence}` needs `grants`")


class QuotaRule(ItemRule, tag="quota", frozen=True, kw_only=True):
    """The documents in place on a subject together near a limit."""

    limit: Annotated[int, Meta(gt=0), _says("Characters, without whitespace.")]
    percent: Annotated[float, Meta(gt=0, le=100), _says("The share that opens an incident.")] = 90


class PerField(Strict, frozen=True):
    """A field that tells runs apart for some calls only."""

    field: Annotated[FieldName, _says("A derived field, or a dotted path into the record.")]
    when: Annotated[Selection, _says("The calls for which it counts.")]


class RepeatRule(BaseRule, tag="repeat", frozen=True, kw_only=True):
    """The same thing keeps happening."""

    match: Annotated[Selection, _says("The calls to count, failed or not.")]
    count: Annotated[int, Meta(gt=0), _says("The calls that a run needs to be an incident.")]
    quiet: Annotated[Seconds, _says("A gap this long ends a run.")]
    lasting: Annotated[Seconds, _says("How long a run must have lasted.")] = _seconds(0)
    until: Annotated[Selection, _says("Calls whose success ends a run as restored.")] = []
    per: Annotated[list[str | PerField], _says("Fields that tell a subject's runs apart.")] = []
    subject: Annotated[Value, _says("The field that names what is acted on.")] = "subject"


Rule = ReplaceRule | RemovalRule | QuotaRule | RepeatRule
LedgerRule = ReplaceRule | RemovalRule


def consults_ledger(rule: Rule) -> TypeGuard[LedgerRule]:
    return isinstance(rule, LossRule) and bool(rule.grants)


def is_as_severe(rule: BaseRule, other: BaseRule) -> bool:
    worst_first = get_args(Severity)
    return worst_first.index(rule.severity) <= worst_first.index(other.severity)


def json_schema() -> dict[str, Any]:
    def duration(_: type) -> dict[str, Any]:
        return {"type": ["string", "integer"], "pattern": r"^(\d+(\.\d+)? ?(ms|[wdhms])? ?)+$"}

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A rule of cloudtrail-detector",
        **msgspec.json.schema(Rule, schema_hook=duration),
    }


def _check_choice(key: str, value: str, choices: list[str]) -> None:
    if value not in choices:
        raise ValueError(f"{key}: Expected one of {', '.join(choices)}, got `{value}`")


def _check_title(title: str) -> None:
    known = ", ".join(f"{{{name}}}" for name in TITLE_FIELDS)
    try:
        parts = list(Formatter().parse(title))
    except ValueError:
        raise ValueError(f"title: Expected braces in pairs, as in {known}") from None
    for _, name, spec, conversion in parts:
        if name is not None and (name not in TITLE_FIELDS or spec or conversion):
            raise ValueError(f"title: Expected one of {known}, got {{{name}}}")
