"""A change that fails again, after a repair or on a holder that was made anew."""

import pytest

from tests.access.stories import FAILS, SEND, found, pages, role
from tests.correlation.folding import denied_put, spans
from tests.support import iam
from tests.support.records import delete, put, record, refused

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


@pytest.mark.parametrize(("holder", "at"), [("user/ops", 2), ("group/ops", 2), ("role/api", 200)])
def test_a_holder_that_is_made_again_and_refused_its_old_policy(holder, at):
    story = [*role(holder=holder), iam.delete(0, holder=holder), iam.destroy(1, holder)]
    refusal = iam.put(at + 1, holder=holder, **FAILS)
    assert found(*story, refusal) == []
    story += [iam.create(at, holder), refusal]
    assert pages(*story) == [LOST]
    assert spans(*story, iam.put(900, holder=holder)) == [(0, "restored", 900)]
    assert spans(*story, iam.destroy(900, holder)) == [(0, "deleted", 900)]


def test_a_bucket_that_is_made_again_and_refused_its_policy():
    def call(at, name, error=None):
        return record(at, f"s3:{name}", {"bucketName": "b"}, error=error and (error, ""))

    story = [call(0, "DeleteBucketPolicy"), call(0, "DeleteBucket")]
    assert found(*story, call(3, "PutBucketPolicy", "NoSuchBucket")) == []
    story += [call(2, "CreateBucket"), call(3, "PutBucketPolicy", "MalformedPolicy")]
    assert spans(*story, call(60, "PutBucketPolicy")) == [(0, "restored", 60)]


@pytest.mark.parametrize("since", [-6000, -60])
def test_throttled_calls_do_not_hide_a_denial_that_names_no_holder(since):
    def add(at, code):
        return record(at, "iam:AddUserToGroup", error=(code, ""))

    throttled = [add(since + number, "Throttling") for number in range(25)]
    assert pages(*throttled, iam.leave(0), add(1, "AccessDenied")) == ["iam-group-membership-lost"]
