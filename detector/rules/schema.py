"""The rule format. These types are also the source of the published JSON Schema."""

from fnmatch import fnmatchcase
from string import Formatter
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from detector.durations import DAY, HOUR, MINUTE, Seconds
from detector.events.subjects import subject_name

Severity = Literal["critical", "warning", "info"]
Selection = Annotated[
    str | dict[str, Any] | list[str | dict[str, Any]],
    Meta(description="An action, a map of conditions that must all hold, or a list of either."),
]
FieldName = Annotated[
    str, Meta(min_length=1, description="A derived field, or a dotted path into the record.")
]

TITLE_FIELDS = ("subject", "account", "missing", "action", "error_code", "caller")


def matches_any(value: str | None, globs: list[str]) -> bool:
    """Globs ignore case, and match a whole subject or ARN, or just its last name."""
    text = (value or "").lower()
    spellings = {text, subject_name(text), text.rpartition(":")[2]}
    return any(fnmatchcase(each, glob.lower()) for glob in globs for each in spellings)


class Strict(Struct, forbid_unknown_fields=True, kw_only=True, frozen=True):
    pass


class Exclusions(Strict, frozen=True):
    """Globs for what the rule leaves alone."""

    accounts: list[str] = []
    subjects: list[str] = []
    callers: list[str] = []


class YieldTo(Strict, frozen=True):
    """A rule whose incident on the same subject already tells the story."""

    rule: str
    same_item: bool = False


class Case(Strict, frozen=True):
    """A short story, and whether the rule must fire on it."""

    name: str
    fires: bool
    events: list[dict[str, Any]]
    expect: dict[str, Any] = {}
    now: Seconds | None = None


class BaseRule(Strict, tag_field="shape", frozen=True, kw_only=True):
    id: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=64)]
    severity: Severity
    title: str
    description: str = ""
    runbook: str = ""
    subject: FieldName = "target"
    create: Selection = []
    destroy: Selection = []
    yields_to: list[str | YieldTo] = []
    exclude: Exclusions = field(default_factory=Exclusions)
    tests: list[Case] = []

    def __post_init__(self) -> None:
        for _, name, spec, conversion in Formatter().parse(self.title):
            if name is not None and (name not in TITLE_FIELDS or spec or conversion):
                known = ", ".join(f"{{{each}}}" for each in TITLE_FIELDS)
                raise ValueError(f"title: Expected one of {known}, got {{{name}}}")

    @property
    def shape(self) -> str:
        return str(self.__struct_config__.tag)


class ItemRule(BaseRule, frozen=True, kw_only=True):
    """A rule about things that are put on a subject and removed from it."""

    remove: Selection
    apply: Selection
    revise: Selection = []
    item: FieldName | None = None


class ReplaceRule(ItemRule, tag="replace", frozen=True, kw_only=True):
    """Something was removed, and what should replace it was refused."""

    within: Seconds = Seconds(15 * MINUTE)
    same_caller_within: Seconds = Seconds(MINUTE)
    ignore: Selection = []


class RemovalRule(ItemRule, tag="removal", frozen=True, kw_only=True):
    """Something was removed, and other evidence than a refusal says that this was a mistake."""

    evidence: Literal["denied", "undone"]
    within: Seconds = Seconds(HOUR)
    wait: Seconds = Seconds(5 * MINUTE)
    quiet: Seconds = Seconds(DAY)


class QuotaRule(ItemRule, tag="quota", frozen=True, kw_only=True):
    """The documents in place on a subject together near a limit."""

    limit: Annotated[int, Meta(gt=0)]
    percent: Annotated[float, Meta(gt=0, le=100)] = 90


class PerField(Strict, frozen=True):
    """A field that tells runs apart for some calls only."""

    field: FieldName
    when: Selection


class RepeatRule(BaseRule, tag="repeat", frozen=True, kw_only=True):
    """The same thing keeps happening."""

    match: Selection
    count: Annotated[int, Meta(gt=0)]
    quiet: Seconds
    lasting: Seconds = Seconds(0)
    until: Selection = []
    per: list[str | PerField] = []
    subject: FieldName = "subject"


Rule = ReplaceRule | RemovalRule | QuotaRule | RepeatRule
