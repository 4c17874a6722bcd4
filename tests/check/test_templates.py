import json
import textwrap

import pytest

from detector.check.inputs.cloudformation import check_template
from detector.check.inputs.fields import policies_in
from detector.check.inputs.files import check_file
from detector.check.inputs.located import read_documents
from detector.check.inputs.report import UnreadableError
from tests.diagnosis.documents import GONE, ROOT, identity, key, of_size, statement, trust
from tests.support.command import detector_json

NO_VALUE = {"Ref": "AWS::NoValue"}
PARAMETER = {"Ref": "Parameter"}


def resource(kind, **properties):
    return {"Type": f"AWS::{kind}", "Properties": properties}


def template(top_level=None, **resources):
    return json.dumps({"Resources": resources} | (top_level or {}), indent="\t")


def managed(*statements, **top_level):
    document = {"Version": "2012-10-17", "Statement": list(statements)} | top_level
    return resource("IAM::ManagedPolicy", PolicyDocument=document)


def inline(size, letter="a"):
    return {"PolicyName": letter, "PolicyDocument": json.loads(of_size(size, letter))}


def verdicts(text):
    return [
        (each.diagnosis.level, each.diagnosis.cause) for each in check_file(text, None).findings
    ]


def test_short_forms_are_read_and_a_fault_is_given_its_line():
    text = textwrap.dedent("""\
        AWSTemplateFormatVersion: 2010-09-09
        Resources:
          Data: {Type: "AWS::S3::Bucket"}
          Role:
            Type: AWS::IAM::Role
            Properties:
              ManagedPolicyArns:
                - !Sub arn:${AWS::Partition}:iam::aws:policy/ReadOnlyAccess
                - ReadOnlyAccess
              Policies:
                - PolicyName: app
                  PolicyDocument:
                    Version: 2012-10-17
                    Statement:
                      - !Ref AWS::NoValue
                      - Effect: Allow
                        Resource: !Join ["", [!GetAtt Data.Arn, /*]]
                        Action:
                          - s3:GetObject
                          - s3::PutObject
                      - Effect: Allow
                        Action: s3:GetObject
                        Resource: !Sub ${Data}/*
        """)
    report = check_file(text, None)
    assert [(each.line, each.diagnosis.level, each.diagnosis.fix) for each in report.findings][
        :2
    ] == [
        (20, "error", 'Write "s3:PutObject".'),
        (23, "warning", "Use Fn::GetAtt Data.Arn."),
    ]
    assert [(each.line, each.diagnosis.cause) for each in report.findings[2:]] == [
        (9, "invalid-arn")
    ]
    assert report.skipped == ["the values not known until apply in the policies of Role"]


