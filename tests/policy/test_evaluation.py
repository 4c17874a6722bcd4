"""The evaluator against the examples and rules of the IAM User Guide, then on odd input.

A comment names the guide's page, as under https://docs.aws.amazon.com/IAM/latest/UserGuide/.
"""

import json

import pytest

from detector.policy.evaluation import NamedPolicy, Request, evaluate
from detector.policy.permissions import Permissions, action_names, lacking, lost_between, overlap
from detector.policy.statements import intended_statements, statements_of

ALLOWED, DENIED, UNKNOWN = "allowed", "denied", "unknown"
S3, IAM = "arn:aws:s3:::", "arn:aws:iam::111122223333:"
QUEUE = "arn:aws:sqs:us-east-2:111122223333:"
ABSENT = []


def allow(action="*", resource="*", **more):
    elements = {"Effect": "Allow", "Action": action, "Resource": resource}
    return {key: value for key, value in elements.items() if f"Not{key}" not in more} | more


def deny(*args, **more):
    return allow(*args, **more) | {"Effect": "Deny"}


def policy(*statements, version="2012-10-17"):
    top = {"Version": version} if version else {}
    return NamedPolicy("policy", json.dumps(top | {"Statement": statements}))


def outcome(policies, action="s3:GetObject", resource="*", context=None, boundary=None, **more):
    lists = {
        key.lower(): value if isinstance(value, list) else [value]
        for key, value in (context or {}).items()
    }
    return evaluate(Request(action, resource, lists, **more), policies, boundary).outcome


# reference_policies_evaluation-logic
CARLOS = policy(
    allow(["s3:ListAllMyBuckets", "s3:GetBucketLocation"], f"{S3}*"),
    allow("s3:*", [f"{S3}carlossalazar", f"{S3}carlossalazar/*"]),
    deny("s3:*", f"{S3}*log*"),
)
READER = policy(allow(["iam:Get*", "iam:List*"]), deny("iam:*Report"))
LOGIC = [
    ([CARLOS], "s3:PutObject", f"{S3}carlossalazar-logs/a.txt", DENIED),
    ([CARLOS], "s3:PutObject", f"{S3}carlossalazar/a.txt", ALLOWED),
    ([CARLOS], "s3:GetBucketLocation", f"{S3}other", ALLOWED),
    ([CARLOS], "s3:GetBucketLocation", f"{S3}carlossalazar-logs", DENIED),
    ([CARLOS], "s3:PutObject", f"{S3}other/a.txt", DENIED),
    ([READER], "iam:GetUser", "*", ALLOWED),
    ([READER], "iam:CreatePolicy", "*", DENIED),
    ([READER], "iam:GetOrganizationsAccessReport", "*", DENIED),
    ([READER, policy(allow("iam:Generate*"))], "iam:GenerateCredentialReport", "*", DENIED),
    ([READER, policy(allow("iam:CreatePolicy"))], "iam:CreatePolicy", "*", ALLOWED),
    ([], "iam:GetUser", "*", DENIED),
]

# reference_policies_elements_action
ACTIONS = [
    ([policy(allow("IAM:listaccesskeys"))], "iam:ListAccessKeys", "*", ALLOWED),
    ([policy(allow("iam:*AccessKey*"))], "iam:CreateAccessKey", "*", ALLOWED),
    ([policy(allow("iam:*AccessKey*"))], "iam:ListAccessKeys", "*", ALLOWED),
    ([policy(allow("iam:*AccessKey*"))], "iam:ListUsers", "*", DENIED),
]

# reference_policies_elements_notaction
KEEP_BUCKETS = policy(allow(NotAction="s3:DeleteBucket", resource=f"{S3}*"))
NOT_ACTION = [
    ([KEEP_BUCKETS], "s3:PutObject", f"{S3}a/b", ALLOWED),
    ([KEEP_BUCKETS], "s3:DeleteBucket", f"{S3}a", DENIED),
    ([KEEP_BUCKETS], "s3:ListAllMyBuckets", "*", DENIED),
    ([KEEP_BUCKETS], "sqs:SendMessage", f"{QUEUE}jobs", DENIED),
    ([policy(allow(NotAction="iam:*"))], "ec2:RunInstances", "*", ALLOWED),
    ([policy(allow(NotAction="iam:*"))], "iam:GetUser", "*", DENIED),
    ([policy(deny(NotAction="iam:*"))], "iam:GetUser", "*", DENIED),
]

