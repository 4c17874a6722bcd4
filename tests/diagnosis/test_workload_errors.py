"""What workloads print when access fails. The texts are synthetic, the answers model-labelled."""

import json

import pytest

from detector.diagnosis.catalogue import messages
from detector.diagnosis.explain.findings import explain_output
from tests.diagnosis.documents import identity
from tests.diagnosis.test_explain import HTTP, boxed, cli, findings
from tests.support.workload import BY_SCP

ACCOUNT = "111122223333"
API = f"arn:aws:sts::{ACCOUNT}:assumed-role/api/run"
NODE = f"arn:aws:sts::{ACCOUNT}:assumed-role/eks-node-group/i-0123456789abcdef0"
IMAGE = f"{ACCOUNT}.dkr.ecr.eu-west-1.amazonaws.com/api:1"
KEY = f"arn:aws:kms:eu-west-1:{ACCOUNT}:key/1234"
QUEUE_URL = f"https://sqs.eu-west-1.amazonaws.com/{ACCOUNT}/jobs"
NO_IDENTITY = "because no identity-based policy allows the action"
NO_RESOURCE = "because no resource-based policy allows the action"
TASK = "ResourceInitializationError: unable to pull secrets or registry auth: retrieval failed:"
LAMBDA = "Lambda was unable to decrypt the environment variables because KMS access was denied."
CIPHERTEXT = "The ciphertext refers to a customer master key that does not exist."
PULL = f'Warning Failed 9s kubelet Failed to pull image "{IMAGE}": failed to resolve "{IMAGE}":'
JAVA_403 = "(Service: Amazon S3; Status Code: 403; Error Code: AccessDenied; Request ID: 0F)"
METADATA = (
    "{\n  '$fault': 'client',\n  '$metadata': { httpStatusCode: 403, extendedRequestId: 'x' }"
)


def denied(action, resource, reason="", caller=API):
    return f"User: {caller} is not authorized to perform: {action} on resource: {resource} {reason}"


def said(output, policy=None):
    [finding] = findings(output, policy)
    return finding["cause"], " ".join([finding["detail"], *finding["suspects"], finding["fix"]])


BARE_S3 = {
    "boto3": "botocore.exceptions.ClientError: "
    + cli("AccessDenied", "GetObject", "Access Denied"),
    "cli head": "fatal error: " + cli("403", "HeadObject", "Forbidden"),
    "go": f"operation error S3: HeadObject, {HTTP}, HostID: x, api error Forbidden: Forbidden",
    "old go": "AccessDenied: Access Denied\n\tstatus code: 403, request id: 0F, host id: x",
    "java": "software.amazon.awssdk.services.s3.model.S3Exception: null (Service: S3, Status Code: "
    "403, Request ID: 0F)\n\tat software.amazon.awssdk.core.Handler.handle(Handler.java:1)",
    "old java": f"java.io.IOException: no: Access Denied {JAVA_403}\n\tat a.B.c(B.java:1)\nCaused "
    f"by: com.amazonaws.services.s3.model.AmazonS3Exception: Access Denied {JAVA_403}",
    "javascript": f"AccessDenied: Access Denied\n    at throwDefaultError (a.js:1) {METADATA},\n"
    "  Code: 'AccessDenied'\n}",
    "javascript head": f"403: UnknownError\n    at throwDefaultError (a.js:1) {METADATA}",
    "old javascript": "Forbidden: null\n at Request.extractError (aws-sdk/lib/services/s3.js:1:1)",
    "lambda": json.dumps(
        {
            "errorType": "AccessDenied",
            "errorMessage": "Access Denied",
            "name": "AccessDenied",
            "$fault": "client",
            "stack": ["AccessDenied: Access Denied", "at de_GetObjectCommandError (a.js:1)"],
        }
    ),
    "dotnet": "Amazon.S3.AmazonS3Exception: Access Denied\n ---> Amazon.Runtime.Internal."
    "HttpErrorResponseException: Exception of type 'X' was thrown.\n   at Amazon.Runtime.Send()",
    "dotnet head": "Amazon.S3.AmazonS3Exception: Error making request with Error Code Forbidden.",
    "ruby": "a.rb:17:in `call': Access Denied (Aws::S3::Errors::AccessDenied)\n\tfrom b.rb:3",
    "rails": "Aws::S3::Errors::AccessDenied (Access Denied):",
    "ruby head": "Aws::S3::Errors::Forbidden: Aws::S3::Errors::Forbidden",
    "xml": "<Error><Code>AccessDenied</Code><Message>Access Denied</Message><RequestId>0F"
    "</RequestId><HostId>x</HostId></Error>",
}


