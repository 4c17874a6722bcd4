"""The sentences that all formats share."""

from collections.abc import Iterator

from detector.check.inputs.report import BrokenCalls, Coverage, Finding, Results, Source
from detector.check.review.differences import Difference
from detector.policy.patterns import Patterns
from detector.policy.permissions import action_names
from detector.policy.statements import Statement
from detector.util.durations import format_time
from detector.util.text import counted, listed, printable

CAVEATS = (
    "Grants managed elsewhere may still cover a call.",
    "Data events, such as s3:GetObject, are usually not recorded, and iam:PassRole never is.",
)
_MOST_NAMES = 12


def summary(results: Results) -> str:
    reports, levels = results.reports.values(), results.levels()
    policies = counted(sum(report.policies for report in reports), "policy document")
    counts = [counted(levels["error"], "error"), counted(levels["warning"], "warning")]
    if suppressed := sum(len(report.suppressed) for report in reports):
        counts.append(f"{suppressed:,} suppressed")
    return f"Checked {policies} in {counted(results.checked_files(), 'file')}: {', '.join(counts)}."


def notes(results: Results) -> list[str]:
    """What was skipped, and then what was suppressed."""
    found = [f"Skipped in {name}: {note}" for name, note in results.skipped()]
    for name, finding, reason in results.suppressed():
        what = " ".join(filter(None, [finding.diagnosis.cause, finding.resource]))
        found.append(f"Suppressed in {name}: {what}: {reason}")
    return found


def coverage_sentences(coverage: Coverage | None) -> list[str]:
    if coverage is None:
        return []
    events, usage, said = coverage.events, coverage.usage, []
    if usage:
        first, last = (
            min(recorded.first_at for recorded in usage),
            max(recorded.last_at for recorded in usage),
        )
        accounts = listed([recorded.account or "an unknown account" for recorded in usage], 3)
        calls = counted(coverage.stored_calls, "distinct call")
        said.append(f"Replayed {calls} from the usage of {accounts}, {_period(first, last)}.")
    if events and events.oldest is not None and events.newest is not None:
        seen = f"Saw {counted(events.read, 'event')} {_period(events.oldest, events.newest)}"
        said.append(f"{seen}, and replayed {counted(coverage.calls, 'call')} of what changes.")
    elif events:
        said.append("There were no events to replay in this period.")
    if not (usage or (events and events.read)):
        return said or ["No stored usage concerns this change."]
    return [*said, *CAVEATS]


def _period(first: int, last: int) -> str:
    return f"from {format_time(first)} to {format_time(last)}"


def place_of(file: str, finding: Finding) -> Source:
    """The line that a reviewer would change."""
    return finding.source or Source(file, finding.line)


def describe_calls(calls: BrokenCalls) -> str:
    examples = f" ({listed(list(calls.examples), 3)})" if calls.examples else ""
    times = f"{counted(calls.times, 'call')}, " if calls.times else ""
    return f"{calls.action}: {times}last at {format_time(calls.last_at)}{examples}"


def message(finding: Finding) -> str:
    """All of a finding, as lines of plain text."""
    diagnosis = finding.diagnosis
    where = " ".join(filter(None, [finding.resource, finding.field, diagnosis.path]))
    lines = [
        ": ".join(filter(None, [where, diagnosis.detail])),
        finding.loss,
        *map(describe_calls, finding.calls),
        *(f"Suspect: {suspect}" for suspect in diagnosis.suspects),
        diagnosis.fix and f"Fix: {diagnosis.fix}",
        *(finding.snippet or "").split("\n"),
    ]
    return "\n".join(map(printable, filter(None, lines)))


def holder_of(difference: Difference) -> str:
    holder = difference.holder
    fate = " (deleted)" if holder.is_deleted else ""
    return holder.subject + (f" (now {holder.successor})" if holder.successor else fate)


def changes(results: Results) -> list[list[str]]:
    """Each effect on each holder, as the holder, a verb and its object."""
    return [
        [holder_of(difference), *said]
        for _, difference in results.differences()
        for said in effects(difference)
    ]


def effects(difference: Difference) -> Iterator[tuple[str, str]]:
    """What the holder loses and gains, each as a verb, such as `loses`, and its object."""
    for statement in difference.lost:
        loses = "may lose" if statement in difference.doubtful else "loses"
        yield (
            loses,
            ("part of " if statement in difference.narrowed else "") + _permission(statement),
        )
    yield from (("gains", _permission(statement)) for statement in difference.gained)
    if difference.unknown:
        yield "unknown", listed(difference.unknown, _MOST_NAMES)


def _permission(statement: Statement) -> str:
    parts = [listed(action_names([statement]), _MOST_NAMES)]
    for word, patterns in (("on", statement.resources), ("by", statement.principals)):
        if patterns != Patterns():
            included, excepted = (listed(list(side)) for side in patterns.sides())
            parts.append(f"{word} {included}{f' but {excepted}' if excepted else ''}")
    if any(not test.key.startswith("detector:") for test in statement.conditions):
        parts.append("under a condition")
    return " ".join(parts)
