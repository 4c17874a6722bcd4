"""Adds to each file's report what its change takes away."""

from dataclasses import replace
from functools import cache

from detector.check.inputs.report import Coverage, Finding, Report
from detector.check.replay.calls import Replay
from detector.check.replay.findings import findings_of
from detector.check.replay.stored import Stored
from detector.check.replay.tallies import Admissions, ReplayedHolder
from detector.check.review.comparison import read_declared
from detector.check.review.differences import difference_of, for_report, may_lose
from detector.check.review.model import links_of
from detector.check.review.organization import Organization, OrganizationChange
from detector.check.review.organization_steps import organization_steps
from detector.check.review.outcome import HolderChange, Outcome
from detector.check.review.risks import find_risks
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, SubjectKey
from detector.decoding.outcomes import ReadStats
from detector.policy.finding import Diagnosis

_NO_HOLDERS = "nobody is seen to have it; --from, --config or --url may show who does"
_SCP_NOT_REPLAYED = "which calls an SCP would stop; give --against, --from, --config or --url"


class Review:
    """Compares the files' changes. Each plan is one; all manifests and templates are another."""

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
        steps = organization_steps(reports)
        lookup, search = (stored.lookup, stored.search) if stored else (None, None)
        plans = [
            [replace(planned, file=name) for planned in r.planned] for name, r in reports.items()
        ]
        if stored:
            drafts = {name: replace(report, skipped=[]) for name, report in reports.items()}
            changes = (*plans, read_declared(drafts, lookup, search)[0])
            changing = [key for change in changes for key in Outcome(change, lookup).changing]
            stored.fetch(changing, with_organization=bool(steps))
        compared, uncompared = read_declared(reports, lookup, search)
        for resources in filter(None, (*plans, compared)):
            outcome = Outcome(resources, lookup)
            self._add_risks(outcome)
            self._add_differences(outcome, account)
        self._add_risks(Outcome(uncompared, None))
        known = stored.organization if stored else Organization()
        self.replay.organizations += (OrganizationChange(own, known) for own in steps)
        for change in () if replays else self.replay.organizations:
            for origin in change.origins():
                reports[origin.file].skipped.append(f"{origin.address}: {_SCP_NOT_REPLAYED}")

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

    def _add_risks(self, outcome: Outcome) -> None:
        for resource, subject, cause, detail, fix, snippet in find_risks(outcome):
            diagnosis = Diagnosis(cause, detail, fix, level="warning")
            finding = Finding(diagnosis, resource.address, line=resource.line, principal=subject)
            self._reports[resource.file].findings.append(replace(finding, snippet=snippet))

    def _add_differences(self, outcome: Outcome, account: str | None) -> None:
        """Lists what each holder gains and loses, and has the replay follow those that may lose."""
        admissions = Admissions(
            grant for planned in outcome.resources for grant in planned.after.values()
        )
        links = set(links_of(outcome.before.values()))
        caller_after = cache(outcome.caller_after)
        for holder in outcome.holders():
            holder = replace(holder, account=holder.account or account)
            difference, file = difference_of(holder), holder.resource.file
            if difference and _is_listed(holder, links):
                self._reports[file].differences.append(for_report(difference))
            if not may_lose(holder, difference):
                continue
            is_shared = holder.key.subject.startswith(("policy/", "group/"))
            if self._replays and not is_shared:
                self.replay.follow(ReplayedHolder(holder, admissions, caller_after))
            elif is_shared and holder.key not in links and not holder.is_deleted:
                self._reports[file].skipped.append(f"{holder.subject}: {_NO_HOLDERS}")


def _is_listed(holder: HolderChange, links: set[SubjectKey]) -> bool:
    """Whether to show its difference. A policy is not shown where its holders stand for it."""
    is_principal = holder.key.subject.startswith(PRINCIPAL_KINDS)
    return is_principal or (bool(holder.before.grants) and holder.key not in links)
