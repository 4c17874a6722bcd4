import json
import re
import textwrap

import pytest
from moto.iam.aws_managed_policies import aws_managed_policies_data

from detector.diagnosis.calls import managed_policies
from detector.diagnosis.catalogue import known_messages, messages
from detector.diagnosis.explain.findings import explain_output
from tests.diagnosis.documents import (
    GONE,
    bucket,
    document,
    identity,
    key,
    of_size,
    statement,
    trust,
)
from tests.support.command import detector, detector_json
from tests.support.shared import SHARED, needs_shared

IAM = "arn:aws:iam::111122223333"
LINKED = f"{IAM}:role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot"
HTTP = "https response error StatusCode: 400, RequestID: 0f0f"
SYNTAX = "MalformedPolicyDocument: Syntax errors in policy."
INLINE_UPDATE = (
    "updating IAM Role (billing): adding inline policy (invoices): "
    f"operation error IAM: PutRolePolicy, {HTTP}, {SYNTAX}"
)
SIZE = "Cannot exceed quota for PolicySize: 6144"


def findings(output, policy=None):
    return [each.to_json() | {"count": n} for each, n in explain_output(output, policy).items()]


def boxed(message, address, width=76):
    lines = [*textwrap.wrap(f"Error: {message}", width), "", f"  with {address},"]
    return "\n".join(["╷", *(f"\x1b[31m│\x1b[0m \x1b[1m{line}\x1b[0m" for line in lines), "╵\n"])


def cut(text, width):
    return "\n".join(text[start : start + width] for start in range(0, len(text), width))


def cli(code, operation, message):
    return f"An error occurred ({code}) when calling the {operation} operation: {message}"


MESSAGES = [
    ("Syntax errors in policy.", identity(Efect="Deny"), "policy-syntax", "Statement[0].Efect"),
    ("Syntax errors in policy.", identity(Action="s3:Nope"), "policy-syntax", "no certain fault"),
    ("The policy failed legacy parsing", identity(Effect="deny"), "policy-syntax", '\\"Deny\\"'),
    ('"policy" contains an invalid JSON: invalid character', "{,}", "policy-syntax", "column 2"),
    (
        "Policy statement must contain actions.",
        identity(Action=GONE),
        "policy-missing-element",
        "[0]",
    ),
    ("Missing required field Principal", None, "policy-missing-element", "Principal"),
    (
        "Policy document should not specify a principal.",
        bucket(),
        "policy-prohibited-element",
        "[0]",
    ),
    (
        "Statement IDs (SID) must be alpha-numeric.",
        identity(Sid="a b"),
        "policy-invalid-sid",
        "a b",
    ),
    ("Actions/Conditions must be prefaced by a vendor", None, "policy-invalid-action", "prefix"),
    ("Policy has invalid action", bucket(Action="s3:GetObjekt"), "policy-invalid-action", "t?"),
    ('Resource jobs must be in ARN format or "*".', None, "policy-invalid-resource", "jobs"),
    (
        'Partition "x" is not valid for resource "arn:x:s3:::b".',
        None,
        "policy-invalid-resource",
        ":b",
    ),
    ("Policy has invalid resource", bucket(Resource="*"), "policy-invalid-resource", "[0]"),
    (f'Invalid principal in policy: "AWS":"{IAM}:role/new"', None, "invalid-principal", "role/new"),
    (
        f'Invalid principal in policy: "AWS":"{LINKED}"',
        None,
        "missing-service-linked-role",
        "spot.",
    ),
    ('Invalid principal in policy: "SERVICE":"eks"', trust(), "invalid-principal", "eks"),
    ("one or more invalid principals.", None, "invalid-principal", "AWSServiceRoleForAutoScaling"),
    (
        "one or more invalid principals.",
        key(Principal={"AWS": f"{IAM}:user/u"}),
        "invalid-principal",
        "user/u",
    ),
    (
        "Maximum policy size of 2048 bytes exceeded for user u",
        of_size(900),
        "policy-too-large",
        "not seen",
    ),
    (SIZE, document(statement(), statement()), "policy-too-large", "identical"),
    ("Cannot exceed quota for ACLSizePerRole: 4096", None, "policy-too-large", "4096"),
    (
        "policy size was 11000. Policy cannot exceed 10240 bytes.",
        of_size(11000),
        "policy-too-large",
        "11,000",
    ),
    ("Cannot exceed quota for PoliciesPerUser: 20", None, "too-many-attached-policies", "20"),
    ("Cannot exceed quota for RolesPerAccount: 1000", None, "quota-exceeded", "RolesPerAccount"),
    (
        f"Policy {IAM}:policy/p does not exist or is not attachable.",
        None,
        "entity-not-found",
        "policy/p",
    ),
    (
        "EntityAlreadyExists: Role with name ci already exists. status code: 409",
        None,
        "entity-already-exists",
        " ci ",
    ),
    ("Cannot delete entity, must detach all policies first.", None, "entity-in-use", "detach"),
    ("API: s3:PutBucketPolicy Access Denied", None, "access-denied", "s3:PutBucketPolicy"),
    (
        "is not authorized to perform: iam:Tag with an explicit deny in a service control policy",
        None,
        "access-denied",
        "owner of the service control policy",
    ),
    (
        "is not authorized to perform: s3:PutBucketPolicy because public policies are "
        "blocked by the BlockPublicPolicy setting",
        None,
        "public-policy-blocked",
        "public",
    ),
    (
        "The security token included in the request is expired",
        None,
        "invalid-credentials",
        "expired",
    ),
    (cli("Throttling", "ListRoles", "Rate exceeded"), None, "throttled", "ListRoles"),
    (
        cli("MalformedPolicy", "PutBucketPolicy", "New words"),
        bucket(Effect="x"),
        "policy-syntax",
        "Effect",
    ),
    (
        '"kms_key_arn" (1234abcd-12ab-34cd-56ef-1234567890ab) is an invalid ARN',
        None,
        "key-id-not-arn",
        "a key id",
    ),
    (
        'The "for_each" set includes values derived from resource attributes',
        None,
        "for-each-unknown",
        "map",
    ),
]


