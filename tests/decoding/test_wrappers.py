from itertools import product

import pytest

from detector.decoding.outcomes import Heartbeat, S3Notification
from tests.decoding.shapes import (
    CLOCK,
    IDS,
    LAYOUTS,
    STORY,
    WRAPPERS,
    dumps,
    envelope,
    joined,
    read,
    zipped,
)
from tests.support.records import ACCOUNT, START, record

KEY = "AWSLogs/111122223333/CloudTrail/us-east-1/2025/03/04/a b+c.json.gz"


def s3_event(key, name="ObjectCreated:Put"):
    item = {"eventSource": "aws:s3", "eventName": name, "eventTime": "2025-03-04T09:00:00.000Z"}
    return {"Records": [item | {"s3": {"bucket": {"name": "trail"}, "object": {"key": key}}}]}


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_calls(layout, as_file):
    result = read(LAYOUTS[layout](STORY), as_file=as_file)
    assert (result.ids, result.rejections, result.warnings) == (IDS, [], [])
    assert [call.time - START for call in result.calls] == [0, 1, 2, 9]
    assert {call.account for call in result.calls} == {ACCOUNT}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_unwanted_records_are_counted_just_as_wanted_ones_are(layout):
    # Long enough to cross several chunks, with fields that look like the seam between records.
    noise = {"items": [{"eventVersion": "x"}, {"eventVersion": '},{"eventVersion"\n'}]}
    records = [record(at, "ec2:RunInstances", noise if at % 50 == 0 else {}) for at in range(900)]
    data = LAYOUTS[layout](records[:450] + STORY + records[450:])
    some = read(data, as_file=True, wants=lambda kind: kind.event_source.startswith("iam"))
    assert (some.ids, some.stats.read) == (IDS, 904)
    assert some.stats == read(data, as_file=True).stats


def test_wrappers_nest_in_any_order():
    for outer, inner in product(WRAPPERS, repeat=2):
        result = read(WRAPPERS[outer](WRAPPERS[inner](joined(map(envelope, STORY)))))
        assert (result.ids, result.rejections) == (IDS, []), (outer, inner)


@pytest.mark.parametrize(
    "message",
    [
        s3_event(KEY.replace("+", "%2B").replace(" ", "+")),
        {"s3Bucket": "trail", "s3ObjectKey": [KEY]},
        envelope({"bucket": {"name": "trail"}, "object": {"key": KEY}}, "Object Created"),
    ],
)
def test_a_notice_is_yielded_from_any_wrapper(message):
    for wrap in [bytes, *WRAPPERS.values()]:
        result = read(wrap(dumps(message)))
        assert (result.outcomes, result.stats.skipped) == ([S3Notification("trail", KEY)], 1)


@pytest.mark.parametrize(
    "message",
    [
        dumps(s3_event(KEY.replace("CloudTrail", "CloudTrail-Digest"))),
        dumps(s3_event(KEY.replace("CloudTrail", "CloudTrail-Insight"))),
        dumps(s3_event("AWSLogs/111122223333/")),
        dumps(s3_event("o-a1b2c3d4e5/AWSLogs/111122223333/Config/us-east-1/2025/3/4/a.json.gz")),
        dumps({"messageType": "ConfigurationItemChangeNotification", "configurationItem": {}}),
        zipped(dumps({"fileVersion": "1.0", "configurationItems": [{"resourceId": "vpc-1"}]})),
        dumps(s3_event(KEY, "ObjectRemoved:Delete")),
        dumps({"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "trail"}),
        dumps({"Type": "SubscriptionConfirmation", "Message": "You have chosen to subscribe"}),
        dumps({"digestS3Object": "key", "logFiles": []}),
        dumps({"Records": [STORY[0] | {"insightDetails": {"state": "Start"}}]}),
        dumps(envelope({"eventName": "SERVICE_STEADY_STATE"}, "ECS Service Action")),
        zipped(dumps({"messageType": "CONTROL_MESSAGE", "logEvents": [{"message": "CWL ..."}]})),
        b"CloudTrail validation message.",
    ],
)
def test_what_travels_with_cloudtrail_is_skipped(message):
    for data in (message, WRAPPERS["sns"](message)):
        result = read(data, wants=lambda kind: False)
        assert (result.outcomes, result.stats.skipped, result.stats.read) == ([], 1, 0)


def test_a_scheduled_event_is_a_heartbeat():
    result = read(dumps(envelope({}, "Scheduled Event")))
    assert (result.outcomes, result.stats.skipped) == ([Heartbeat(ACCOUNT, "us-east-1", START)], 1)


def test_a_payload_that_is_not_cloudtrail_is_rejected_in_any_wrapper():
    for wrap, payload in product([bytes, *WRAPPERS.values()], [b"Hello", b'{"a": 1}', b""]):
        assert read(wrap(payload)).reasons == ["unrecognised"]


def test_the_account_is_the_recipient_then_the_envelope_then_the_caller():
    other, bare = "444455556666", STORY[1] | {"recipientAccountId": None}
    assert read(dumps(envelope(bare, account=other))).calls[0].account == other
    assert read(dumps(bare)).calls[0].account == ACCOUNT
    assert read(dumps(STORY[1] | {"recipientAccountId": other})).calls[0].account == other


@pytest.mark.parametrize("wanted", [False, True])
def test_a_record_that_contradicts_its_envelope_is_rejected(wanted):
    result = read(dumps(envelope(STORY[1], account="444455556666")), wants=lambda kind: wanted)
    assert (result.reasons, result.stats.read) == (["account_mismatch"], 0)


@pytest.mark.parametrize("wanted", [False, True])
def test_an_event_from_the_future_moves_no_clock(wanted):
    ahead = record(CLOCK - START + 86401, "iam:GetRole")
    result = read(joined([*STORY, ahead, ahead]), wants=lambda kind: wanted)
    assert (result.stats.read, result.stats.future, result.stats.newest) == (6, 2, START + 9)
    assert (len(result.calls), len(result.warnings)) == (4 * wanted, 1)


@pytest.mark.parametrize("wanted", [False, True])
def test_both_ends_of_a_period_are_inclusive(wanted):
    stats = read(joined(STORY), wants=lambda kind: wanted, since=START + 1, until=START + 2).stats
    assert (stats.read, stats.outside, stats.oldest, stats.newest) == (2, 2, START + 1, START + 2)


def test_without_an_event_id_a_record_is_known_by_content_and_repeat():
    first, second = ({**each, "eventID": None} for each in STORY[1:3])
    ids = read(joined([first, second, second])).ids
    assert len(set(ids)) == 3
    assert set(read(dumps([second, first, second], sort_keys=True)).ids) == set(ids)
