import json

import msgspec
import pytest
from moto.iam.aws_managed_policies import aws_managed_policies_data

from detector.policy.patterns import Patterns
from detector.policy.permissions import Permissions, action_names, lacking, lost_between, overlap
from detector.policy.statements import intended_statements, statements_of
from tests.policy.test_evaluation import IAM, S3, allow, deny, policy

GET, PUT = "s3:GetObject", "s3:PutObject"
HOME = S3 + "home/${aws:username}/*"


def read(*statements, **more):
    return statements_of(policy(*statements, **more).document)


def holding(*statements, boundary=None):
    return Permissions(read(*statements), boundary and read(*boundary))


def lost(before, after):
    found = lost_between(before, after, before.statements)
    assert lacking(before, found) == (), "undoing the change must give it all back"
    assert bool(lacking(after, found)) == bool(found)
    return found


def when(operator, values):
    return {"Condition": {operator: {"svc:key": values}}}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([allow([GET, PUT])], [allow(GET)], [allow(PUT)]),
        ([allow(GET, [f"{S3}a", f"{S3}b"])], [allow("s3:*", f"{S3}a")], [allow(GET, f"{S3}b")]),
        ([allow(GET)], [allow("S3:getobject")], []),
        ([allow(GET), deny("s3:*")], [], []),
        ([allow(), deny(GET)], [allow()], []),
        ([allow(NotAction="iam:*")], [allow(NotAction="iam:Create*")], []),
        ([allow(GET, HOME)], [allow(GET, f"{S3}home/*")], []),
        ([allow(GET, HOME)], [allow(GET, f"{S3}*user*")], [allow(GET, HOME)]),
        ([allow(GET, HOME)], [allow(GET, NotResource=f"{S3}home/bob/*")], [allow(GET, HOME)]),
        ([allow(GET, f"{S3}a*")], [allow(GET, f"{S3}a?")], [allow(GET, f"{S3}a*")]),
        (
            [allow(Principal={"AWS": [f"{IAM}role/a", f"{IAM}role/b"]})],
            [allow(Principal={"AWS": f"{IAM}role/a"})],
            [allow(Principal={"AWS": f"{IAM}role/b"})],
        ),
        ([allow(Principal={"AWS": f"{IAM}role/a"})], [allow(Principal={"AWS": f"{IAM}root"})], []),
    ],
)
def test_what_an_edit_loses(before, after, expected):
    assert lost(holding(*before), holding(*after)) == read(*expected)


@pytest.mark.parametrize(
    ("held", "added", "expected"),
    [
        (allow("s3:*"), deny(GET), [allow(GET)]),
        (allow("s3:*"), deny("sqs:*"), []),
        (allow(), deny(NotAction="s3:*"), [allow(NotAction="s3:*")]),
        (allow(GET), deny(**when("Bool", "false")), [allow(GET, **when("Bool", "false"))]),
        (allow(**when("StringEquals", "eu")), deny(**when("StringNotEquals", "eu")), []),
        (allow("sqs:Send*"), deny("sqs:*Message"), [allow("sqs:SendMessage")]),
        (allow("sqs:List*"), deny("sqs:*Message"), []),
        (allow(GET, f"{S3}b/*"), deny(GET, f"{S3}*log*"), [allow(GET, f"{S3}b/*log*")]),
        (
            allow("ec2:*", "arn:aws:ec2:*:*:instance/*"),
            deny("ec2:*", ["arn:aws:ec2:eu-west-1:*", "arn:aws:ec2:*:*:volume/*"]),
            [allow("ec2:*", "arn:aws:ec2:eu-west-1:*:instance/*")],
        ),
    ],
)
def test_what_a_new_deny_takes(held, added, expected):
    assert lost(holding(held), holding(held, added)) == read(*expected)


def test_a_new_deny_of_all_but_some_takes_the_rest():
    held = allow("s3:*", f"{S3}b/*")
    (found,) = lost(holding(held), holding(held, deny(NotResource=f"{S3}b/public/*")))
    assert found.resources == Patterns((f"{S3}b/*",), excepted=(f"{S3}b/public/*",))
    assert msgspec.json.decode(msgspec.json.encode(found), type=type(found)) == found


def test_a_boundary_limits_what_there_was_to_lose():
    boundary = [allow(NotAction="iam:Create*")]
    before = holding(allow(["iam:*", "iam:CreateUser", GET]), boundary=boundary)
    assert action_names(lost(before, holding(boundary=boundary))) == ["iam:* but iam:Create*", GET]


