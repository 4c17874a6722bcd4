"""Random policies over a small world, in which every request can be tried."""

from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.policy.evaluation import Request, applies, evaluate
from detector.policy.permissions import Permissions, lacking, lost_between
from detector.policy.statements import statements_of
from tests.policy.test_evaluation import S3, UNSEEN, policy

ACTIONS = ["sqs:SendMessage", "sqs:DeleteMessage", "sqs:DeleteQueue", "sns:Publish"]
ACTION_PATTERNS = [*ACTIONS, "*", "*", "sqs:*", "SQS:delete*", "sqs:*Message"]
RESOURCES = [f"{S3}a/red", f"{S3}a/red.log", f"{S3}a/blue", f"{S3}b/red.log"]
# The common part of any two of these can be written down, so no loss may be missed.
EXACT_PATTERNS = [*RESOURCES[:2], "*", "*", f"{S3}a/*", f"{S3}a/r*", f"{S3}*.log"]
RESOURCE_PATTERNS = [*EXACT_PATTERNS, f"{S3}?/red", S3 + "a/${team}*", S3 + "a/${team, 'blue'}"]
TESTS = [
    ("StringEquals", "team", ["red"]),
    ("StringEquals", "team", ["red", "blue"]),
    ("StringNotEquals", "team", ["blue"]),
    ("StringLikeIfExists", "team", ["r*"]),
    ("StringNotEqualsIgnoreCase", "team", ["RED"]),
    ("Null", "team", ["true"]),
    ("ForAllValues:StringEquals", "tags", ["${team}", "blue"]),
    ("ForAnyValue:StringNotLike", "tags", ["${team}*"]),
    ("NumericLessThan", "size", ["5"]),
    ("NumericLessThan", "size", ["50"]),
    ("ArnLike", "source", [S3 + "${team}"]),
]
VALUES = {
    "team": [["red"], ["blue"], []],
    "tags": [["red"], ["red", "green"], []],
    "size": [["1"], ["10"], []],
    "source": [[f"{S3}red"], [f"{S3}blue"], []],
}
CONTEXTS = [
    {key: values[(shift + step * index) % 3] for index, (key, values) in enumerate(VALUES.items())}
    for shift, step in product(range(3), range(2))
]
REQUESTS = [Request(*each) for each in product(ACTIONS, RESOURCES, CONTEXTS)]

# One seed for each example is far quicker than drawing every choice.
randoms = st.randoms(use_true_random=True)


def statement(random, resources, denying=0.25):
    found = {"Effect": "Deny" if random.random() < denying else "Allow"}
    for name, patterns in (("Action", ACTION_PATTERNS), ("Resource", resources)):
        prefix = "Not" if random.random() < 0.2 else ""
        found[prefix + name] = random.sample(patterns, random.randint(1, 2))
    tests = random.sample(TESTS, random.choice([0, 0, 1, 2]))
    return found | {"Condition": {operator: {key: values} for operator, key, values in tests}}


def holder(random, resources=RESOURCE_PATTERNS, denying=0.25):
    """A holder's statements, and its boundary's or None."""
    held, boundary = (
        [statement(random, resources, denying) for _ in range(random.randint(1, 4))]
        for _ in range(2)
    )
    return held, boundary if random.random() < 0.4 else None


def edited(random, statements, resources):
    kept = [each for each in statements if random.random() < 0.7]
    return kept + [statement(random, resources, 0.5) for _ in range(random.randint(0, 2))]


def permissions(held, boundary):
    return Permissions(read(held), None if boundary is None else read(boundary))


def read(statements):
    return statements_of(policy(*statements).document)


def allowed(held, boundary):
    """The positions in REQUESTS of those that the evaluator allows."""
    documents = [policy(*held)], None if boundary is None else policy(*boundary)
    outcomes = [evaluate(each, *documents).outcome for each in REQUESTS]
    assert "unknown" not in outcomes
    return {index for index, each in enumerate(outcomes) if each == "allowed"}


def matched(statements):
    return {i for i, request in enumerate(REQUESTS) if any(applies(e, request) for e in statements)}