# reference_policies_elements_notresource
PAYROLL = deny("s3:*", NotResource=[f"{S3}HRBucket/Payroll", f"{S3}HRBucket/Payroll/*"])
NOT_RESOURCE = [
    ([policy(allow(), PAYROLL)], "s3:GetObject", f"{S3}HRBucket/Payroll/may", ALLOWED),
    ([policy(allow(), PAYROLL)], "s3:GetObject", f"{S3}HRBucket/Reviews/may", DENIED),
    ([policy(allow(), PAYROLL)], "sqs:SendMessage", f"{QUEUE}jobs", ALLOWED),
    ([policy(PAYROLL)], "s3:GetObject", f"{S3}HRBucket/Payroll/may", DENIED),
    ([policy(PAYROLL | {"Effect": "Allow"})], "s3:GetObject", f"{S3}other/a", ALLOWED),
]


@pytest.mark.parametrize(
    ("policies", "action", "resource", "expected"), LOGIC + ACTIONS + NOT_ACTION + NOT_RESOURCE
)
def test_guide_on_allow_and_deny(policies, action, resource, expected):
    assert outcome(policies, action, resource) == expected


# access_policies_boundaries. Each is a user's policy, then the boundary.
SERVICES = allow(["s3:*", "cloudwatch:*", "ec2:*"])
COMPANY = f"{IAM}policy/XCompanyBoundaries"
INSTANCE = "arn:aws:ec2:us-east-1:111122223333:instance/"
SHIRLEY = policy(allow(["iam:CreateUser", "ec2:StartInstances"])), policy(SERVICES)
ZHANG = (
    policy(allow(["iam:*", "cloudwatch:GetDashboard"]), allow("s3:ListBucket", f"{S3}ZhangBucket")),
    policy(
        allow("iam:CreateUser", Condition={"StringEquals": {"iam:PermissionsBoundary": COMPANY}}),
        allow(["cloudwatch:*", "iam:DeletePolicy"]),
        deny("iam:DeletePolicy", COMPANY),
        deny("iam:DeleteUserPermissionsBoundary"),
    ),
)
NIKHIL = (
    policy(allow(["iam:*", "s3:Get*", "ec2:StopInstances"])),
    policy(
        SERVICES,
        allow("iam:ChangePassword", "arn:aws:iam::*:user/${aws:username}"),
        deny("s3:*", [f"{S3}logs", f"{S3}logs/*"]),
        deny("ec2:*", "arn:aws:ec2:*:*:instance/i-1234567890abcdef0"),
    ),
)


@pytest.mark.parametrize(
    ("user", "action", "resource", "context", "expected"),
    [
        (SHIRLEY, "iam:CreateUser", f"{IAM}user/new", {}, DENIED),
        (SHIRLEY, "s3:GetObject", f"{S3}a/b", {}, DENIED),
        (SHIRLEY, "ec2:StartInstances", f"{INSTANCE}i-1", {}, ALLOWED),
        (ZHANG, "iam:CreateUser", f"{IAM}user/N", {"iam:PermissionsBoundary": ABSENT}, DENIED),
        (ZHANG, "iam:CreateUser", f"{IAM}user/N", {"iam:PermissionsBoundary": COMPANY}, ALLOWED),
        (ZHANG, "iam:DeletePolicy", COMPANY, {}, DENIED),
        (ZHANG, "iam:DeletePolicy", f"{IAM}policy/other", {}, ALLOWED),
        (ZHANG, "iam:DeleteUserPermissionsBoundary", f"{IAM}user/Zhang", {}, DENIED),
        (ZHANG, "cloudwatch:GetDashboard", "*", {}, ALLOWED),
        (ZHANG, "cloudwatch:PutDashboard", "*", {}, DENIED),
        (ZHANG, "s3:ListBucket", f"{S3}ZhangBucket", {}, DENIED),
        (NIKHIL, "iam:ChangePassword", f"{IAM}user/Nikhil", {"aws:username": "Nikhil"}, ALLOWED),
        (NIKHIL, "iam:ChangePassword", f"{IAM}user/Zhang", {"aws:username": "Nikhil"}, DENIED),
        (NIKHIL, "iam:CreateUser", f"{IAM}user/new", {}, DENIED),
        (NIKHIL, "s3:GetObject", f"{S3}reports/a", {}, ALLOWED),
        (NIKHIL, "s3:PutObject", f"{S3}reports/a", {}, DENIED),
        (NIKHIL, "s3:GetObject", f"{S3}logs/a", {}, DENIED),
        (NIKHIL, "ec2:StopInstances", f"{INSTANCE}i-1234567890abcdef0", {}, DENIED),
    ],
)
def test_guide_on_boundaries(user, action, resource, context, expected):
    assert outcome([user[0]], action, resource, context, boundary=user[1]) == expected