@pytest.mark.parametrize(
    ("message", "policy", "cause", "words"), MESSAGES, ids=range(len(MESSAGES))
)
def test_a_message_is_known_bare_or_in_a_frame(message, policy, cause, words):
    for output in (message, boxed(f"applying: {message}", "aws_x.y", 40), json.dumps([message])):
        [finding] = findings(output, policy)
        assert finding["cause"] == cause
        assert words in json.dumps(finding)


@pytest.mark.parametrize(
    ("output", "resource"),
    [
        (
            boxed(f"creating IAM Policy (p): {SIZE}", 'module.a["x"].aws_iam_policy.p'),
            'IAM Policy (p), module.a["x"].aws_iam_policy.p',
        ),
        (f"Error: putting IAM Role (r) Policy (p): {SIZE}", "IAM Role (r) Policy (p)"),
        (f"Error: Error putting IAM role policy p: LimitExceeded: {SIZE}", "IAM role policy p"),
        (
            f"10:01:02 AM | UPDATE_FAILED | AWS::IAM::Policy | Api/Policy (A1)\n"
            f'Resource handler returned message: "{SIZE}"\n'
            f"App failed: Error: The stack failed to deploy: {SIZE}",
            "AWS::IAM::Policy Api/Policy",
        ),
        (f"2025-03-04 09:00:00 UTC+0100\tApiPolicy\tCREATE_FAILED\t{SIZE}", "ApiPolicy"),
        (
            json.dumps(
                {
                    "StackEvents": [
                        {
                            "StackId": "s",
                            "LogicalResourceId": name,
                            "ResourceStatus": "CREATE_FAILED",
                            "ResourceStatusReason": reason,
                        }
                        for name, reason in (
                            ("Queue", "Resource creation cancelled"),
                            ("ApiPolicy", SIZE),
                        )
                    ]
                },
                indent=4,
            ),
            "ApiPolicy",
        ),
        (
            f"Diagnostics:\n  aws:iam:Policy (api):\n    error: 1 error occurred:\n\t* {SIZE}",
            "aws:iam:Policy (api)",
        ),
        (json.dumps({"level": "error", "name": "api", "error": f"LimitExceeded: {SIZE}"}), "api"),
        (
            f'W0304 executor.go:139] error running task "IAMRolePolicy/nodes" (9m): {SIZE}',
            "IAMRolePolicy/nodes",
        ),
    ],
    ids=range(9),
)
def test_the_resource_is_named_as_each_tool_names_it(output, resource):
    assert [each["resource"] for each in findings(output)] == [resource]


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: boxed(text, "aws_iam_role.billing", 50).replace("\n", " "),
        lambda text: boxed(text, "aws_iam_role.billing").replace("\x1b", "").replace("\n", "\r\n"),
        lambda text: textwrap.indent(
            boxed(text, "aws_iam_role.billing", 30), "2025-03-04T09:00:00.1Z "
        ),
        lambda text: textwrap.indent(boxed(text, "aws_iam_role.billing", 30), "[prod] tf: "),
        lambda text: textwrap.indent(textwrap.fill(text, 30), "> "),
        lambda text: json.dumps({"log": boxed(text, "aws_iam_role.billing", 50)}),
        *(lambda text, width=width: cut(text, width) for width in (41, 60, 80, 132, 170)),
    ],
)
def test_how_it_was_pasted_does_not_matter(paste):
    [finding] = findings(paste(INLINE_UPDATE))
    assert (finding["cause"], finding["action"]) == ("policy-syntax", "iam:PutRolePolicy")
    assert finding["resource"].startswith("IAM Role (billing), inline policy invoices")
    assert "inline policy invoices has probably been deleted" in finding["detail"]


