"""`gains` against the evaluator, which is asked one request at a time."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.policy.evaluation import NamedPolicy, Request, applies, evaluate
from detector.policy.gains import gains
from detector.policy.permissions import Permissions, action_names
from detector.policy.statements import statements_of

ACTIONS = ["s3:GetObject", "s3:GetBucketPolicy", "s3:PutBucketPolicy", "sqs:SendMessage"]
RESOURCES = ["arn:aws:s3:::a/x", "arn:aws:s3:::a/y", "arn:aws:s3:::b/x"]
REQUESTS = [
    Request(action, resource, {"aws:requestedregion": [region]})
    for action, resource, region in product(ACTIONS, RESOURCES, ("eu", "us", "ap"))
]


def element(name, values):
    patterns = st.lists(st.sampled_from(values), min_size=1, max_size=2)
    return st.tuples(st.sampled_from([name, name, name, f"Not{name}"]), patterns)


def region(operator, *values):
    return {operator: {"aws:RequestedRegion": values}}


STATEMENTS = st.tuples(
    st.tuples(st.just("Effect"), st.sampled_from(["Allow", "Allow", "Deny"])),
    element("Action", [*ACTIONS, "*", "s3:*", "s3:Get*", "s3:*Policy"]),
    element("Resource", [*RESOURCES, "*", "*", "arn:aws:s3:::a/*", "arn:aws:s3:::*/x"]),
    st.tuples(
        st.just("Condition"),
        st.sampled_from(
            [
                {},
                {},
                {},
                region("StringEquals", "eu"),
                region("StringEquals", "eu", "us"),
                region("StringNotEquals", "eu"),
            ]
        ),
    ),
).map(dict)


@st.composite
def related_holders(draw):
    """Three holders whose policies and boundaries come from one small stock of statements."""
    some = st.lists(st.sampled_from(draw(st.lists(STATEMENTS, min_size=2, max_size=5))), max_size=4)
    return [(draw(some), draw(st.none() | some)) for _ in range(3)]


def text(statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def permissions(statements, boundary=None):
    limit = None if boundary is None else statements_of(text(boundary))
    return Permissions(statements_of(text(statements)), limit)


def allowed(statements, boundary):
    limit = None if boundary is None else NamedPolicy("", text(boundary))
    policies = [NamedPolicy("", text(statements))]
    return {n for n, e in enumerate(REQUESTS) if evaluate(e, policies, limit).outcome == "allowed"}


@settings(max_examples=400)
@given(related_holders())
@pytest.mark.slow
def test_every_request_that_only_the_first_allows_is_among_the_gains(holders):
    first, *others = holders
    found = gains(permissions(*first), [permissions(*each) for each in others])
    for gained in allowed(*first).difference(*(allowed(*each) for each in others)):
        assert any(applies(each, REQUESTS[gained]) for each in found)
    assert gains(permissions(*first), [permissions(*others[0]), permissions(*first)]) == []


def test_it_names_just_what_a_lost_deny_or_boundary_held_back():
    def of(effect, *actions):
        return {"Effect": effect, "Action": actions, "Resource": "*"}

    app, guard = of("Allow", "s3:*", "sqs:*"), of("Deny", "s3:DeleteBucket", "kms:*")
    assert action_names(gains(permissions([app]), [permissions([app, guard])])) == [
        "s3:DeleteBucket"
    ]
    bounded = permissions([app], [of("Allow", "s3:*")])
    assert action_names(gains(permissions([app]), [bounded])) == ["sqs:*"]
    assert gains(permissions([app]), [bounded, permissions([of("Allow", "sqs:*")])]) == []