TEAM = "aws:PrincipalTag/team"


@pytest.mark.parametrize(
    ("pattern", "resource", "context", "expected"),
    [
        # reference_policies_elements_resource
        (f"{QUEUE}queue1", f"{QUEUE}queue1", {}, ALLOWED),
        (f"{QUEUE}queue1", f"{QUEUE}queue10", {}, DENIED),
        (f"{IAM}user/Bob", f"{IAM}user/bob", {}, DENIED),
        (f"{IAM}user/accounting/*", f"{IAM}user/accounting/Bob", {}, ALLOWED),
        (f"{IAM}user/accounting/*", f"{IAM}user/Bob", {}, DENIED),
        (f"{S3}b/*", f"{S3}b", {}, DENIED),
        (f"{S3}b/*/test/*", f"{S3}b/1/2/test/3/a.jpg", {}, ALLOWED),
        (f"{S3}b/*/test/*", f"{S3}b/test/a.jpg", {}, DENIED),
        (f"{QUEUE}queue?", f"{QUEUE}queue1", {}, ALLOWED),
        (f"{QUEUE}queue?", f"{QUEUE}queue", {}, DENIED),
        (f"{QUEUE}queue?", f"{QUEUE}queue10", {}, DENIED),
        ("arn:aws:logs:*:*:log-group:*", "arn:aws:logs:r:1:log-group:a:log-stream:b", {}, ALLOWED),
        # reference_identifiers, on incomplete ARNs
        ("arn:aws:sqs", f"{QUEUE}queue1", {}, ALLOWED),
        ("arn:aws:sqs:eu-west-1", f"{QUEUE}queue1", {}, DENIED),
        # reference_policies_variables
        (S3 + "b/${aws:username}/*", f"{S3}b/David/a", {"aws:username": "David"}, ALLOWED),
        (S3 + "b/${aws:username}/*", f"{S3}b/Adele/a", {"aws:username": "David"}, DENIED),
        (S3 + "b/${AWS:UserName}/*", f"{S3}b/David/a", {"aws:username": "David"}, ALLOWED),
        (QUEUE + "${aws:username}-queue", f"{QUEUE}Al-queue", {"aws:username": "Al"}, ALLOWED),
        (S3 + "b/${aws:PrincipalTag/team}/*", f"{S3}b/red/a", {TEAM: "red"}, ALLOWED),
        (S3 + "b/${aws:PrincipalTag/team}*", f"{S3}b/red/a", {TEAM: ABSENT}, DENIED),
        (S3 + "b/${aws:userid, 'anonymous'}", f"{S3}b/anonymous", {"aws:userid": ABSENT}, ALLOWED),
        (S3 + "b/${aws:userid, 'anonymous'}", f"{S3}b/anonymous", {"aws:userid": "A1"}, DENIED),
        (S3 + "b/${aws:userid, 'anonymous'}", f"{S3}b/A1", {"aws:userid": "A1"}, ALLOWED),
        (S3 + "b/${*}", f"{S3}b/*", {}, ALLOWED),
        (S3 + "b/${*}", f"{S3}b/a", {}, DENIED),
        (S3 + "b/${?}", f"{S3}b/?", {}, ALLOWED),
        (S3 + "b/${?}", f"{S3}b/a", {}, DENIED),
        (S3 + "b/${$}{a}", S3 + "b/${a}", {}, ALLOWED),
    ],
)
def test_guide_on_resources(pattern, resource, context, expected):
    assert (
        outcome([policy(allow(resource=pattern))], resource=resource, context=context) == expected
    )
    opposite = [policy(allow(NotResource=pattern))]
    assert {expected, outcome(opposite, resource=resource, context=context)} == {ALLOWED, DENIED}