def test_a_word_cut_in_a_table_is_still_read():
    assert [
        each["cause"] for each in findings("| Cannot exceed quo\n|    ta for PolicySize: 6144")
    ] == ["policy-too-large"]


def test_errors_keep_their_own_context_and_repeats_are_folded():
    output = (
        boxed(INLINE_UPDATE, "aws_iam_role.billing")
        + boxed("creating EC2 Instance (web): InsufficientCapacity", "aws_instance.web")
        + boxed(SIZE, "aws_iam_policy.big")
        + boxed(INLINE_UPDATE.replace("0f0f", "1e1e"), "aws_iam_role.billing")
    )
    first, second = findings(output)
    assert (first["count"], first["policy_probably_lost"]) == (2, True)
    assert (second["resource"], second["policy_probably_lost"]) == ("aws_iam_policy.big", False)


@pytest.mark.parametrize(
    ("output", "lost"),
    [
        (boxed(INLINE_UPDATE.replace("updating", "creating"), "aws_iam_role.r"), False),
        (boxed(f"putting IAM Role (r) Policy (p): {SYNTAX}", "aws_iam_role_policy.p"), False),
        (cli("MalformedPolicyDocument", "PutRolePolicy", "Syntax errors in policy."), False),
        (boxed(f"updating IAM Role (r) assume role policy: {SYNTAX}", "aws_iam_role.r"), False),
        (
            "aws_iam_policy.p: Destruction complete after 1s\n" + boxed(SIZE, "aws_iam_policy.p"),
            True,
        ),
        ("updating IAM Role (r): attaching managed policy: quota for PoliciesPerRole: 10", True),
    ],
)
def test_a_loss_is_claimed_only_where_the_tool_removes_first(output, lost):
    assert [each["policy_probably_lost"] for each in findings(output)] == [lost]


@pytest.mark.parametrize(
    "output",
    [
        "",
        "Apply complete! Resources: 3 added, 0 changed, 0 destroyed.",
        "java.nio.file.AccessDeniedException: /var/lib/data",
        "ERROR 1045 (28000): Access denied for user 'root'@'localhost'",
        "CPU Throttling is high. Rate exceeded expectations.",
        "Error: config.json contains invalid JSON",
        "checkpolicy: syntax error in policy.conf",
        "Role with name admin already exists",
        "Error: Invalid for_each argument: the given value is null",
    ],
)
def test_unrelated_text_gives_no_finding(output):
    assert findings(output) == []


