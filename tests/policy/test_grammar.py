import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.policy.grammar import check_policy
from detector.policy.size import describe_savings
from detector.policy.syntax import locate
from detector.policy.types import PolicyType
from tests.diagnosis.documents import GONE, bucket, document, identity, key, statement, trust

SYNTAX, MISSING = "policy-syntax", "policy-missing-element"
ACTION, RESOURCE = "policy-invalid-action", "policy-invalid-resource"
PRINCIPAL, PROHIBITED = "invalid-principal", "policy-prohibited-element"
IAM = "arn:aws:iam::111122223333"


def condition(operator, key="aws:SourceVpc", value="x"):
    return identity(Condition={operator: {key: value}})


REFUSED = [
    (identity(Effect="allow"), SYNTAX, "Effect", '"Allow"'),
    (identity(Effect=["Allow"]), SYNTAX, "Effect", "a list"),
    (identity(Effect=GONE), MISSING, "Effect", "missing"),
    (identity(Action=GONE, Actions="s3:*"), SYNTAX, "Actions", "Spell it Action"),
    (identity(Resource=GONE, resource="*"), SYNTAX, "resource", "Spell it Resource"),
    (identity(NotAction="s3:*"), SYNTAX, "NotAction", "both"),
    (identity(Action=[]), MISSING, "Action", "empty"),
    (identity(Action=[["s3:*"]]), SYNTAX, "Action[0]", "flatten"),
    (identity(Action=["s3:*", "GetObject"]), ACTION, "Action[1]", "prefix"),
    (identity(Action="s3::GetObject"), ACTION, "Action", '"s3:GetObject"'),
    (identity(Action="s3:GetObject, s3:PutObject"), ACTION, "Action", "colon"),
    (identity(Action="*:Describe*"), ACTION, "Action", "wildcards"),
    (identity(Resource=GONE), MISSING, "Resource", "missing"),
    (identity(Action=["s3:*", None]), SYNTAX, "Action[1]", "null"),
    (identity(Resource=""), RESOURCE, "Resource", "empty"),
    (identity(Resource="reports"), RESOURCE, "Resource", "reports"),
    (identity(Resource="mrk-" + "0" * 32), RESOURCE, "Resource", "key id"),
    (identity(Resource="arn:asw:s3:::reports"), RESOURCE, "Resource", "partition"),
    (identity(Resource="arn:aws:s3::reports"), RESOURCE, "Resource", "colons"),
    (identity(Resource="arn:aws:s3:eu-west-1::reports"), RESOURCE, "Resource", "region"),
    (identity(Resource=f"{IAM}:deployer"), RESOURCE, "Resource", "role/"),
    (
        identity(Resource="arn:aws:s3:::a\u2013b").replace("\\u2013", "\u2013"),
        SYNTAX,
        "Resource",
        "U+2013",
    ),
    (identity(Sid="read-state"), "policy-invalid-sid", "Sid", "letters"),
    (identity(Sid=1), SYNTAX, "Sid", "string"),
    (identity().replace('"Effect"', '"Action": "*", "Effect"'), SYNTAX, "Action", "more than once"),
    (identity(Condition=[{}]), SYNTAX, "Condition", "object"),
    (condition("StringEqual"), SYNTAX, "Condition.StringEqual", "Use StringEquals"),
    (condition("ForAnyValues:ArnLike"), SYNTAX, "Condition.ForAnyValues:ArnLike", "ForAnyValue:"),
    (condition("StringLike", value=None), SYNTAX, "Condition.StringLike.aws:SourceVpc", "null"),
    (condition("StringLike", key="vpc"), SYNTAX, "Condition.StringLike.vpc", "prefix"),
    (bucket(Resource="arn:aws:s3:::arn:aws:s3:::a/*"), RESOURCE, "Resource", "only once"),
    (
        condition("StringLike", key="https://a:sub"),
        SYNTAX,
        "Condition.StringLike.https://a:sub",
        "Drop",
    ),
    (trust(Principal=f"{IAM}:root"), SYNTAX, "Principal", "type"),
    (trust(Principal={"Services": "ec2.amazonaws.com"}), SYNTAX, "Principal.Services", "Service."),
    (trust(Principal={"Service": "lambda"}), PRINCIPAL, "Principal.Service", "amazonaws.com"),
    (trust(Principal={"AWS": "ec2.amazonaws.com"}), PRINCIPAL, "Principal.AWS", '"Service"'),
    (trust(Principal={"AWS": f"{IAM}:role/ci-*"}), PRINCIPAL, "Principal.AWS", "aws:PrincipalArn"),
    (bucket(Principal={"AWS": [f"{IAM}:group/ops"]}), PRINCIPAL, "Principal.AWS[0]", "group/ops"),
    (key(Principal={"AWS": []}), PRINCIPAL, "Principal.AWS", "nobody"),
]