# reference_policies_variables
@pytest.mark.parametrize("version", ["2008-10-17", None])
@pytest.mark.parametrize(("name", "expected"), [("David", DENIED), ("${aws:username}", ALLOWED)])
def test_guide_on_variables_being_plain_text_before_2012(version, name, expected):
    context = {"aws:username": "David", "s3:prefix": name}
    for statement in (
        allow(resource=S3 + "${aws:username}"),
        allow(Condition={"StringEquals": {"s3:prefix": "${aws:username}"}}),
    ):
        policies = [policy(statement, version=version)]
        assert outcome(policies, resource=S3 + name, context=context) == expected


TOPIC = "arn:aws:sns:us-east-2:111122223333:alerts"
FINANCE = "arn:aws:someservice:*:111122223333:finance/*"
LOOKALIKE = "arn:aws:someservice:us-east-2:999999999999:store/abc:111122223333:finance/a.txt"
NEW_YEAR, NETWORKS = "2020-01-01T00:00:01Z", ["203.0.113.0/24", "2001:DB8:1234:5678::/64"]
TYPES, FIELDS = ["t1.*", "t2.*", "m3.*"], ["PostDateTime", "Message", "Tags"]
BYTES = "QmluYXJ5VmFsdWVJbkJhc2U2NA=="

# Each row: the operator, the policy's values, requests that pass, and requests that do not.
OPERATORS = [
    # reference_policies_elements_condition_operators
    ("StringEquals", "admin", ["admin"], ["Admin", "admins", ABSENT]),
    ("StringEquals", "a*", ["a*"], ["ab"]),
    ("StringNotEquals", "admin", ["Admin", ABSENT], ["admin"]),
    ("StringEqualsIgnoreCase", "Admin", ["aDMIN"], ["admins", ABSENT]),
    ("StringNotEqualsIgnoreCase", "Admin", ["admins", ABSENT], ["aDMIN"]),
    ("StringLike", ["", "home/"], ["", "home/"], ["home/a", ABSENT]),
    ("StringLike", TYPES, ["t2.micro", "m3."], ["T2.micro", "t2xmicro", "c5.large", ABSENT]),
    ("StringLike", "t?.nano", ["t3.nano"], ["t3a.nano"]),
    ("StringNotLike", TYPES, ["c5.large", ABSENT], ["t1.micro", "m3.large"]),
    ("NumericEquals", 10, ["10", "10.0"], ["11", ABSENT]),
    ("NumericNotEquals", ["10", "20"], ["15", ABSENT], ["10", "20"]),
    ("NumericLessThan", "10", ["9", "9.5"], ["10"]),
    ("NumericLessThanEquals", "10", ["9", "10"], ["11", ABSENT]),
    ("NumericGreaterThan", "10", ["100"], ["9", "10"]),
    ("NumericGreaterThanEquals", "10", ["10"], ["9"]),
    ("DateEquals", NEW_YEAR, ["1577836801", "2020-01-01T01:00:01+01:00"], ["1577836800", ABSENT]),
    ("DateNotEquals", NEW_YEAR, ["2021-01-01T00:00:01Z", ABSENT], [NEW_YEAR]),
    ("DateLessThan", NEW_YEAR, ["2019-12-31T23:59:59Z"], [NEW_YEAR]),
    ("DateLessThanEquals", 1577836801, [NEW_YEAR], ["2020-01-01T00:00:01.5Z"]),
    ("DateGreaterThan", NEW_YEAR, ["2020-06-01T00:00Z"], [NEW_YEAR, ABSENT]),
    ("DateGreaterThan", ["0"], [NEW_YEAR], []),
    ("DateGreaterThanEquals", "2020-01-02", ["2020-01-02T00:00:00Z"], [NEW_YEAR]),
    ("DateGreaterThanEquals", "2020-02", ["2020-02-01T00:00:00Z"], [NEW_YEAR]),
    ("Bool", "false", ["false"], ["true", ABSENT]),
    ("Bool", True, ["true"], ["false"]),
    ("BinaryEquals", BYTES, [BYTES], [BYTES.lower(), ABSENT]),
    ("IpAddress", NETWORKS[0], ["203.0.113.0", "203.0.113.255"], ["203.0.114.0", ABSENT]),
    ("IpAddress", "203.0.113.7", ["203.0.113.7"], ["203.0.113.6"]),
    ("IpAddress", NETWORKS, ["203.0.113.7", "2001:db8:1234:5678::1"], ["2001:db8::1"]),
    ("NotIpAddress", NETWORKS, ["192.0.2.1", ABSENT], ["203.0.113.7", "2001:db8:1234:5678::1"]),
    ("ArnEquals", TOPIC, [TOPIC], [TOPIC.replace("alerts", "Alerts"), ABSENT]),
    ("ArnEquals", "arn:aws:sns:*:*:alert?", [TOPIC], [f"{TOPIC}2"]),
    ("ArnLike", FINANCE, ["arn:aws:someservice:us-east-2:111122223333:finance/a"], [LOOKALIKE]),
    ("StringLike", FINANCE, [LOOKALIKE], []),
    ("ArnNotEquals", [TOPIC, FINANCE], [f"{TOPIC}2", ABSENT], [TOPIC]),
    ("ArnNotLike", "arn:aws:sns:*:*:*", [LOOKALIKE, ABSENT], [TOPIC]),
    ("StringLikeIfExists", TYPES, ["t2.micro", ABSENT], ["c5.large"]),
    ("StringNotEqualsIfExists", "admin", ["guest", ABSENT], ["admin"]),
    ("NumericLessThanIfExists", "10", ["9", ABSENT], ["10"]),
    ("Null", "true", [ABSENT], [NEW_YEAR]),
    ("Null", False, [NEW_YEAR], [ABSENT]),
    # reference_policies_multi-value-conditions
    (
        "ForAllValues:StringEquals",
        FIELDS,
        [["PostDateTime", "Message"], FIELDS, ABSENT, ""],
        [["PostDateTime", "UserName"], "ID"],
    ),
    (
        "ForAnyValue:StringEquals",
        ["ID", "PostDateTime"],
        [["PostDateTime", "Message"], ["UserName", "Message", "PostDateTime"]],
        ["UserName", ABSENT, ""],
    ),
    ("ForAllValues:StringLike", "Post*", [["Post", "PostDateTime"]], [["Post", "ID"]]),
    ("ForAllValues:StringNotEquals", FIELDS, [["ID", "UserName"], ABSENT], [["ID", "Tags"]]),
    ("ForAnyValue:StringNotEquals", FIELDS, [["ID", "Tags"]], [["Message", "Tags"], ABSENT, ""]),
]


