"""The skim, the vetted call and the whole-file split must change nothing but the speed."""

import random

import pytest

from detector.cloudtrail.call import Call
from detector.decoding.outcomes import Rejection
from detector.decoding.reader import Reader
from tests.decoding.shapes import CLOCK, STORY, dumps, envelope, read
from tests.support.records import ACCOUNT, START

GONE = object()
ODD = {
    "eventTime": [
        *("2025-03-04T10:00:01+01:00", "2025-03-04T09:00:01.9999999Z", "2025-03-04 09:00:01z"),
        *("2025-03-04T09:00:01", "1969-12-31T23:59:59Z", "2999-01-01T00:00:00Z", START),
        *("0001-01-01T00:00:00+01:00", "2025-03-04T09:00:01+0100", "soon"),
    ],
    "eventSource": ["iam", "aws:s3", "aws:s3.x", "a." * 200],
    "eventName": ["x" * 300, "Get\0"],
    "errorCode": ["x" * 2000, "AccessDenied"],
    "readOnly": ["false", True],
    "recipientAccountId": ["444455556666", "12345678", int(ACCOUNT), "١٢٣", "1" * 40],
    "awsRegion": ["eu-west-1"],
    "eventID": ["x" * 300],
    "requestParameters": ['{"roleName": "a"}', "text"],
    "requestParameters.roleName": ["flattened"],
    "userIdentity": ['{"accountId": "444455556666"}'],
    "userIdentity.arn": ["flattened"],
    "insightDetails": [{}],
    "Records": [[]],
    "detail": [{}, STORY[1]],
    "account": [ACCOUNT],
}


def some_record(rng, oddness):
    record = dict(rng.choice(STORY))
    while rng.random() < oddness:
        field = rng.choice(list(ODD))
        record[field] = rng.choice([*ODD[field], GONE, None, "", 0, []])
    record = {field: value for field, value in record.items() if value is not GONE}
    if rng.random() < 0.7:
        return record
    kind = rng.choice(["AWS API Call via CloudTrail", "Other"])
    return envelope(record, kind, rng.choice([ACCOUNT, ACCOUNT, "444455556666", ""]))


def wants(kind):
    return kind.event_name != "GetRole"


def the_long_way(values):
    """No skim can see into a wrapper that has to be parsed."""
    return dumps({"logEvents": values})


def summary(outcomes, stats):
    calls = [(c.id, c.time, c.account, c.record) for c in outcomes if isinstance(c, Call)]
    return calls, [(r.reason, r.detail) for r in outcomes if isinstance(r, Rejection)], stats


@pytest.mark.parametrize("period", [{}, {"since": START + 1, "until": START + 2}])
@pytest.mark.parametrize("oddness", [0, 0.1, 0.6])
def test_every_way_gives_the_same_calls_counts_and_rejections(period, oddness):
    def result_of(data, **options):
        result = read(data, wants=wants, **period, **options)
        return summary(result.outcomes, result.stats)

    rng = random.Random(7)
    for _ in range(150):
        values = [some_record(rng, oddness) for _ in range(rng.randint(1, 8))]
        expected = result_of(the_long_way(values))
        assert result_of(dumps({"Records": values}), as_file=True) == expected
        assert result_of(dumps(values), as_file=True) == expected
        assert result_of(b"\n".join(map(dumps, values)), as_file=True) == expected

        batches = []
        for messages in (map(dumps, values), (the_long_way([each]) for each in values)):
            reader = Reader(wants, clock=CLOCK, **period)
            found = list(reader.read_messages(list(messages), str))
            indexes = [index for index, _ in found]
            batches.append((indexes, summary([each for _, each in found], reader.stats)))
        assert batches[0] == batches[1]