def test_the_command_reads_any_encoding_and_keeps_escapes_off_the_terminal(tmp_path):
    policy = tmp_path / "policy.json"
    policy.write_text(identity(Effect="\x1b[2J"), encoding="utf-8-sig")
    text = boxed(INLINE_UPDATE, "aws_iam_role.billing").encode("utf-16")
    printed = detector("explain", "--policy", policy, stdin=text).stdout
    assert "Statement[0].Effect" in printed
    assert "has probably been deleted" in printed
    assert "\x1b" not in printed


def test_the_command_names_what_it_cannot_read(tmp_path):
    assert "missing.txt: No such" in detector("explain", tmp_path / "missing.txt", expect=2).stderr
    assert "8 MiB" in detector("explain", stdin=b"x" * (9 << 20), expect=2).stderr


@needs_shared
@pytest.mark.parametrize("name", ["diagnosis", "explain", "review/explain"])
def test_the_model_labelled_cases(name):
    for line in (SHARED / f"cases/{name}.jsonl").read_text().splitlines():
        case = json.loads(line)
        [finding] = findings(
            case["input"], json.dumps(case["policy"]) if "policy" in case else None
        )
        assert finding["cause"] == case["cause"], case["id"]
        said = " ".join(
            [finding["path"] or "", finding["detail"], finding["fix"], *finding["suspects"]]
        )
        assert [word for word in case["must_mention"] if word not in said] == [], case["id"]


@needs_shared
@pytest.mark.parametrize(
    ("name", "policy", "cause", "words"),
    [
        ("crossplane-events", None, "policy-syntax", ["my_inline_policy", "deleted"]),
        ("terraform-kms", None, "invalid-principal", ["AWSServiceRoleForAutoScaling"]),
        ("terraform-kms", "terraform-kms", "missing-service-linked-role", ["name autoscaling."]),
        (
            "kops-error",
            "kops",
            "policy-size-whitespace",
            ["5,471 of 10,240", "[8] and Statement[9]"],
        ),
        ("terraform-for-each", None, "for-each-unknown", ["map", "-target"]),
        (
            "crossplane-rds-status",
            None,
            "key-id-not-arn",
            ["status.atProvider.arn", "multi-Region"],
        ),
    ],
)
def test_the_public_reports(name, policy, cause, words):
    reports = SHARED / "reports"
    options = ["--policy", reports / f"{policy}-policy.json"] if policy else []
    [finding] = detector_json("explain", reports / f"{name}.txt", *options)["findings"]
    assert finding["cause"] == cause
    assert all(word in json.dumps(finding) for word in words)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "The specified value for policyDocument is invalid. It must contain only printable "
            "ASCII characters.",
            "policy-syntax",
        ),
        (
            f"Trust policy with trusted principal {IAM}:oidc-provider/ci.example.com must evaluate "
            "ci.example.com:sub",
            "policy-missing-element",
        ),
        ("Service role name AWSServiceRoleForECS has been taken", "entity-already-exists"),
        ("UnauthorizedOperation: Encoded authorization failure message: abc", "access-denied"),
    ],
)
def test_a_message_is_known_without_any_frame(output, cause):
    assert [each["cause"] for each in findings(output)] == [cause]


def test_each_row_of_the_catalogue_is_whole_and_explains_its_example():
    for row in messages():
        assert [known for _, known in known_messages(row.example)] == [row], row.example
        assert bool(row.read) != bool(row.detail and row.fix), row.says
        for policy in (None, "{", bucket(), trust()):
            [finding] = findings(boxed(f"applying: {row.example}", "aws_x.y", 50), policy)
            assert row.read or finding["cause"] == row.cause, row.example


def test_no_pattern_of_the_catalogue_repeats_without_bound():
    for row in messages():
        bare = re.sub(r"\[(?:\\.|[^\]])*\]|\\.", "", f"{row.says} {row.near}")
        assert not re.search(r"[*+]|,\}", bare), row.says


def test_the_managed_policies_agree_with_aws():
    paths = {name: each["Path"] for name, each in json.loads(aws_managed_policies_data).items()}
    known = managed_policies()
    for old, new in known.successors.items():
        assert old not in paths
        assert known.with_path(new) == paths[new][1:] + new
    for path, names in known.paths.items():
        assert {paths[name] for name in names if name in paths} == {f"/{path}"}


