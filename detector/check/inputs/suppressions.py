"""Findings that someone has accepted, each with a reason."""

from dataclasses import replace
from datetime import date
from pathlib import Path

from detector.check.inputs.report import Finding, Report
from detector.policy.finding import Cause
from detector.policy.patterns import matches
from detector.util.errors import UserError
from detector.util.settings import Settings, Text
from detector.util.yamlfile import convert, read_yaml


class Suppression(Settings, frozen=True):
    """An entry of `--suppressions`. All that it gives must match. `*` and `?` are wildcards."""

    cause: Cause
    reason: Text
    file: Text = "*"
    resource: Text = "*"
    principal: Text = "*"
    actions: list[Text] | None = None
    """The calls that may break. Others of the same principal are still reported."""
    until: date | None = None

    def covers(self, file: str, finding: Finding) -> bool:
        return (
            self.cause is finding.diagnosis.cause
            and matches(self.file, file)
            and matches(self.resource, finding.resource or "")
            and matches(self.principal, finding.principal or "", cased=False)
        )

    def covers_action(self, action: str) -> bool:
        return any(matches(pattern, action, cased=False) for pattern in self.actions or ["*"])


def read_suppressions(path: Path, today: date) -> tuple[list[Suppression], list[Suppression]]:
    """The file's suppressions that are in force, and those that have expired."""
    found: list[Suppression] = convert(read_yaml(path) or [], list[Suppression], path)
    for index, entry in enumerate(found):
        if not entry.reason.strip():
            raise UserError(f"{path}: [{index}].reason: Expected a reason, got only spaces")
        if entry.actions is not None and not (entry.actions and entry.cause is Cause.BREAKS_CALLS):
            expected = f"Expected one or more, and only for {Cause.BREAKS_CALLS}"
            raise UserError(f"{path}: [{index}].actions: {expected}")
    expired = [entry for entry in found if entry.until and entry.until < today]
    return [entry for entry in found if entry not in expired], expired


def suppress(file: str, report: Report, suppressions: list[Suppression]) -> None:
    """Moves what is covered from the report's findings to its suppressed ones."""
    for suppression in suppressions:
        kept = []
        for finding in report.findings:
            covered = tuple(
                call for call in finding.calls if suppression.covers_action(call.action)
            )
            if not suppression.covers(file, finding) or (finding.calls and not covered):
                kept.append(finding)
                continue
            report.suppressed.append((replace(finding, calls=covered), suppression.reason))
            if rest := tuple(call for call in finding.calls if call not in covered):
                kept.append(replace(finding, calls=rest))
        report.findings = kept
