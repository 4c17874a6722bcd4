"""Adds to each file's report what its change takes away."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from detector.check.inputs.report import BrokenCalls, Coverage, Finding, Report
from detector.check.replay.calls import Replay
from detector.check.replay.tallies import Admissions, BrokenCall, Replayed, Tally
from detector.check.review.comparison import read_declared
from detector.check.review.differences import difference_of, for_report, may_lose
from detector.check.review.generated import Search
from detector.check.review.model import Lookup, PlannedResource
from detector.check.review.outcome import HolderChange, Outcome
from detector.check.review.risks import find_risks
from detector.check.review.verdicts import Verdict
from detector.cloudtrail.subjects import PRINCIPAL_KINDS, SubjectKey
from detector.decoding.outcomes import ReadStats
from detector.policy.authorization import SECONDARY_PERMISSIONS
from detector.policy.finding import Cause, Diagnosis, Level
from detector.policy.permissions import action_names
from detector.util.grouping import grouped
from detector.util.text import counted, listed

_WHICH_ACCOUNT = Verdict("warning", "which account is meant: give --account")
_NO_RESULTS = Verdict("warning", "whether they succeeded: the export has no error codes")
_NO_HOLDERS = "nobody is seen to have it; --from, --config or --url may show who does"
_FIX = (
    "Keep these permissions, or stop the calls first. If they are meant to end, suppress this "
    "with a reason."
)


class Review:
    """Each plan is one change. All manifests and templates together are another."""

    def __init__(
        self,
        reports: dict[str, Report],
        lookup: Lookup | None,
        account: str | None,
        search: Search | None = None,
    ):
        self.replay = Replay()
        self._reports = reports
        self._followed: list[Replayed] = []
        self._unreplayed: list[tuple[str, str]] = []
        """By file, what may take access away but is outside the replay."""
        for name, report in reports.items():
            self._review(Outcome([replace(e, file=name) for e in report.planned], lookup), account)
            self._unreplayed += [(name, each) for each in report.unevaluated]
            if report.policies and not (report.locate or report.declared):
                self._unreplayed.append((name, "its policies are not those of a role or user"))
        self._review(Outcome(read_declared(reports, lookup, search), lookup), account)

    def add_replayed(self, stats: ReadStats) -> Coverage:
        """Reports what `replay` has found in the events that it was given."""
        self.replay.flush()
        for name, note in self._unreplayed:
            self._reports[name].skipped.append(f"not replayed: {note}")
        for each in self._followed:
            report = self._reports[each.holder.resource.file]
            report.findings += _findings(each, stats)
            report.skipped += _gaps(each, stats)
        if self.replay.anonymous and self._followed:
            note = f"{counted(self.replay.anonymous, 'call')} did not name the caller's role"
            self._reports[self._followed[0].holder.resource.file].skipped.append(note)
        calls = sum(seen.count for each in self._followed for seen in each.seen.values())
        return Coverage(stats.read, calls, stats.oldest, stats.newest, sorted(stats.accounts))

    def _review(self, outcome: Outcome, account: str | None) -> None:
        for resource, subject, cause, detail, fix, snippet in find_risks(outcome):
            diagnosis = Diagnosis(cause, detail, fix, level="warning")
            finding = replace(_finding(resource, diagnosis, subject), snippet=snippet)
            self._reports[resource.file].findings.append(finding)
        sensitive = {document for each in outcome.resources for document in each.sensitive}
        callers, links = [], outcome.links()
        for holder in outcome.holders():
            holder = replace(holder, account=holder.account or account)
            difference, file = difference_of(holder, sensitive), holder.resource.file
            if difference and _is_listed(holder, links):
                self._reports[file].differences.append(for_report(difference))
            if not may_lose(holder, difference):
                continue
            if holder.key.subject.startswith(("role/", "user/")):
                callers.append(holder)
            elif not holder.key.subject.startswith(("policy/", "group/")):
                self._unreplayed.append((file, f"the policy of {holder.subject}"))
            elif holder.key not in links and not holder.is_deleted:
                self._reports[file].skipped.append(f"{holder.subject}: {_NO_HOLDERS}")
        self._followed += self.replay.follow(callers, Admissions(outcome.after.values()))


def _finding(resource: PlannedResource, diagnosis: Diagnosis, principal: str) -> Finding:
    return Finding(diagnosis, resource.address, line=resource.line, principal=principal)


def _is_listed(holder: HolderChange, links: set[SubjectKey]) -> bool:
    """A managed policy or a resource is listed only if it changes, and nobody stands for it."""
    is_principal = holder.key.subject.startswith(PRINCIPAL_KINDS)
    return is_principal or (bool(holder.before.grants) and holder.key not in links)


def _findings(replayed: Replayed, stats: ReadStats) -> Iterator[Finding]:
    """One for each account, level and side."""
    holder = replayed.holder
    accounts = {*replayed.seen, *(each.account for each in replayed.broken)}
    doubt = _NO_RESULTS if stats.without_result else None
    doubt = _WHICH_ACCOUNT if holder.account is None and len(accounts - {None}) > 1 else doubt
    groups: defaultdict[tuple[str, Level, bool], list[tuple[BrokenCall, Tally]]] = defaultdict(list)
    for call, tally in replayed.broken.items():
        if doubt and call.verdict.level == "error":
            call = call._replace(verdict=doubt)
        groups[call.account or "", call.verdict.level, call.admitting].append((call, tally))
    for (account, level, admitting), found in sorted(groups.items(), key=lambda each: each[0]):
        calls = _by_action(found)
        doubts = sorted({call.verdict.doubt for call, _ in found} - {""})
        detail = _detail(holder, doubts, admitting=admitting)
        diagnosis = Diagnosis(Cause.BREAKS_CALLS, detail, _FIX, level=level)
        finding = _finding(holder.resource, diagnosis, holder.subject)
        yield replace(finding, account=account or holder.account, calls=calls)


def _by_action(found: list[tuple[BrokenCall, Tally]]) -> tuple[BrokenCalls, ...]:
    tallies = grouped((call.action, tally) for call, tally in found)
    return tuple(
        BrokenCalls(
            action,
            sum(each.count for each in own),
            max(each.last_at for each in own),
            tuple(sorted({name for each in own for name in each.examples})),
        )
        for action, own in sorted(tallies.items())
    )


def _detail(holder: HolderChange, doubts: list[str], *, admitting: bool) -> str:
    calls = f"Calls that assumed {holder.subject}" if admitting else f"Calls of {holder.subject}"
    if doubts:
        return (
            f"{calls} succeeded, and may now be denied. It depends on {'; and on '.join(doubts)}."
        )
    if holder.is_deleted:
        return f"{calls} succeeded, and the change deletes it."
    return f"{calls} succeeded, and would now be denied."


def _gaps(replayed: Replayed, stats: ReadStats) -> Iterator[str]:
    """What the replay could not tell of a principal that loses something."""
    holder = replayed.holder
    if holder.account and stats.accounts and holder.account not in stats.accounts:
        yield f"{holder.subject}: the events are not of its account, {holder.account}"
    elif not (replayed.seen or replayed.broken):
        yield f"{holder.subject}: no call of it is among the events"
    judge = replayed.judge
    if unseen := [
        e for e in SECONDARY_PERMISSIONS if judge(e).lost or judge(e, admitting=True).lost
    ]:
        yield f"{holder.subject}: the replay cannot tell whether these are in use: {listed(unseen)}"
    had, has = (each.permissions() for each in (holder.before, holder.after))
    lost = action_names(set(had.statements) - set(has.statements))
    services = {name.partition(":")[0].lower() for name in lost}
    unjudged = replayed.unmapped - {each.action for each in replayed.broken}
    if names := sorted(each for each in unjudged if each.partition(":")[0] in services):
        yield f"{holder.subject}: it is not known which permissions these need: {listed(names)}"