@pytest.mark.parametrize("output", BARE_S3.values(), ids=BARE_S3)
def test_a_bare_denial_of_s3_has_its_suspects_in_every_sdk(output):
    cause, words = said(output)
    assert cause == "access-denied"
    for expected in ("bucket policy", "KMS key", "s3:ListBucket", "Pod Identity", "does not say"):
        assert expected in words


DENIALS = [
    (denied("a:B", f"\n{KEY}", f"with an explicit deny {JAVA_403}"), "explicit deny", "not say"),
    (
        "Amazon.Runtime.AmazonClientException: No role\n ---> Amazon.SecurityToken.StsException: "
        "Not authorized to perform sts:AssumeRoleWithWebIdentity",
        "trust policy",
        'No role"',
    ),
    ("CannotPullContainerError: pull access denied for api", "Docker Hub", "ECR refused"),
    (cli("AccessDenied", "ListObjectsV2", "Access Denied"), "s3:ListBucket was denied", "KMS"),
    (cli("AccessDenied", "PutObject", "Access Denied"), "encryption header", "Requester"),
    (f"Access to the resource {QUEUE_URL} is denied.", "queue policy", "bucket"),
    (cli("AccessDeniedException", "Decrypt", ""), "a grant that was revoked", "bucket"),
    (cli("AccessDeniedException", "GetSecretValue", "Access denied"), "secret's KMS", "bucket"),
    (cli("AccessDeniedException", "StartJob", "Ask your admin."), '"Ask your admin."', "bucket"),
    ("Aws::SimpleNotificationService::Errors::AccessDenied: no", "topic policy", "bucket"),
    (cli("AccessDenied", "GetObject", CIPHERTEXT), "key policy", "bucket"),
    (cli("KMS.AccessDeniedException", "SendMessage", "null"), "key policy", "queue"),
    (cli("AccessDenied", "AssumeRoleWithWebIdentity", "Unknown"), "serviceaccount:", "boundary"),
    (denied("SNS:Publish", f"arn:aws:sns:eu-west-1:{ACCOUNT}:t"), "topic policy", "Pod Identity"),
    (denied("kms:Decrypt", KEY, NO_RESOURCE), "in the key policy", "boundary"),
    (denied("kms:Decrypt", KEY, NO_IDENTITY), "grant", "must allow it too"),
    (denied("kms:Sign", KEY.replace("1111", "9999"), NO_IDENTITY), "must allow it too", "Deny"),
    (denied("s3:GetObject", "*", "with an explicit deny"), "the bucket policy", "Allow s3"),
    (
        denied("s3:GetObject", "*", "with an explicit deny in a resource-based policy"),
        "owner of the bucket policy",
        "boundary",
    ),
    (
        denied(
            "a:B", "*", "with an explicit deny in an identity-based policy: arn:aws:iam::1:p/no."
        ),
        "policy arn:aws:iam::1:p/no for an exception",
        "boundary",
    ),
    (
        cli("AccessDenied", "GetObject", denied("s3:ListBucket", "arn:aws:s3:::b", NO_IDENTITY)),
        "object does not exist",
        "KMS",
    ),
    (denied("s3:GetObject", "*", NO_IDENTITY, NODE), "give the pod its own role", "boundary"),
    (denied("ecr:BatchGetImage", "*", NO_IDENTITY, NODE), "Allow ecr:BatchGetImage", "pod"),
    (denied("es:ESHttpGet", "*", NO_RESOURCE, "anonymous"), "not signed", "Allow es"),
    (denied("sts:AssumeRole", "arn:aws:iam::None:role/a"), "no account id", "trust"),
    (denied("sts:AssumeRole", "arn:aws:iam::xxxx:role/a"), "trust policy", "no account id"),
    (f"{PULL} unexpected status from HEAD request: 403 Forbidden", "repository policy", "login"),
    (f"{PULL} pull access denied, no: no basic auth credentials", "no valid login", "repository p"),
    (f"{PULL} {denied('ecr:BatchGetImage', '*', NO_IDENTITY)}: 403 Forbidden", "role api", "VPC"),
    (f"{TASK} AccessDeniedException: {denied('ssm:GetParameters', '*')}", "execution role", "NAT"),
    (f"{TASK} AccessDeniedException: Access to KMS is not allowed", "key policy", "NAT"),
    (f"{LAMBDA} KMS Exception: AccessDeniedExceptionKMS Message: {CIPHERTEXT}", "grant", "region"),
    (
        f"{LAMBDA} {denied('kms:Decrypt', KEY, BY_SCP)}",
        "service control policy",
        "recreated",
    ),
    (
        'E0304 09:00:00.1 1 memcache.go:265] "Unhandled Error" err="the server has asked for the '
        'client to provide credentials"\nerror: You must be logged in to the server (Unauthorized)',
        "access entry",
        "RBAC",
    ),
    (boxed("Unauthorized", "kubernetes_namespace.app"), "access entry", "RBAC"),
    ('User "system:serviceaccount:a:b" cannot get resource "pods"', "RBAC", "access entry"),
]


