"""Of calls that repeat only the first and last few are kept. No count claims more than is known."""

import pytest

from detector.report.timeline import timeline_rows
from tests.support.records import MALFORMED, delete, refused
from tests.support.store import folded_in_memory

TOO_BIG = ("LimitExceededException", "Maximum policy size exceeded")


@pytest.mark.parametrize(
    ("errors", "counts"),
    [
        ([MALFORMED] * 36, ["36 times until"]),
        (
            [*[MALFORMED] * 8, *[TOO_BIG] * 20, *[MALFORMED] * 8],
            ["at least 16 times until 2025-03-04T09:00:36Z (36 failed calls in all)"],
        ),
        ([*[MALFORMED] * 18, *[TOO_BIG] * 18], ["at least 5 times", "at least 5 times"]),
        ([MALFORMED, TOO_BIG] * 4, ["4 times until", "4 times until"]),
    ],
)
def test_failures_are_counted_only_as_far_as_they_are_known(errors, counts):
    records = [delete(0), *(refused(at, error=each) for at, each in enumerate(errors, 1))]
    found = folded_in_memory(records, 60).values()
    (incident,) = [each for each in found if each.rule == "iam-inline-policy-lost"]
    rows = [row.text for row in timeline_rows(incident) if row.kind == "failed"]
    for row, count in zip(rows, counts, strict=True):
        assert f", {count}" in row