def test_a_new_boundary_loses_what_is_outside_it_and_its_removal_nothing():
    free, bounded = holding(allow([GET, PUT])), holding(allow([GET, PUT]), boundary=[allow(GET)])
    assert lost(free, bounded) == read(allow(PUT))
    assert lost(bounded, free) == ()


def test_a_narrowed_wildcard_loses_the_other_actions_that_it_had():
    before = holding(allow("sqs:*"), deny("sqs:DeleteQueue"))
    names = action_names(lost(before, holding(allow("sqs:Send*"))))
    assert "sqs:ReceiveMessage" in names
    assert not {"sqs:SendMessage", "sqs:DeleteQueue"} & set(names)


def test_dropping_the_version_loses_what_variables_gave():
    after = Permissions(read(allow(GET, HOME), version=None))
    assert lost(holding(allow(GET, HOME)), after) == read(allow(GET, HOME))


def test_only_the_given_statements_can_be_lost():
    before = holding(allow(GET), allow(PUT))
    assert lost_between(before, holding(), read(allow(PUT))) == read(allow(PUT))


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (when("Bool", "true"), {}),
        (when("Bool", "true"), when("BoolIfExists", "true")),
        (when("StringEquals", "a"), when("StringEquals", ["a", "b"])),
        (when("StringNotEquals", ["a", "b"]), when("StringNotEquals", "a")),
        (when("StringEquals", "repo:org/app:main"), when("StringLike", "repo:org/app:*")),
        (when("StringLike", "ab*"), when("StringLike", "a*")),
        (when("StringNotLike", "a*"), when("StringNotLike", "ab*")),
        (when("NumericLessThan", 10), when("NumericLessThan", 20)),
        (when("DateGreaterThan", "2021-01-01"), when("DateGreaterThan", "2020-01-01")),
        (when("IpAddress", "10.0.0.0/16"), when("IpAddress", "10.0.0.0/8")),
        (when("NotIpAddress", "10.0.0.0/8"), when("NotIpAddress", "10.0.0.0/16")),
    ],
)
def test_a_condition_loses_when_narrowed_and_not_when_widened(narrow, wide):
    assert not lost(holding(allow(GET, **narrow)), holding(allow(GET, **wide)))
    assert lost(holding(allow(GET, **wide)), holding(allow(GET, **narrow)))


def test_a_deny_is_never_lacking():
    assert lacking(holding(), read(allow(GET), deny(PUT))) == read(allow(GET))


def test_what_only_several_statements_cover_reads_as_lacking():
    halves = holding(allow(**when("StringEquals", "a")), allow(**when("StringEquals", "b")))
    assert lacking(halves, read(allow(GET, **when("StringEquals", ["a", "b"]))))


def test_what_is_only_partly_denied_reads_as_held():
    assert not lacking(holding(allow(), deny(GET, f"{S3}logs/*")), read(allow(GET)))


@pytest.mark.parametrize(
    ("refused", "expected"),
    [
        (policy(allow("s3:Get*", f"{S3}home/*")).document, True),
        (policy(allow(GET, HOME)).document, True),
        (policy(allow(GET, f"{S3}work/*")).document, False),
        (policy(allow(PUT)).document, False),
        (policy(deny(GET)).document, False),
        (policy(allow("GetObject", "home")).document, True),
        ('{"statements": {"effect": "allow", "actions": "s3:PutObject"}}', False),
        ('{"Action": ["s3:GetObject",]', True),
        ('{"Action": ["s3:PutObject",]', False),
        ('{"NotAction": ["s3:PutObject",]', True),
        ('{"Action": "*", "Condition": {"Bool": {"aws:SecureTransport"', True),
    ],
)
def test_whether_a_refused_document_would_give_some_back(refused, expected):
    assert overlap(intended_statements(refused), read(allow(GET, f"{S3}home/bob/a"))) is expected


def test_a_policy_of_hundreds_of_actions_on_dozens_of_resources():
    actions = [f"s3:Action{number}" for number in range(300)]
    resources = [f"{S3}bucket-{number}/*" for number in range(40)]
    boundary = [allow(actions, resources)]
    before = holding(allow(actions, resources), boundary=boundary)
    after = holding(allow(actions[1:], resources), boundary=boundary)
    assert lost(before, after) == read(allow(actions[0], resources))


@pytest.mark.slow
def test_the_largest_managed_policy_against_others():
    managed = json.loads(aws_managed_policies_data)
    read_only, audit, admin = (
        Permissions(statements_of(json.dumps(managed[name]["Document"])))
        for name in ("ReadOnlyAccess", "SecurityAudit", "AdministratorAccess")
    )
    assert lost(read_only, admin) == ()
    assert GET in action_names(lost(read_only, audit))