@pytest.mark.parametrize(("text", "cause", "path", "words"), REFUSED, ids=range(len(REFUSED)))
def test_one_fault_is_one_error_at_its_element(text, cause, path, words):
    [fault] = check_policy(text)
    assert (fault.level, fault.cause, fault.path) == ("error", cause, f"Statement[0].{path}")
    assert words in f"{fault.detail} {fault.fix}"


@pytest.mark.parametrize(
    "text", [identity(Resource=["*", None]), identity(Resource=None), identity(Condition={"a": {}})]
)
def test_what_aws_may_let_pass_is_a_warning(text):
    assert [(fault.level, fault.cause) for fault in check_policy(text)] == [("warning", SYNTAX)]


@pytest.mark.parametrize(
    ("text", "kind", "cause"),
    [
        (bucket(), PolicyType.IDENTITY, PROHIBITED),
        (identity(), PolicyType.BUCKET, MISSING),
        (trust(Resource="*"), PolicyType.TRUST, PROHIBITED),
        (trust(Principal="*"), PolicyType.TRUST, PRINCIPAL),
        (bucket(Effect="Deny"), PolicyType.SCP, PROHIBITED),
        (bucket(Principal="*"), PolicyType.RCP, SYNTAX),
        (bucket(Effect="Deny"), PolicyType.RCP, PRINCIPAL),
        (key(Action="SNS:CreateTopic"), PolicyType.TOPIC, ACTION),
        (key(Action=["SNS:Receive", "sqs:SendMessage"]), PolicyType.TOPIC, ACTION),
        (bucket(Action="ecr:BatchGetImage"), PolicyType.REPOSITORY, PROHIBITED),
        (identity(Effect="Permit"), PolicyType.ANY, SYNTAX),
        (trust(Action="s3:*"), PolicyType.TRUST, ACTION),
        (bucket(Action="sqs:*"), PolicyType.BUCKET, ACTION),
        (bucket(Resource="arn:aws:s3:::other/*"), PolicyType.BUCKET, RESOURCE),
        (key(Action="kms:Decrypt"), PolicyType.KEY, "kms-lockout"),
        (document(), None, MISSING),
        (document(statement(), Version="2024-01-01"), None, SYNTAX),
        (document([statement()]), None, SYNTAX),
        (document(statement(Sid="A"), statement(Sid="A")), None, "policy-invalid-sid"),
        (json.dumps(identity()), None, SYNTAX),
    ],
)
def test_errors_of_a_kind_of_policy_or_of_the_whole_document(text, kind, cause):
    assert [(each.level, each.cause) for each in check_policy(text, kind, "reports")] == [
        ("error", cause)
    ]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"Statement": statement()}),
        document(statement(Sid=""), statement(Sid="")),
        identity(Action="S3:getobject", Resource="arn:aws-us-gov:s3:::home/${aws:username}/*"),
        identity(Action=GONE, NotAction="iam:*", Resource=GONE, NotResource="arn:*:iam::*:role/x"),
        identity(Resource=["arn:aws:s3:eu-west-1:111122223333:accesspoint/a", "arn:aws:sqs:*"]),
        identity(Resource="arn:aws:iam::${aws:PrincipalAccount}:root"),
        condition("ForAllValues:StringLikeIfExists", value=[]),
        condition("NumericLessThan", value=3600),
        condition("Bool", value=False),
        trust(Principal={"AWS": "*"}, Action=["sts:AssumeRole", "sts:TagSession"]),
        trust(Principal={"Federated": "accounts.google.com", "Service": "ec2.amazonaws.com.cn"}),
        bucket(Sid="Public read", Principal="*"),
        bucket(
            Principal={"AWS": "arn:aws:iam::cloudfront:user/CloudFront Origin Access Identity E"}
        ),
        bucket(Action="ecr:BatchGetImage", Resource=GONE, Principal={"AWS": "111122223333"}),
        key(Sid="Enable IAM policies"),
        key(Action="execute-api:Invoke", Resource="execute-api:/*"),
    ],
)
def test_what_aws_accepts_gives_no_finding(text):
    assert check_policy(text) == ()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (identity(Action="s3:GetObjcet"), "s3:GetObject?"),
        (identity(Action="secretmanager:GetSecretValue"), "secretsmanager:GetSecretValue?"),
        (identity(Action="ec2:nosuchthing*"), "no known action"),
        (identity(Action="nosuch.service:Get"), "no known action"),
        (identity(Resource="${bucket_arn}/*"), "placeholder"),
        (trust(Principal={"AWS": "arn:aws:iam::${account}:root"}), "placeholder"),
        (bucket(Principal={"AWS": "AROAEXAMPLEEXAMPLE222"}), "deleted"),
        (bucket(Resource="arn:aws:s3:::reports"), "/*"),
        (key(Action="kms:Decrypt"), "kms:PutKeyPolicy"),
        (trust(Resource="*"), "if this is a trust policy"),
        (trust(Principal="*"), "if this is a trust policy"),
        (key(Action="sns:*"), "without wildcards"),
        (trust(Effect="allow"), '"Allow"'),
        (key(Action="sns:ListTopics"), "if this is a topic policy"),
        (identity(Effect="Deny", Sid="no-reads"), "if this is an identity policy"),
        (condition("IpAddress", value="10.0.0.0/33"), "CIDR"),
        (json.dumps({"Statement": statement(Resource="arn:aws:s3:::${aws:userid}")}), "variables"),
    ],
)
def test_what_is_in_doubt_is_a_warning(text, words):
    [fault] = check_policy(text)
    assert fault.level == "warning"
    assert words in f"{fault.detail} {fault.fix}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n  "Statement": [1,]\n}', ["line 2, column", "comma"]),
        ("{'Statement': []}", ["line 1, column 2", "double quotes"]),
        ('{\n// why\n"Statement": []}', ["line 2, column 1", "comment"]),
        ('{"Statement": ${statements}}', ["placeholder"]),
        ('{"Statement": [', ["ends early"]),
        ('{"Statement": NaN}', ["column 15"]),
        ("[" * 100_000, ["Nested"]),
    ],
    ids=range(7),
)
def test_broken_json_gives_its_place_and_a_hint(text, words):
    [fault] = check_policy(text)
    assert all(each in f"{fault.detail} {fault.fix}" for each in words), fault