@pytest.mark.parametrize(("output", "says", "never"), DENIALS, ids=range(len(DENIALS)))
def test_a_denial_gets_the_advice_of_its_service_and_caller(output, says, never):
    cause, words = said(output)
    assert (cause, says in words, never in words) == ("access-denied", True, False), words


@pytest.mark.parametrize(
    ("output", "cause", "says"),
    [
        (f"{TASK} RequestError: send request failed caused by: i/o timeout", "unknown", "network"),
        (cli("AccessDenied", "GetObject", "Request has expired"), "invalid-credentials", "URL"),
        (
            "403 Forbidden: The AWS Access Key Id you provided does not exist in our records.",
            "invalid-credentials",
            "deactivated",
        ),
        (
            "Traceback (most recent call last):\n    raise NoCredentialsError()\n"
            "botocore.exceptions.NoCredentialsError: Unable to locate credentials",
            "invalid-credentials",
            "Pod Identity",
        ),
        (
            "software.amazon.awssdk.core.exception.SdkClientException: Unable to load credentials "
            "from any of the providers: [WebIdentityTokenCredentialsProvider(): Not authorized to "
            "perform sts:AssumeRoleWithWebIdentity (Service: Sts, Status Code: 403)]",
            "access-denied",
            "trust policy",
        ),
        (
            "WebIdentityErr: failed to retrieve credentials\ncaused by: InvalidIdentityToken: No "
            "OpenIDConnect provider found in your account\n\tstatus code: 400, request id: 0f",
            "invalid-credentials",
            "issuer",
        ),
        (cli("InvalidObjectState", "GetObject", "Archived"), "unknown", "Archived"),
    ],
    ids=range(7),
)
def test_a_failure_that_only_looks_like_another_is_told_apart(output, cause, says):
    found, words = said(output)
    assert (found, says in words) == (cause, True), words


@pytest.mark.parametrize(
    "output",
    [
        'Failed to pull image "gcr.io/a/b": unexpected status: 403 Forbidden',
        f"Pushed {IMAGE}\n{'The next step begins. ' * 9}\ncurl: 403 Forbidden",
        "org.springframework.security.access.AccessDeniedException: Access is denied, request id 1",
        "Error: Unauthorized",
    ],
)
def test_a_denial_by_something_else_is_not_put_on_aws(output):
    assert findings(output) == []


def refused_partition(arn):
    return f'Partition "{arn.split(":")[1]}" is not valid for resource "{arn}".'


@pytest.mark.parametrize(
    ("output", "right"),
    [
        (
            refused_partition("arn:aws:ssm:cn-north-1:1:parameter/a"),
            "arn:aws-cn:ssm:cn-north-1:1:parameter/a.",
        ),
        (refused_partition("arn:aws:s3:::b"), "arn:aws-us-gov:s3:::b in GovCloud, or arn:aws-cn:"),
        (refused_partition("arn:aws-cn:s3:::b"), "arn:aws:s3:::b in the commercial regions, or"),
        (refused_partition("arn:${P}:sqs:eu-west-1:1:q"), "arn:aws:sqs:eu-west-1:1:q."),
        (refused_partition("arn:s3:::b:*"), "each as arn:partition:service"),
        (
            f"attaching (arn:aws:iam::aws:policy/P) in cn-north-1: {HTTP}: Invalid ARN partition",
            "arn:aws-cn:iam::aws:policy/P.",
        ),
        (
            "us-gov-west-1: Policy arn:aws:iam::aws:policy/P does not exist",
            "arn:aws-us-gov:iam::aws:policy/P.",
        ),
        (
            denied("sts:AssumeRole", "arn:aws:iam::1:role/a", "", "arn:aws-us-gov:iam::1:user/u"),
            "arn:aws-us-gov:iam::1:role/a.",
        ),
    ],
    ids=range(8),
)
def test_a_wrong_partition_gets_the_corrected_arn(output, right):
    assert f"Write {right}" in said(output)[1]


