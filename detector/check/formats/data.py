"""The results as JSON."""

from typing import Any

from detector.check.formats.wording import CAVEATS, effects
from detector.check.inputs.report import Coverage, Results
from detector.check.review.differences import Difference
from detector.decoding.outcomes import ReadStats
from detector.policy.permissions import action_names
from detector.util.durations import format_time
from detector.util.text import printable


def describe_results(results: Results) -> dict[str, Any]:
    return {
        "findings": [_in(name, finding.to_json()) for name, finding in results.findings()],
        "skipped": [_in(name, {"detail": note}) for name, note in results.skipped()],
        "policies": sum(report.policies for report in results.reports.values()),
        "changes": [_in(name, _change(change)) for name, change in results.differences()],
        "suppressed": [
            _in(n, found.to_json() | {"reason": why}) for n, found, why in results.suppressed()
        ],
        "replay": results.coverage and _coverage(results.coverage),
    }


def _in(file: str, described: dict[str, Any]) -> dict[str, Any]:
    return {"file": printable(file)} | described


def _change(difference: Difference) -> dict[str, Any]:
    holder = difference.holder
    return {
        "principal": holder.subject,
        "account": holder.account,
        "resource": holder.resource.address,
        "gained": action_names(difference.gained),
        "lost": action_names(difference.lost),
        "unknown": difference.unknown,
        "deleted": holder.is_deleted,
        "successor": holder.successor,
        "details": [" ".join(effect) for effect in effects(difference)],
    }


def _coverage(coverage: Coverage) -> dict[str, Any]:
    events, usage = coverage.events or ReadStats(), coverage.usage or []
    ends = [time for recorded in usage for time in (recorded.first_at, recorded.last_at)]
    ends += filter(None, (events.oldest, events.newest))
    return {
        "from": format_time(min(ends)) if ends else None,
        "to": format_time(max(ends)) if ends else None,
        "events": events.read,
        "calls": coverage.calls + coverage.stored_calls,
        "accounts": sorted(
            events.accounts.union(recorded.account for recorded in usage if recorded.account)
        ),
        "usage": coverage.usage and [recorded.as_json() for recorded in usage],
        "notes": CAVEATS,
    }
