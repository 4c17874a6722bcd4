"""A change that fails again, after a repair or on a holder that was made anew."""

import pytest

from tests.access.stories import FAILS, SEND, role
from tests.correlation.folding import denied_put, spans
from tests.support import iam
from tests.support.records import delete, put, refused

LOST = "iam-inline-policy-lost"


@pytest.mark.parametrize("refusal", [denied_put, lambda at: refused(at, "app-v2")])
def test_a_failing_change_pages_again_after_a_repair_by_hand(refusal):
    first = [put(-9000), delete(0), refusal(1), put(300, by="on-call")]
    assert spans(*first, delete(2000), refusal(2001)) == [
        (0, "restored", 300),
        (2000, "open", None),
    ]


def test_a_grant_that_an_incident_left_gone_pages_at_once_when_it_is_refused():
    rename = [*role(), iam.delete(0), iam.put(1, "new", **FAILS), iam.put(20, "new", SEND)]
    assert spans(*rename, iam.put(30, **FAILS)) == [(0, "restored", 20), (20, "open", None)]
