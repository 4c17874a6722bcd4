"""The skim and the whole-file split must change nothing but the speed."""

import gzip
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
@pytest.mark.slow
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


def numbered(count):
    return [STORY[number % len(STORY)] | {"eventID": f"id-{number:06}"} for number in range(count)]


def with_request(values, index, **parameters):
    return [
        *values[:index],
        values[index] | {"requestParameters": parameters},
        *values[index + 1 :],
    ]


MISLEADING = {
    "a request holds records": with_request(numbered(8), 1, inner=numbered(3)[:1] * 2),
    "a request quotes a later record": with_request(
        numbered(8), 0, inner=[numbered(8)[1] | {"requestParameters": {}}, STORY[0]]
    ),
    "the keys are in another order": [dict(sorted(each.items())) for each in numbered(8)],
    "only the first has a version": [
        {key: value for key, value in each.items() if key != "eventVersion" or not number}
        for number, each in enumerate(numbered(8))
    ],
    "the file is over many chunks": numbered(1500),
}


@pytest.mark.parametrize("values", MISLEADING.values(), ids=MISLEADING)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_each_record_of_a_trail_file_is_found_whatever_is_around_it(values, pack):
    result = read(pack(dumps({"Records": values})), wants=wants, as_file=True)
    assert [call.record for call in result.calls] == [
        each for each in values if each["eventName"] != "GetRole"
    ]
    assert (result.stats.read, result.rejections) == (len(values), [])


def test_a_second_gzip_member_of_the_same_size_is_read_too():
    members = [dumps({"Records": numbered(8)[at : at + 4]}) for at in (0, 4)]
    assert len(members[0]) == len(members[1])
    assert len(set(read(b"".join(map(gzip.compress, members)), as_file=True).ids)) == 8