@pytest.mark.parametrize(
    ("operator", "values", "given", "passes"),
    [
        (operator, values, given, passes)
        for operator, values, passing, failing in OPERATORS
        for passes, requests in ((True, passing), (False, failing))
        for given in requests
    ],
)
def test_guide_on_operators(operator, values, given, passes):
    condition, context = {operator: {"svc:Key": values}}, {"svc:key": given}
    allowing, denying = (
        policy(allow(Condition=condition)),
        policy(allow(), deny(Condition=condition)),
    )
    assert outcome([allowing], context=context) == (ALLOWED if passes else DENIED)
    assert outcome([denying], context=context) == (DENIED if passes else ALLOWED)
    assert outcome([allowing]) == outcome([denying]) == UNKNOWN


def unless(condition, **more):
    return policy(allow(), deny(Condition=condition, **more))


MFA, REGION, TAG = "aws:MultiFactorAuthPresent", "aws:RequestedRegion", "s3:ExistingObjectTag/Team"
TIME, IP, SOURCE = "aws:CurrentTime", "aws:SourceIp", "aws:SourceArn"
NEEDS_MFA = unless({"BoolIfExists": {MFA: "false"}}, NotAction="iam:*")
EUROPE = unless({"StringNotEquals": {REGION: ["eu-central-1", "eu-west-1"]}}, NotAction="iam:*")
OWN_TEAM = unless({"StringNotEquals": {TAG: "${aws:PrincipalTag/Team}"}})
SAME_TEAM = policy(allow(Condition={"StringEquals": {TAG: "${aws:PrincipalTag/Team}"}}))
OWN_ARN = policy(allow(Condition={"ArnEquals": {SOURCE: "${aws:PrincipalArn}"}}))
AFTERNOON = policy(
    allow(
        Condition={
            "DateGreaterThan": {TIME: "2019-07-16T12:00:00Z"},
            "DateLessThan": {TIME: "2019-07-16T15:00:00Z"},
            "IpAddress": {IP: ["192.0.2.0/24", "203.0.113.0/24"]},
        }
    )
)


