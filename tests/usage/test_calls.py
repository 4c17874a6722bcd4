import pickle
import random

import pytest

from detector.usage.calls import ANY, Usage, Use, cut
from tests.usage.facts import SIZES, WORKER, drawn, facts_of, in_batches, usage_of, within_limits

SECRET = "arn:aws:secretsmanager:us-east-1:111122223333:secret:db"
GROUP = "arn:aws:logs:us-east-1:111122223333:log-group:/aws/lambda/api"


@pytest.mark.parametrize("name", SIZES)
@pytest.mark.slow
def test_merging_is_a_union_whatever_the_order_and_the_batches(name):
    chance = random.Random(name)
    facts = drawn(chance, SIZES[name]) + drawn(chance, [3], WORKER)
    expected = within_limits(facts)
    for count in (1, 9):
        merged = Usage()
        for batch in in_batches(chance, facts, count):
            merged.merge(pickle.loads(pickle.dumps(usage_of(batch))))  # As from another process.
        assert facts_of(merged) == expected


@pytest.mark.parametrize(
    ("sizes", "on_any"),
    [([100, 1], 0), ([101, 1], 1), ([100] * 50, 0), ([100] * 50 + [1] * 3, 53)],
)
def test_the_limits_are_100_resources_and_5000_calls(sizes, on_any):
    (calls,) = usage_of(drawn(random.Random(1), sizes)).values()
    assert len({use.action for use, _ in calls if use.resource == ANY}) == on_any
    assert len({use.action for use, _ in calls}) == len(sizes)


def test_parts_have_whole_holders_and_leave_nothing_out():
    chance = random.Random(1)
    keys = [WORKER._replace(subject=f"role/{number}") for number in range(5)]
    usage = usage_of(fact for key in keys for fact in drawn(chance, [2, 2], key))
    parts = usage.in_parts(6)
    assert [list(part) for part in parts] == [keys[:2], keys[2:4], keys[4:]]
    assert set().union(*map(facts_of, parts)) == facts_of(usage)
    assert Usage().in_parts(6) == [{}]


@pytest.mark.parametrize(
    ("resource", "kept"),
    [
        ("arn:aws:s3:::orders/2025/a.json", "arn:aws:s3:::orders"),
        ("arn:aws:s3:us-east-1:111122223333:accesspoint/orders", ...),
        (f"{GROUP}:log-stream:2025/03/04/[$LATEST]1f", GROUP),
        (f"{GROUP}:*", GROUP),
        (SECRET, ...),
        (f"{SECRET}{'x' * 1000}", None),
        ("*", None),
        (None, None),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_resource_is_cut_to_its_bucket_or_log_group(resource, kept):
    assert cut(resource) == (resource if kept is ... else kept)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ({"resource": None}, True),
        ({"resource": ANY}, True),
        ({"resource": f"{SECRET}-??????"}, True),
        ({"resource": SECRET}, True),
        ({"resource": f"{SECRET}2-AbC123"}, False),
        ({"region": None}, True),
        ({"region": "eu-west-1"}, False),
        ({"principal": "444455556666"}, False),
    ],
    ids=str,
)
def test_two_records_are_one_call_unless_they_say_otherwise(other, is_same):
    use = Use("secretsmanager:GetSecretValue", "us-east-1", f"{SECRET}-AbC123")
    assert use.is_same_call(use._replace(**other)) is is_same
    assert use._replace(**other).is_same_call(use) is is_same