def test_a_path_is_found_in_the_text():
    text = json.dumps(
        json.loads(document(statement(), statement(Action=["a:b", 'x"]}'], Resource=GONE))),
        indent=2,
    )

    def at(path, text=text):
        return text[slice(*locate(text, path))]

    assert at("Statement[0].Effect") == '"Effect": "Allow"'
    assert at("Statement[1].Action[1]") == r'"x\"]}"'
    assert json.loads(at("Statement[1].Resource"))["Action"][0] == "a:b"
    assert at(None, '{"a": ?}') == "?"
    assert locate(text, None) is None


def test_savings_count_only_merges_that_grant_the_same():
    reads, writes = statement(), statement(Action="s3:PutObject")
    assert "3 statements into 1" in describe_savings(document(reads, writes, reads))
    assert "Statement[0] and Statement[2] are" in describe_savings(document(reads, writes, reads))
    assert describe_savings(document(reads, writes | {"Resource": "*"})) == ""
    assert describe_savings(document(reads, writes | {"Effect": "Deny"})) == ""


WORDS = st.sampled_from(
    [
        "Version",
        "Statement",
        "Sid",
        "Effect",
        "Allow",
        "Action",
        "NotAction",
        "Resource",
        "Principal",
        "AWS",
        "Condition",
        "Bool",
        "IpAddress",
        "*",
        "arn:",
        "s3:*",
        "�",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)


@given(st.dictionaries(WORDS, VALUES, max_size=4), st.sampled_from([None, *PolicyType]))
@pytest.mark.slow
def test_any_statement_gives_findings_that_can_be_placed_and_printed(changes, kind):
    text = document(statement() | changes)
    describe_savings(text)
    for fault in check_policy(text, kind):
        assert json.dumps(fault.to_json(), ensure_ascii=False).encode()
        assert locate(text, fault.path)


def test_thousands_of_unknown_actions_get_few_suggestions_and_hide_no_error():
    actions = [f"s3:GetObject{number}" for number in range(5000)]
    error, *warnings = check_policy(identity(Action=[*actions, "GetObject"]))
    assert (error.level, error.path) == ("error", "Statement[0].Action[5000]")
    assert sum("Did you mean" in each.fix for each in warnings) == 25


def test_an_empty_key_policy_is_one_fault():
    assert [each.cause for each in check_policy("{}", PolicyType.KEY)] == [MISSING]