@pytest.mark.parametrize(
    ("held", "action", "context", "expected"),
    [
        # reference_policies_elements_notaction
        (NEEDS_MFA, "s3:GetObject", {MFA: "true"}, ALLOWED),
        (NEEDS_MFA, "s3:GetObject", {MFA: "false"}, DENIED),
        (NEEDS_MFA, "s3:GetObject", {MFA: ABSENT}, DENIED),
        (NEEDS_MFA, "iam:GetUser", {MFA: "false"}, ALLOWED),
        (EUROPE, "s3:GetObject", {REGION: "eu-west-1"}, ALLOWED),
        (EUROPE, "s3:GetObject", {REGION: "us-east-1"}, DENIED),
        (EUROPE, "iam:GetUser", {REGION: "us-east-1"}, ALLOWED),
        # reference_policies_variables
        (OWN_TEAM, "s3:GetObject", {TAG: "red", TEAM: "red"}, ALLOWED),
        (OWN_TEAM, "s3:GetObject", {TAG: "red", TEAM: "blue"}, DENIED),
        (OWN_TEAM, "s3:GetObject", {TAG: "red", TEAM: ABSENT}, DENIED),
        (SAME_TEAM, "s3:GetObject", {TAG: "red", TEAM: "red"}, ALLOWED),
        (SAME_TEAM, "s3:GetObject", {TAG: "", TEAM: ABSENT}, DENIED),
        (
            OWN_ARN,
            "s3:GetObject",
            {SOURCE: f"{IAM}role/a", "aws:PrincipalArn": f"{IAM}role/a"},
            ALLOWED,
        ),
        (OWN_ARN, "s3:GetObject", {SOURCE: TOPIC, "aws:PrincipalArn": f"{IAM}role/a"}, DENIED),
        # reference_policies_multi-value-conditions
        (AFTERNOON, "sqs:SendMessage", {TIME: "2019-07-16T13:00:00Z", IP: "192.0.2.9"}, ALLOWED),
        (AFTERNOON, "sqs:SendMessage", {TIME: "2019-07-16T13:00:00Z", IP: "203.0.113.9"}, ALLOWED),
        (AFTERNOON, "sqs:SendMessage", {TIME: "2019-07-16T16:00:00Z", IP: "192.0.2.9"}, DENIED),
        (AFTERNOON, "sqs:SendMessage", {TIME: "2019-07-16T13:00:00Z", IP: "192.0.3.9"}, DENIED),
    ],
)
def test_guide_on_conditions_in_policies(held, action, context, expected):
    assert outcome([held], action, context=context) == expected


# reference_policies_elements_notprincipal
@pytest.mark.parametrize(
    ("principal", "expected"),
    [
        (f"{IAM}user/Bob", ALLOWED),
        (f"{IAM}root", ALLOWED),
        (f"{IAM}user/Alice", DENIED),
        ("arn:aws:iam::444455556666:user/Bob", DENIED),
    ],
)
def test_guide_on_not_principal(principal, expected):
    only_bob = deny(NotPrincipal={"AWS": [f"{IAM}user/Bob", f"{IAM}root"]})
    assert outcome([policy(allow(Principal="*"), only_bob)], principal=principal) == expected


@pytest.mark.parametrize(
    ("named", "principal", "expected"),
    [
        ({"AWS": "111122223333"}, f"{IAM}role/app", ALLOWED),
        ({"AWS": f"{IAM}root"}, "arn:aws:sts::111122223333:federated-user/Bob", ALLOWED),
        ({"AWS": f"{IAM}role/team/app"}, "arn:aws:sts::111122223333:assumed-role/app/i-1", ALLOWED),
        ({"AWS": f"{IAM}role/app"}, f"{IAM}user/app", DENIED),
        ({"Service": "sns.amazonaws.com"}, "sns.amazonaws.com", ALLOWED),
        ({"Service": "sns.amazonaws.com"}, None, UNKNOWN),
    ],
)
def test_whom_a_principal_admits(named, principal, expected):
    assert outcome([policy(allow(Principal=named))], principal=principal) == expected


UNSEEN = NamedPolicy("unseen", None)
HOME = policy(allow(resource=S3 + "home/${aws:username}"))


