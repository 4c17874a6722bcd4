"""What a stored last-accessed report can show, and what it cannot."""

import pytest

from detector.access.last_accessed import LastAccessed, last_accessed, report_usage
from detector.cloudtrail.subjects import SubjectKey
from detector.store.ledger import StoredLedger
from detector.util.durations import DAY, HOUR, MINUTE
from tests.support import iam
from tests.support.records import ACCOUNT, START, policy, record
from tests.support.store import driven

ROLE = SubjectKey.of(ACCOUNT, "role/api")
GRANTED = [
    iam.create(-30 * DAY),
    iam.put(-30 * DAY + 1, document=policy("s3:GetObject", "s3:PutObject", "sqs:*")),
]


@pytest.fixture
def store(tmp_path):
    with driven(f"sqlite:///{tmp_path}/store.db") as store:
        store.file(GRANTED)
        yield store


def report(store, at, **tried):
    times = {service: START + time for service, time in tried.items()}
    arn = f"arn:aws:iam::{ACCOUNT}:role/api"
    store.append([], usage=report_usage(ROLE, arn, times, START + at))


def outcomes(store, now=2 * HOUR):
    store.catch_up(now)
    return [(found.rule, found.resolution) for found in store.incidents().values()]


def test_a_report_that_comes_after_the_loss_opens_the_warning(store):
    store.file([iam.delete(0)])
    assert outcomes(store) == []
    report(store, -1, s3=-DAY)
    assert outcomes(store) == [("access-in-use-removed", None)]


@pytest.mark.parametrize("tried_at", [2 * MINUTE, HOUR], ids=["before it opens", "after"])
def test_an_attempt_since_the_loss_is_no_success(store, tried_at):
    report(store, -HOUR, s3=-DAY)
    store.file([iam.delete(0)])
    report(store, HOUR, s3=tried_at)
    assert outcomes(store) == [("access-in-use-removed", None)]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (record(2 * MINUTE, "s3:GetObject", by="api"), []),
        (record(HOUR, "s3:GetObject", by="api"), ["restored"]),
        (record(HOUR, "ec2:DescribeTags", by="api"), [None]),
        (iam.put(2 * MINUTE, "less", policy("s3:GetObject")), []),
        (iam.put(HOUR, "less", policy("s3:GetObject")), ["restored"]),
        (iam.put(HOUR, "other", policy("sqs:*")), [None]),
    ],
)
def test_only_a_real_success_or_a_grant_of_the_service_mends_it(store, later, expected):
    report(store, -HOUR, s3=-DAY)
    store.file([iam.delete(0), later])
    assert [resolution for _, resolution in outcomes(store)] == expected


def test_it_neither_shows_that_a_denied_call_worked_nor_ends_its_page(store):
    report(store, -HOUR, s3=-2 * HOUR, ec2=-2 * HOUR)
    never_worked = [iam.denied(at * MINUTE, "ec2:DescribeTags") for at in range(-30, -25)]
    store.file([*never_worked, iam.delete(0), iam.denied(MINUTE)])
    report(store, HOUR, s3=30 * MINUTE)
    assert outcomes(store) == [("iam-removal-caused-denials", None)]


def test_daily_readings_are_no_call_of_the_role(store):
    for day in range(1, 5):
        report(store, -day * DAY)
    store.file([iam.delete(0), iam.destroy(1)])
    assert outcomes(store) == []


def test_unused_is_told_from_never_read(store):
    def said(service, at=DAY):
        return store.store.query(
            lambda connection: last_accessed(StoredLedger(connection), ROLE, service, START + at)
        )

    assert said("sqs") is None
    report(store, 0, s3=-DAY)
    assert said("s3") == LastAccessed(read_at=START, tried_at=START - DAY)
    assert said("sqs") == LastAccessed(read_at=START, tried_at=None)
    assert said("sqs", at=-HOUR) is None

    store.file([iam.put(HOUR, "new", policy("dynamodb:*"))])
    assert said("dynamodb") is None  # The report could not have listed it.
    store.file([iam.destroy(2 * HOUR), iam.create(3 * HOUR), iam.put(3 * HOUR + 1)])
    assert said("s3") is None
    report(store, 4 * HOUR)
    assert said("s3") == LastAccessed(read_at=START + 4 * HOUR, tried_at=None)