NOT_ATTACHABLE = "Policy arn:aws:iam::aws:policy/{} does not exist or is not attachable."
DENIED = f"User: {IAM}:user/ci is not authorized to perform: {{}} on resource: x {{}}"
PUT_DENIED = cli("AccessDenied", "PutBucketPolicy", "Access Denied")
ORGANIZATIONS = cli(
    "MalformedPolicyDocumentException",
    "CreatePolicy",
    "The provided policy document does not meet the requirements of the specified policy type.",
)
IN_ORGANIZATION = {"StringEquals": {"aws:PrincipalOrgID": "o-1"}}
ADVICE = [
    (NOT_ATTACHABLE.format("AWSGlueServiceRole"), None, "entity-not-found", "service-role/AWSGlue"),
    (NOT_ATTACHABLE.format("AWSConfigRole"), None, "entity-not-found", "service-role/AWS_Config"),
    (NOT_ATTACHABLE.format("a/ReadOnlyAccess"), None, "entity-not-found", "policy/ReadOnlyAccess"),
    (PUT_DENIED, bucket(Principal={"AWS": ["*"]}), "public-policy-blocked", "[0].Principal"),
    (PUT_DENIED, bucket(Principal="*", Condition=IN_ORGANIZATION), "access-denied", "own policies"),
    (PUT_DENIED, bucket(Principal="*", Effect="Deny"), "access-denied", "own policies"),
    (PUT_DENIED, None, "access-denied", "Block Public Access"),
    (DENIED.format("iam:CreateUser", "with an explicit deny"), None, "access-denied", "new user"),
    (DENIED.format("sts:AssumeRole", ""), None, "access-denied", "trust policy"),
    (ORGANIZATIONS, bucket(Effect="Deny"), "policy-prohibited-element", "aws:PrincipalArn"),
    (ORGANIZATIONS, bucket(Principal="*"), "policy-syntax", "can only deny"),
    (ORGANIZATIONS, '{"tags": {"a": {"@@assign": 1}}}', "policy-syntax", "tag policy"),
    ("Invalid repository policy provided", key(), "policy-prohibited-element", "[0].Resource"),
    ("Invalid value for the parameter Policy.", bucket(), "policy-invalid-action", "sqs:"),
    ("Invalid value for the parameter Policy.", None, "policy-syntax", "retry"),
    (
        "Policy statement action out of service scope!",
        key(Action="SNS:*"),
        "policy-invalid-action",
        "[0]",
    ),
    ("quota for ACLSizePerRole: 2048", identity(), "policy-too-large", "No higher quota"),
    ("quota for ACLSizePerRole: 2048", trust(), "policy-too-large", "Service Quotas"),
    (
        'Invalid policy document: The following action names are invalid: "dynamodb:ListStreams"',
        key(Action=["dynamodb:Scan", "dynamodb:ListStreams"]),
        "policy-invalid-action",
        "Action[1]",
    ),
    (
        "$ aws iam put-role-policy --policy-document=p/app.json\n"
        + cli("MalformedPolicyDocument", "PutRolePolicy", "This policy contains invalid Json"),
        None,
        "policy-syntax",
        "file://p/app.json",
    ),
    (cli("BadRequest", "PutPolicy", "Odd policy"), identity(Efect=1), "policy-syntax", "Efect"),
    (cli("LimitExceededException", "CreateKey", "Odd words"), None, "quota-exceeded", "Odd words"),
]


@pytest.mark.parametrize(("output", "policy", "cause", "words"), ADVICE, ids=range(len(ADVICE)))
def test_the_advice_follows_the_call_and_the_document(output, policy, cause, words):
    [finding] = findings(output, policy)
    assert finding["cause"] == cause
    assert words in json.dumps(finding)


ODD = "The widget w-1 is not ready: wait."
GO = f"operation error EC2: RunInstances, {HTTP}, api error WidgetBusy: {ODD}"
HANDLER = (
    f'Resource handler returned message: "{ODD} (Service: Ec2, Status Code: 400, Request ID: 0f)" '
    "(RequestToken: 1e, HandlerErrorCode: WidgetBusy)"
)


