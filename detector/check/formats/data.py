"""As JSON."""

from typing import Any

from detector.check.formats.wording import CAVEATS, effects
from detector.check.inputs.report import Coverage, Results
from detector.check.review.differences import Difference
from detector.policy.permissions import action_names
from detector.util.durations import format_time
from detector.util.text import printable


def describe_results(results: Results) -> dict[str, Any]:
    return {
        "findings": [_in(name, each.to_json()) for name, each in results.findings()],
        "skipped": [_in(name, {"detail": note}) for name, note in results.skipped()],
        "policies": sum(report.policies for report in results.reports.values()),
        "changes": [_in(name, _change(each)) for name, each in results.differences()],
        "suppressed": [_in(n, e.to_json() | {"reason": why}) for n, e, why in results.suppressed()],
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
        "details": [" ".join(each) for each in effects(difference)],
    }


def _coverage(coverage: Coverage) -> dict[str, Any]:
    return {
        "from": coverage.oldest and format_time(coverage.oldest),
        "to": coverage.newest and format_time(coverage.newest),
        "events": coverage.events,
        "calls": coverage.calls,
        "accounts": coverage.accounts,
        "notes": CAVEATS,
    }
