import json

import pytest

from tests.correlation.folding import delete_role, incidents, only, spans
from tests.support.records import delete, put, refused

MARK = 9216  # 90% of 10,240


def sized(characters):
    """Indented, so that its text is far longer than what IAM counts."""
    return json.dumps({"Id": "x" * (characters - len('{"Id":""}'))}, indent=500)


def test_policies_count_together_and_without_whitespace():
    first = put(0, "a", document=sized(5000))
    assert incidents(first, put(9, "b", document=sized(MARK - 5001))) == []
    incident = only(first, put(9, "b", document=sized(MARK - 5000)))
    assert (incident.rule, incident.size_in_place) == ("iam-policy-near-quota", MARK)


def test_an_overwrite_counts_once_and_a_refused_put_not_at_all():
    half = sized(5000)
    assert (
        incidents(put(0, document=half), put(9, document=half), refused(9, "b", document=half))
        == []
    )


@pytest.mark.parametrize(
    ("change", "end"),
    [
        (put(999, document=sized(MARK - 1)), ("restored", 999)),
        (delete(999), ("restored", 999)),
        (delete_role(999), ("deleted", 999)),
        (put(999, "more"), ("open", None)),
    ],
)
def test_it_ends_under_the_mark_or_with_the_role(change, end):
    assert spans(put(0, document=sized(MARK)), change, now=10**6) == [(0, *end)]