def with_one_fact_withheld(request, policies, boundary):
    yield "resource", (replace(request, resource=None), policies, boundary)
    for key in request.context:
        context = {name: values for name, values in request.context.items() if name != key}
        yield "key", (replace(request, context=context), policies, boundary)
    for index in range(len(policies)):
        yield "policy", (request, [*policies[:index], UNSEEN, *policies[index + 1 :]], boundary)
    if boundary:
        yield "boundary", (request, policies, UNSEEN)


def test_with_less_it_gives_the_same_answer_or_none():
    seen = set()

    @settings(max_examples=200)
    @given(randoms)
    def check(random):
        held, boundary = holder(random)
        documents = [policy(each) for each in held], boundary and policy(*boundary)
        for request in random.sample(REQUESTS, 4):
            truth = evaluate(request, *documents).outcome
            for fact, arguments in with_one_fact_withheld(request, *documents):
                answer = evaluate(*arguments).outcome
                assert answer in (truth, "unknown"), (fact, request, documents)
                seen.add((fact, answer))

    check()
    # A document that was never seen may hold a Deny, so nothing is allowed without it.
    assert seen == {
        *product(["resource", "key"], ["allowed", "denied", "unknown"]),
        *product(["policy", "boundary"], ["denied", "unknown"]),
    }


@pytest.mark.slow
def test_every_request_that_is_no_longer_allowed_is_in_the_loss():
    seen = Counter()

    @settings(max_examples=100)
    @given(randoms)
    def check(random):
        before = holder(random, EXACT_PATTERNS)
        boundary = random.choice([before[1], holder(random, EXACT_PATTERNS)[1]])
        after = edited(random, before[0], EXACT_PATTERNS), boundary
        lost = lost_between(permissions(*before), permissions(*after), read(before[0]))
        gone = allowed(*before) - allowed(*after)
        assert gone <= matched(lost) <= matched(read(before[0])), (before, after)
        seen[bool(gone)] += 1

    check()
    assert min(seen[True], seen[False]) > 20


@settings(max_examples=200)
@given(randoms)
def test_a_loss_is_lacking_after_the_change_and_not_once_it_is_undone(random):
    held, boundary = holder(random)
    before = permissions(held, boundary)
    after = permissions(edited(random, held, RESOURCE_PATTERNS), holder(random)[1])
    lost = lost_between(before, after, before.statements)
    assert lacking(before, lost) == ()
    assert all(lacking(after, (each,)) for each in lost)


@settings(max_examples=60)
@given(randoms)
def test_without_denies_whatever_is_not_lacking_is_allowed(random):
    held, wanted = holder(random, denying=0), read([statement(random, RESOURCE_PATTERNS, 0)])
    assert matched(wanted) - matched(lacking(permissions(*held), wanted)) <= allowed(*held)


def split(random, statements):
    """The same in another order, with one action and one resource to a statement."""
    found = []
    for each in statements:
        names = [name for name in ("Action", "Resource") if name in each]
        for values in product(*(each[name] for name in names)):
            found.append(each | dict(zip(names, values, strict=True)))  # noqa: PERF401
    return random.sample(found, len(found))


def widened(random, statements):
    """The same with each Allow applying to more, and each Deny to less."""
    found = []
    for each in statements:
        allows, changed = each["Effect"] == "Allow", dict(each)
        for name, patterns in (("Action", ACTION_PATTERNS), ("Resource", RESOURCE_PATTERNS)):
            key = name if name in each else f"Not{name}"
            grows = allows == (key == name)
            changed[key] = [*each[key], random.choice(patterns)] if grows else each[key][:1]
        if allows and random.random() < 0.5:
            del changed["Condition"]
        found.append(changed)
    return found


@settings(max_examples=200)
@given(randoms)
def test_reordering_splitting_joining_and_widening_lose_nothing(random):
    held, boundary = holder(random)
    original = permissions(held, boundary)
    pieces = permissions(split(random, held), boundary and split(random, boundary))
    wider = permissions(widened(random, held), boundary and widened(random, boundary))
    for before, after in ((original, pieces), (pieces, original), (original, wider)):
        assert lost_between(before, after, before.statements) == ()