@pytest.mark.parametrize(
    ("policies", "asked", "expected"),
    [
        ([policy(allow()), UNSEEN], {}, UNKNOWN),
        ([policy(deny()), UNSEEN], {}, DENIED),
        ([policy(allow())], {"boundary": UNSEEN}, UNKNOWN),
        ([policy(allow("sqs:*"))], {"boundary": UNSEEN}, DENIED),
        ([UNSEEN], {"boundary": policy(allow("sqs:*"))}, DENIED),
        ([policy(allow())], {"resource": None}, ALLOWED),
        ([CARLOS], {"resource": None}, UNKNOWN),
        ([HOME], {"resource": f"{S3}home/David"}, UNKNOWN),
        ([HOME], {"resource": f"{S3}work/David"}, DENIED),
        ([HOME], {"resource": f"{S3}home/David", "context": {"aws:username": "*"}}, DENIED),
        ([AFTERNOON], {"context": {IP: "192.0.3.9"}}, DENIED),
        ([AFTERNOON], {"context": {IP: "192.0.2.9", TIME: "noon"}}, UNKNOWN),
        ([EUROPE], {"context": {REGION: ["eu-west-1", "us-east-1"]}}, UNKNOWN),
        ([unless({"Resembles": {IP: "a"}})], {"context": {IP: ABSENT}}, UNKNOWN),
    ],
)
def test_it_is_unknown_only_if_the_missing_fact_matters(policies, asked, expected):
    assert outcome(policies, **asked) == expected


def test_a_decision_lists_the_statements_that_apply_or_may():
    held = policy(allow("sqs:*"), allow(), deny(resource=f"{S3}logs/*"))
    decision = evaluate(Request("s3:GetObject"), [held])
    assert decision.statements == [(held, 1, True, True), (held, 2, False, False)]


@pytest.mark.parametrize(
    "document",
    [
        "not JSON",
        "[]",
        "{}",
        policy({}).document,
        policy(allow(), 7).document,
        policy(allow(Effect="deny")).document,
        policy(allow(Condition="never")).document,
        policy(allow(Condition={"Bool": "false"})).document,
    ],
)
def test_a_document_that_is_no_policy_is_unknown(document):
    assert outcome([NamedPolicy("odd", document)]) == UNKNOWN


def test_a_statement_without_actions_allows_nothing():
    assert outcome([policy({"Effect": "Allow", "Resource": "*"})]) == DENIED


ODD = {
    "null": "null",
    "number": "1e300",
    "empty text": '""',
    "empty list": "[]",
    "object": '{"a": {"b": [null, {}]}}',
    "deep list": "[" * 1010 + "]" * 1010,
    "regex": json.dumps(["(", "[a-", "\\", "\n", "${", "${,}", "arn:", "NaN", "9" * 5000]),
    "stars": json.dumps("*" * 5000 + "b"),
    "stars and letters": json.dumps("*a" * 3000 + "b"),
    "stars in an ARN": json.dumps(S3 + "*a" * 3000 + "b"),
    "stars and marks": json.dumps("s3:" + "*?" * 1000 + "b"),
    "open variables": json.dumps("${" * 5000),
    "spaces in a variable": json.dumps("${" + " " * 10000),
}


@pytest.mark.parametrize("value", ODD.values(), ids=ODD)
def test_odd_and_hostile_values_neither_raise_nor_hang(value):
    elements = ["Effect", "Condition", "Action", "Resource", "Principal"]
    places = [{name: "@"} for name in elements + [f"Not{each}" for each in elements[2:]]]
    operators = ["StringLike", "ArnLike", "NumericLessThan", "DateEquals", "IpAddress", "Null"]
    places += [{"Condition": {each: {"k": "@"}}} for each in operators]
    long = "a" * 2000
    usual = statements_of(policy(allow("s3:Get*", f"{S3}a*")).document)
    for place in places:
        document = policy(allow(**place), deny(**place)).document.replace('"@"', value)
        request = Request(f"s3:{long}", S3 + long, {"k": [long]}, long)
        assert evaluate(request, [NamedPolicy("odd", document)]).outcome != ALLOWED
        overlap(intended_statements(document), usual)
        odd = statements_of(document) or ()
        action_names(lost_between(Permissions(usual, odd[:1]), Permissions(usual + odd), usual))
        lacking(Permissions(usual), odd)
