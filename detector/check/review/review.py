"""Adds to each file's report what its change takes away."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from detector.check.inputs.report import Coverage, Finding, Report
from detector.check.replay.calls import Replay
from detector.check.replay.findings import findings_of
from detector.check.replay.stored import Stored
from detector.check.replay.tallies import Admissions, ReplayedHolder
from detector.check.review.comparison import read_declared
from detector.check.review.differences import difference_of, for_report, may_lose
from detector.check.review.organization import Organization, OrganizationChange, Step
from detector.check.review.organization_steps import declared_steps
from detector.check.review.outcome import HolderChange, Outcome
from detector.check.review.risks import find_risks
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, SubjectKey
from detector.decoding.outcomes import ReadStats
from detector.policy.finding import Diagnosis

_NO_HOLDERS = "nobody is seen to have it; --from, --config or --url may show who does"


class Review:
    """Each plan is one change. All manifests and templates together are another."""

    def __init__(
        self,
        reports: dict[str, Report],
        stored: Stored | None,
        account: str | None,
        *,
        replays: bool = True,
    ):
        """Unless it `replays`, no holder's grants are kept once they are compared."""
        self.replay = Replay()
        self._reports, self._stored, self._replays = reports, stored, replays
        steps = list(filter(None, _organization_steps(reports)))
        if stored:
            drafts = {name: replace(report, skipped=[]) for name, report in reports.items()}
            stored.fetch(
                [key for one in _outcomes(drafts, stored) for key in one.changing], bool(steps)
            )
        for outcome in _outcomes(reports, stored):
            self._review(outcome, account)
        known = stored.organization if stored else Organization()
        self.replay.organizations += (OrganizationChange(own, known) for own in steps)

    def add_replayed(self, events: ReadStats | None) -> Coverage:
        """Replays the stored usage, and reports it with what `replay` has found in `events`."""
        replay, usage = self.replay, None
        replay.flush()
        if self._stored:
            for holder_calls in self._stored.usage(replay.organizations):
                replay.add_stored(holder_calls)
            usage = list(self._stored.recorded.values())
            for recorded in usage:
                replay.recorded[recorded.account].update(recorded.kinds)
        for file, said in findings_of(replay, events):
            if isinstance(said, Finding):
                self._reports[file].findings.append(said)
            else:
                self._reports[file].skipped.append(said)
        for report in self._reports.values():
            if report.policies and not (report.locate or report.declared):
                report.skipped.append("not replayed: its policies are not those of a role or user")
        return Coverage(events, replay.events, usage, replay.stored_calls)

    def _review(self, outcome: Outcome, account: str | None) -> None:
        for resource, subject, cause, detail, fix, snippet in find_risks(outcome):
            diagnosis = Diagnosis(cause, detail, fix, level="warning")
            finding = Finding(diagnosis, resource.address, line=resource.line, principal=subject)
            self._reports[resource.file].findings.append(replace(finding, snippet=snippet))
        sensitive = {document for each in outcome.resources for document in each.sensitive}
        links, admissions = outcome.links(), Admissions(outcome.after.values())
        caller_after = cache(outcome.caller_after)
        for holder in outcome.holders():
            holder = replace(holder, account=holder.account or account)
            difference, file = difference_of(holder, sensitive), holder.resource.file
            if difference and _is_listed(holder, links):
                self._reports[file].differences.append(for_report(difference))
            if not may_lose(holder, difference):
                continue
            is_shared = holder.key.subject.startswith(("policy/", "group/"))
            if self._replays and not is_shared:
                self.replay.follow(ReplayedHolder(holder, admissions, caller_after))
            elif is_shared and holder.key not in links and not holder.is_deleted:
                self._reports[file].skipped.append(f"{holder.subject}: {_NO_HOLDERS}")


def _outcomes(reports: dict[str, Report], stored: Stored | None) -> Iterator[Outcome]:
    lookup, search = (stored.lookup, stored.search) if stored else (None, None)
    for name, report in reports.items():
        yield Outcome([replace(resource, file=name) for resource in report.planned], lookup)
    yield Outcome(read_declared(reports, lookup, search), lookup)


def _organization_steps(reports: dict[str, Report]) -> Iterator[list[Step]]:
    for name, report in reports.items():
        yield [
            step._replace(origin=step.origin._replace(file=name)) for step in report.organization
        ]
    yield declared_steps(reports)


def _is_listed(holder: HolderChange, links: set[SubjectKey]) -> bool:
    """A managed policy or a resource is listed only if it changes, and nobody stands for it."""
    is_principal = holder.key.subject.startswith(PRINCIPAL_KINDS)
    return is_principal or (bool(holder.before.grants) and holder.key not in links)