@pytest.mark.parametrize(
    "declared",
    [
        *(managed(statement(**{name: PARAMETER})) for name in ("Sid", "Effect", "Action")),
        managed(statement(Resource={"Fn::Split": [",", PARAMETER]}, Condition=PARAMETER)),
        managed(statement(Resource={"Fn::Sub": "arn:aws:s3:${Rest}"})),
        managed(statement(Resource={"Fn::Sub": ["${a}/${!aws:userid}", {"a": PARAMETER}]})),
        managed(statement(Resource="{{resolve:ssm:/arn}}", NotAction=NO_VALUE)),
        managed(statement(Resource="${self:custom.${opt:stage}.arn}")),
        managed(statement(Sid=PARAMETER), statement(Sid=PARAMETER)),
        managed(statement(Condition={"Bool": PARAMETER})),
        managed(statement(), {"Fn::Transform": {"Name": "AWS::Include"}}, Version=PARAMETER),
        managed({"Fn::If": ["A", statement(Sid="A"), statement(Sid="A", Effect="Deny")]}),
        resource("IAM::ManagedPolicy", PolicyDocument=PARAMETER),
        resource("IAM::ManagedPolicy", PolicyDocument={"Fn::Sub": '{"Statement": ${List}}'}),
        resource("IAM::Role", AssumeRolePolicyDocument=json.loads(trust(Principal=PARAMETER))),
        resource("KMS::Key", KeyPolicy=json.loads(key(Action=PARAMETER))),
        resource(
            "S3::BucketPolicy",
            Bucket=PARAMETER,
            PolicyDocument={"Statement": statement(Principal=ROOT, Resource=PARAMETER)},
        ),
        resource("Serverless::Function", Policies=[{"S3ReadPolicy": {"BucketName": "a"}}]),
        resource("CloudFormation::Stack", TemplateURL="child.yaml"),
        {"Type": "AWS::IAM::Role", "Properties": {"Fn::Transform": {"Name": "AWS::Include"}}},
    ],
)
def test_an_unknown_value_gives_no_finding(declared):
    report = check_file(template(It=declared), None)
    assert report.findings == []
    assert report.skipped or "Fn::If" in str(declared)


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        (managed(statement(Resource=GONE, Resourse=PARAMETER)), "policy-syntax"),
        (managed(statement(Action=NO_VALUE, Resource=PARAMETER)), "policy-missing-element"),
        (managed(statement(Principal=PARAMETER)), "policy-prohibited-element"),
        (managed(statement(Resource={"Fn::Join": [":", ["a", "b"]]})), "policy-invalid-resource"),
        (managed({"Fn::If": ["A", statement(), NO_VALUE]}, statement(Effect="x")), "policy-syntax"),
        (managed(*[statement(Resource=PARAMETER)] * 200), "policy-too-large"),
        (
            resource("IAM::Role", AssumeRolePolicyDocument=trust(Action="s3:*")),
            "policy-invalid-action",
        ),
        (
            resource("KMS::Key", KeyPolicy=json.loads(key(Action="kms:Get*", Principal=PARAMETER))),
            "kms-lockout",
        ),
        (
            resource("SSO::PermissionSet", InlinePolicy=identity(Action="x")),
            "policy-invalid-action",
        ),
        (
            resource(
                "Serverless::Function", Policies=["A", {"Statement": [statement(Effect="x")]}]
            ),
            "policy-syntax",
        ),
        (resource("DynamoDB::Table", ResourcePolicy=inline(200)), "policy-missing-element"),
        (resource("Events::EventBus", Policy=json.loads(key(Efect="x"))), "policy-syntax"),
    ],
)
def test_a_fault_beside_an_unknown_value_is_an_error(declared, cause):
    assert verdicts(template(It=declared)) == [("error", cause)]


def test_a_fault_that_a_condition_or_a_macro_may_take_away_is_a_warning():
    bad = statement(Effect="Permit")
    for branches in ([bad, NO_VALUE], [statement(), bad]):
        text = template(It=managed(statement(), {"Fn::If": ["A", *branches]}))
        assert verdicts(text) == [("warning", "policy-syntax")]
    assert verdicts(template({"Transform": "Mine"}, It=managed(bad))) == [
        ("warning", "policy-syntax")
    ]


@pytest.mark.parametrize(("more", "errors"), [({}, 1), ({"Condition": "A"}, 0)])
def test_inline_policies_are_summed_for_each_role_that_gets_them(more, errors):
    roles = [{"Ref": "Small"}, {"Ref": "Full"}]
    text = template(
        Small=resource("IAM::Role"),
        Full=resource("IAM::Role", Policies=[inline(4000)]),
        Shared=resource("IAM::Policy", Roles=roles, **inline(7000, "b")) | more,
    )
    details = [each.diagnosis.detail for each in check_file(text, None).findings]
    assert ["role Full come to about 11,000" in each for each in details] == [True] * errors


def test_without_a_branch_a_choice_is_unknown():
    text = template(It=managed(statement(Resource={"Fn::If": ["A", "*", NO_VALUE]})))
    [declared] = check_template(read_documents(text)[0]).declared
    assert ['"Resource":"${?Fn::If}"' in each.text for each in policies_in(declared)] == [True]


def test_nested_substitutions_do_not_blow_up():
    value = "*"
    for _ in range(18):
        value = {"Fn::Sub": ["${a}" * 50, {"a": value}]}
    assert verdicts(template(It=managed(statement(Resource=value)))) == []


def test_a_damaged_template_is_not_passed():
    with pytest.raises(UnreadableError, match="line"):
        check_file(template(It=managed(statement()))[:-9], None)


def test_a_cloud_assembly_is_checked_without_its_assets(tmp_path):
    out = tmp_path / "cdk.out"
    (out / "asset.0f0f").mkdir(parents=True)
    (out / "asset.0f0f/fixture.json").write_text(identity(Effect="x"))
    (out / "cdk.out").write_text('{"version": "48.0.0"}')
    (out / "App.template.json").write_text(template(It=managed(statement(Action="x"))))
    (tmp_path / "old.template").write_text(template(It=managed(statement())))
    result = detector_json("check", tmp_path, expect=1)
    assert [(each["resource"], each["line"]) for each in result["findings"]] == [("It", 11)]
    assert result["policies"] == 2
