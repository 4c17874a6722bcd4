"""As JSON."""

from typing import Any

from detector.check.formats.wording import CAVEATS, effects
from detector.check.inputs.report import Coverage, Results
from detector.check.review.differences import Difference
from detector.policy.permissions import action_names
from detector.util.durations import format_time
from detector.util.text import printable


def describe_results(results: Results) -> dict[str, Any]:
    named = [({"file": printable(name)}, report) for name, report in results.reports.items()]
    return {
        "findings": [file | each.to_json() for file, report in named for each in report.findings],
        "skipped": [file | {"detail": note} for file, report in named for note in report.skipped],
        "policies": sum(report.policies for _, report in named),
        "changes": [file | _change(each) for file, report in named for each in report.differences],
        "suppressed": [
            file | finding.to_json() | {"reason": reason}
            for file, report in named
            for finding, reason in report.suppressed
        ],
        "replay": results.coverage and _coverage(results.coverage),
    }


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
