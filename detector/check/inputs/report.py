"""What checking gives: for one file, and for a whole run."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from detector.check.inputs.model import Resource
from detector.check.replay.recorded import Recorded
from detector.check.review.differences import Difference
from detector.check.review.model import PlannedResource
from detector.check.review.organization import Step
from detector.decoding.outcomes import ReadStats
from detector.policy.finding import Diagnosis
from detector.util.durations import format_time


class UnrelatedError(Exception):
    """The text is no policy, plan or manifest."""


class UnrenderedError(UnrelatedError):
    """The text has placeholders, and may be a manifest or a policy once they are filled in."""


class UnreadableError(Exception):
    """The text seems to be a plan or a manifest, but is damaged."""


class Source(NamedTuple):
    file: str
    line: int | None


class Stack(NamedTuple):
    name: str
    account: str = ""
    is_guess: bool = False
    """The name is only the file's."""


class BrokenCalls(NamedTuple):
    """The recorded calls for one action that a change would deny."""

    action: str
    times: int | None
    """How many events there were. None for calls known only from usage, which does not count."""
    last_at: int
    examples: tuple[str, ...]
    """Some of their resources; or for a resource's own policy, of their callers."""

    def to_json(self) -> dict[str, Any]:
        return {"action": self.action, "count": self.times, "last_at": format_time(self.last_at)}


@dataclass(frozen=True, slots=True)
class Finding:
    diagnosis: Diagnosis
    resource: str | None = None
    field: str | None = None
    line: int | None = None
    loss: str | None = None
    """A warning that applying this removes a working policy first."""
    principal: str | None = None
    account: str | None = None
    calls: tuple[BrokenCalls, ...] = ()
    snippet: str | None = None
    """Terraform code that carries out the fix."""
    source: Source | None = None
    """Where the configuration of a plan has the resource."""

    def to_json(self) -> dict[str, Any]:
        return self.diagnosis.to_json() | {
            "detail": " ".join(filter(None, [self.diagnosis.detail, self.loss])),
            "fix": "\n".join(filter(None, [self.diagnosis.fix, self.snippet])),
            "level": self.diagnosis.level,
            "resource": self.resource,
            "field": self.field,
            "line": self.line,
            "deletes_working_policy": self.loss is not None,
            "principal": self.principal,
            "account": self.account,
            "calls": [broken.to_json() for broken in self.calls],
            "source": self.source and self.source._asdict(),
        }


@dataclass(slots=True)
class Report:
    """What was found in one file, and what the review needs of it."""

    policies: int = 0
    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    planned: list[PlannedResource] = field(default_factory=list)
    """What a Terraform plan does to grants."""
    organization: list[Step] = field(default_factory=list)
    """What it does to the organisation and its SCPs."""
    declared: list[Resource] = field(default_factory=list)
    """The resources of a manifest or a template, to compare with what is in place."""
    base: list[Resource] = field(default_factory=list)
    """The resources that the same file declared before the change."""
    stack: Stack | None = None
    """Where a template is deployed."""
    is_unrelated: bool = False
    """Whether it was passed over, as no policy, plan, manifest or template."""
    is_unrendered: bool = False
    """Whether it may declare resources that cannot be seen until it is rendered."""
    locate: Callable[[str], Source | None] | None = None
    """For a Terraform plan, finds an address in the configuration."""
    differences: list[Difference] = field(default_factory=list)
    suppressed: list[tuple[Finding, str]] = field(default_factory=list)
    """The findings that were accepted, each with its reason."""


class Coverage(NamedTuple):
    """The events and the stored usage that were replayed."""

    events: ReadStats | None
    """What was read of `--against`, if that was given."""
    calls: int
    """The events that succeeded, and that concern what changes."""
    usage: list[Recorded] | None
    """What usage has recorded of each account concerned. None without a ledger."""
    stored_calls: int
    """The distinct calls in that usage which concern what changes."""


@dataclass(slots=True)
class Results:
    reports: dict[str, Report] = field(default_factory=dict)
    """The reports, by the name of the file."""
    problems: list[str] = field(default_factory=list)
    """What could not be read."""
    coverage: Coverage | None = None

    def checked_files(self) -> int:
        return sum(not report.is_unrelated for report in self.reports.values())

    def findings(self) -> Iterator[tuple[str, Finding]]:
        return ((name, found) for name, report in self.reports.items() for found in report.findings)

    def differences(self) -> Iterator[tuple[str, Difference]]:
        return (
            (name, difference)
            for name, report in self.reports.items()
            for difference in report.differences
        )

    def skipped(self) -> Iterator[tuple[str, str]]:
        return ((name, note) for name, report in self.reports.items() for note in report.skipped)

    def suppressed(self) -> Iterator[tuple[str, Finding, str]]:
        """The file, the finding and the reason of each."""
        return (
            (name, *pair) for name, report in self.reports.items() for pair in report.suppressed
        )

    def locate_findings(self) -> None:
        """Points each finding in a plan at its configuration."""
        for report in self.reports.values():
            if locate := report.locate:
                report.findings = [
                    replace(finding, source=locate(finding.resource or ""))
                    for finding in report.findings
                ]

    def levels(self) -> Counter[str]:
        return Counter(finding.diagnosis.level for _, finding in self.findings())