@pytest.mark.parametrize(
    ("output", "action"),
    [
        (cli("WidgetBusy", "RunInstances", f"{ODD}\n$ echo done"), "RunInstances"),
        (f"botocore.errorfactory.WidgetBusy: {cli('WidgetBusy', 'Run', ODD)}", "Run"),
        (boxed(f"creating EC2 Instance (a): {GO}", "aws_instance.a", 40), "ec2:RunInstances"),
        (boxed(f"WidgetBusy: {ODD} status code: 400, request id: 0f", "aws_instance.a"), None),
        (f"create failed: [{{0 {GO}  []}}]", "ec2:RunInstances"),
        (json.dumps({"level": "error", "error": GO, "stack": "x"}), "ec2:RunInstances"),
        (f"CREATE_FAILED | AWS::EC2::Instance | Web\n{HANDLER}\nError: failed: {HANDLER}", None),
        (f"{ODD} (Service: AmazonEC2; Status Code: 400; Error Code: WidgetBusy; Request", None),
        (f"WidgetBusy: {ODD}\n    at throwDefaultError (a.js:1) {{\n  '$fault': 'client'", None),
        (json.dumps({"errorCode": "WidgetBusy", "errorMessage": ODD, "x": 1}, indent=1), None),
        (f"Error: creating ECR Repository (a): WidgetBusyException: {ODD}", None),
        (f"Aws::EC2::Errors::WidgetBusy: {ODD}\nfrom a.rb", None),
    ],
    ids=range(12),
)
def test_an_unknown_error_is_reported_with_its_call_and_message(output, action):
    [finding] = findings(output)
    assert (finding["cause"], finding["action"], finding["count"]) == ("unknown", action, 1)
    assert (
        finding["detail"]
        .replace("Exception", "")
        .endswith(f'failed with WidgetBusy. AWS said: "{ODD}"')
    )


def test_an_unknown_error_is_not_hidden_by_a_known_one_beside_it():
    found = findings(f"{GO}\n{INLINE_UPDATE}\n{GO.replace('0f0f', '1e1e')}")
    assert [(each["cause"], each["count"]) for each in found] == [
        ("unknown", 2),
        ("policy-syntax", 1),
    ]


def test_a_stack_event_is_an_error_unless_it_only_follows_from_one():
    [finding] = findings(
        "CREATE_FAILED AWS::SQS::Queue Jobs Resource creation cancelled\n"
        "CREATE_FAILED AWS::S3::Bucket Site site already exists in stack other\n"
        "CREATE_FAILED AWS::CloudFormation::Stack App The following resource(s) failed"
    )
    assert (finding["cause"], finding["resource"]) == ("unknown", "AWS::S3::Bucket Site")


@pytest.mark.parametrize(
    "output",
    [
        "botocore.errorfactory.MalformedPolicyDocumentException: "
        + cli("MalformedPolicyDocument", "PutRolePolicy", "Syntax errors in policy."),
        f"  aws:iam:Role (r):\n    error: sdk.helper_schema: {INLINE_UPDATE}: provider=aws@6\n"
        f"    error: 1 error occurred:\n\t* {INLINE_UPDATE}",
        "    except iam.exceptions.MalformedPolicyDocumentException:\nClientError: "
        + cli("MalformedPolicyDocument", "PutRolePolicy", "Syntax errors in policy."),
        f'CREATE_FAILED | AWS::IAM::Role | R (R1) "{SYNTAX}" (RequestToken: 0f)\n' * 2
        + "CREATE_FAILED | AWS::IAM::Role | S (S1) Resource creation cancelled",
        "ValidationException: Invalid policy document: Syntax errors in policy. status code: 400",
        f"Error: putting IAM Role (r): {SYNTAX}\n{{\n  RespMetadata: {{\n  }},\n"
        '  Message_: "Syntax errors in policy."\n}',
    ],
)
def test_one_error_is_counted_once(output):
    assert [(each["cause"], each["count"]) for each in findings(output)] == [("policy-syntax", 1)]