def test_the_corrected_arn_keeps_its_place_in_the_document():
    arn = "arn:was:sqs:eu-west-1:1:q"
    [finding] = findings(refused_partition(arn), identity(Resource=arn))
    assert finding["path"] == "Statement[0].Resource"
    assert "arn:aws:sqs:eu-west-1:1:q" in finding["fix"]


def test_a_copy_names_its_bucket_unless_it_has_two():
    error = cli("AccessDenied", "PutObject", "Access Denied")
    found = [
        findings(f"copy failed: {source} to s3://logs/a {error}") for source in ("a", "s3://old/a")
    ]
    assert [finding["resource"] for [finding] in found] == ["arn:aws:s3:::logs", None]


@pytest.mark.parametrize("following", ["Retrying in 5 s", "2025/03/04 stop", "\tat a.B(B.java:1)"])
def test_the_next_line_of_a_log_is_no_part_of_the_resource(following):
    [finding] = findings(f"{denied('kms:Decrypt', KEY).strip()}\n{following}")
    assert finding["resource"] == KEY


def test_the_sessions_of_one_role_are_one_finding():
    output = "\n".join(denied("a:B", "*", NO_IDENTITY, f"{API}{number}") for number in range(3))
    assert [finding["count"] for finding in findings(output)] == [3]


@pytest.mark.parametrize("before", [15_960, 15_999, 16_000, 40_000])
def test_a_message_is_found_once_wherever_a_long_log_has_it(before):
    output = f"{'x' * before} {denied('a:B', '*')} {'y ' * 2000} Unable to locate credentials"
    found = findings(output)
    assert [(finding["cause"], finding["count"]) for finding in found] == [
        ("access-denied", 1),
        ("invalid-credentials", 1),
    ]
    assert "role api" in found[0]["detail"]


@pytest.mark.parametrize(
    "output",
    [
        "OSError: AWS Error ACCESS_DENIED during HeadObject operation: No response body.",
        'File "s3fs/core.py", line 142, in _error_wrapper\nPermissionError: Access Denied',
        'unhandled error (AccessDenied): Error { code: "AccessDenied", message: "Access Denied", '
        'aws_request_id: "A1", s3_extended_request_id: "b2" }',
        'Error executing "PutObject" on "https://orders.s3.amazonaws.com/a"; AWS HTTP error: '
        "AccessDenied (client): Access Denied",
    ],
    ids=["C++", "s3fs", "Rust", "PHP"],
)
def test_a_bare_denial_of_s3_through_another_sdk(output):
    [finding] = findings(output)
    assert finding["cause"] == "access-denied"
    assert any("bucket policy" in suspect for suspect in finding["suspects"])


def test_a_permission_error_of_something_else_is_not_from_aws():
    assert findings("PermissionError: Access Denied") == []


@pytest.mark.parametrize("start", ["Error: ", ""], ids=["framed", "in one log"])
def test_past_a_limit_errors_that_differ_only_in_numbers_count_as_one(monkeypatch, start):
    monkeypatch.setattr("detector.diagnosis.explain.findings._MOST_TOLD_APART", 3)
    said = (
        "User: arn:aws:iam::111122223333:user/ci is not authorized to perform: {} on resource: {}"
    )
    log = [said.format("s3:GetObject", f"arn:aws:s3:::a/{number}") for number in range(20)]
    log.append(said.format("s3:PutObject", "arn:aws:s3:::a/0"))
    found = explain_output("\n".join(start + line for line in log), None)
    assert len(found) <= 5
    assert (found.total(), list(found)[-1].action) == (21, "s3:PutObject")


def test_each_row_has_keywords_that_spare_most_texts_its_search():
    assert [row.says for row in messages() if min(map(len, row.keywords)) < 5] == []
