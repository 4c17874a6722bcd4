"""The made-up CloudTrail records that `detector demo` plays."""

import json
import uuid
from typing import Any, NamedTuple

from detector.util.durations import DAY, HOUR, MINUTE, format_time

Record = dict[str, Any]

PRODUCTION, STAGING, MANAGEMENT = "111122223333", "444455556666", "999988887777"
ACCOUNTS = {PRODUCTION: "production", STAGING: "staging", MANAGEMENT: "management"}

_TERRAFORM_AGENT = "APN/1.0 HashiCorp/1.0 Terraform/1.9.5 terraform-provider-aws/5.80.0"
_BUCKET = "arn:aws:s3:::checkout-receipts"
_RECEIPTS = f"{_BUCKET}/*"
_ISSUER = "oidc.eks.us-east-1.amazonaws.com/id/5B1E"
_PROVIDER = f"arn:aws:iam::{PRODUCTION}:oidc-provider/{_ISSUER}"
_POD = "system:serviceaccount:shop:checkout"
_LEGACY = f"arn:aws:iam::{PRODUCTION}:policy/legacy-config"
# A controller backs off, so its first retries come close together.
_SECONDS_TO_RETRIES = (1, 3, 7, 15, 31, 55, 85, 115, 145, 175, 205, 235)


class _Caller(NamedTuple):
    account: str
    role: str
    agent: str
    region: str = "us-east-1"
    session_name: str = "demo"

    def calls(
        self, at: float, action: str, request: Record, error: tuple[str, str] | None = None
    ) -> Record:
        service, name = action.split(":")
        return {
            "eventVersion": "1.10",
            "eventID": str(uuid.uuid4()),
            "requestID": str(uuid.uuid4()),
            "eventTime": format_time(at),
            "eventSource": f"{service}.amazonaws.com",
            "eventName": name,
            "eventType": "AwsApiCall",
            "awsRegion": self.region,
            "recipientAccountId": self.account,
            "userAgent": self.agent,
            "userIdentity": {
                "type": "AssumedRole",
                "accountId": self.account,
                "arn": self.session,
                "sessionContext": {
                    "sessionIssuer": {"arn": f"arn:aws:iam::{self.account}:role/{self.role}"}
                },
            },
            "requestParameters": request,
            **({"errorCode": error[0], "errorMessage": error[1]} if error else {}),
        }

    @property
    def session(self) -> str:
        return f"arn:aws:sts::{self.account}:assumed-role/{self.role}/{self.session_name}"


_CROSSPLANE = _Caller(
    PRODUCTION, "crossplane-provider", f"{_TERRAFORM_AGENT} crossplane-provider-aws/v1.19.0"
)
_CHECKOUT = _Caller(PRODUCTION, "checkout-api", "aws-sdk-go-v2/1.32.6")
_PLATFORM = _Caller(PRODUCTION, "platform-ci", _TERRAFORM_AGENT, session_name="run-4821")
_ADMIN = _Caller(
    PRODUCTION, "AWSReservedSSO_Admin_5f1c0a9e", "aws-cli/2.22.7", session_name="ops@example.com"
)
_MAILER = _Caller(PRODUCTION, "receipt-mailer", "Boto3/1.40.0")
_TERRAFORM = _Caller(STAGING, "terraform-ci", _TERRAFORM_AGENT)
_ORDERS = _Caller(PRODUCTION, "orders-api", "aws-sdk-java/2.29.20", "eu-west-1")
_REPORT = _Caller(PRODUCTION, "nightly-report", "Boto3/1.40.0")
_GOVERNANCE = _Caller(MANAGEMENT, "governance-ci", _TERRAFORM_AGENT)

_STORAGE = {"roleName": "checkout-api", "policyName": "storage"}
_QUEUE = {"roleName": "invoice-worker", "policyName": "queue"}
_MAIL = {"roleName": "receipt-mailer", "policyName": "mail"}
_EXPORT = {"roleName": "nightly-report", "policyName": "export"}
_REGION_LOCK = {"policyId": "p-7k2m9x4q", "targetId": PRODUCTION}
_SECRET = f"arn:aws:secretsmanager:eu-west-1:{PRODUCTION}:secret:orders/db-Xk3f9Q"
_RUN_QUERIES = {"Effect": "Allow", "Action": "athena:StartQueryExecution", "Resource": "*"}
_DENY_OTHER_REGIONS = {
    "Effect": "Deny",
    "NotAction": ["iam:*", "organizations:*", "sts:*"],
    "Resource": "*",
    "Condition": {"StringNotEquals": {"aws:RequestedRegion": "us-east-1"}},
}
_MAIL_RECEIPTS = {"Effect": "Allow", "Action": ["ses:SendEmail", "kms:Decrypt"], "Resource": "*"}
_USE_RECEIPTS = {
    "Effect": "Allow",
    "Action": ["s3:GetObject", "s3:PutObject"],
    "Resource": _RECEIPTS,
}
_SEND_ORDERS = {
    "Effect": "Allow",
    "Actions": "sqs:SendMessage",
    "Resource": f"arn:aws:sqs:us-east-1:{PRODUCTION}:orders",
}
_READ_INVOICES = {
    "Effect": "Allow",
    "Action": "sqs:ReceiveMessage",
    "Resource": f"arn:aws:sqs:us-east-1:{STAGING}:invoices",
}
_TRUST_THE_POD = {
    "Effect": "Allow",
    "Principal": {"Federated": _PROVIDER},
    "Action": "sts:AssumeRoleWithWebIdentity",
    "Condition": {"StringEquals": {f"{_ISSUER}:sub": _POD}},
}
_TRUST_LAMBDA = {
    "Effect": "Allow",
    "Principal": {"Service": "lambda.amazonaws.com"},
    "Action": "sts:AssumeRole",
}
_READ_CONFIG = {"Effect": "Allow", "Action": "ssm:GetParameter", "Resource": "*"}
_READ_SECRET = {"Effect": "Allow", "Action": "secretsmanager:GetSecretValue", "Resource": _SECRET}
_READ_RECEIPTS = _USE_RECEIPTS | {"Action": "s3:GetObject", "Resource": f"{_BUCKET}/2025/*"}
_ADMIT_STAGING = _READ_RECEIPTS | {"Principal": {"AWS": f"arn:aws:iam::{STAGING}:root"}}


def the_last_two_weeks(now: float) -> list[Record]:
    """Changes that break nothing, for the pages to tell of."""
    start = now - 12 * DAY
    trusts = {"checkout-api": _TRUST_THE_POD} | dict.fromkeys(
        ("orders-api", "receipt-mailer", "auditor"), _TRUST_LAMBDA
    )
    legacy = {"policyName": "legacy-config", "policyDocument": _document(_READ_CONFIG)}
    shared = {"bucketName": "checkout-receipts", "bucketPolicy": _document(_ADMIT_STAGING)}

    def attach(caller: _Caller, at: float, role: str, arn: str) -> Record:
        return caller.calls(at, "iam:AttachRolePolicy", {"roleName": role, "policyArn": arn})

    def create(role: str) -> Record:
        request = {"roleName": role, "assumeRolePolicyDocument": _document(trusts[role])}
        return _PLATFORM.calls(start, "iam:CreateRole", request)

    return [
        *map(create, trusts),
        _PLATFORM.calls(start + 5, "iam:CreatePolicy", legacy),
        *(attach(_PLATFORM, start + 9, role, _LEGACY) for role in ("checkout-api", "orders-api")),
        _put(_PLATFORM, start + 12, {"roleName": "orders-api", "policyName": "db"}, [_READ_SECRET]),
        _PLATFORM.calls(now - 5 * DAY, "s3:PutBucketPolicy", shared),
        attach(_ADMIN, now - 3 * DAY, "auditor", "arn:aws:iam::aws:policy/ReadOnlyAccess"),
        _put(_ADMIN, now - 2 * HOUR, _MAIL | {"policyName": "receipts"}, [_READ_RECEIPTS]),
    ]


def good_policies(now: float) -> list[Record]:
    return [
        _put(_CROSSPLANE, now - 6 * DAY, _STORAGE, [_USE_RECEIPTS]),
        _put(_TERRAFORM, now - 2 * DAY, _QUEUE, [_READ_INVOICES]),
        _put(_PLATFORM, now - 4 * DAY, _MAIL, [_MAIL_RECEIPTS]),
        _put(_PLATFORM, now - 9 * DAY, _EXPORT, [_RUN_QUERIES]),
    ]


def calls_that_work(now: float) -> list[Record]:
    reads = (now - 5 * MINUTE - hours * HOUR for hours in range(24))
    hours = [now - 9 * MINUTE - hours * HOUR for hours in range(6 * 24 - 1)]
    minutes = [now - minutes * MINUTE for minutes in range(5, 120)]
    nights = (now - 9 * HOUR - days * DAY for days in range(5))
    return [
        *(
            _ORDERS.calls(at, "secretsmanager:GetSecretValue", {"secretId": _SECRET})
            for at in reads
        ),
        *(_REPORT.calls(at, "athena:StartQueryExecution", {}) for at in nights),
        *map(_pod_gets_its_role, hours),
        *(_on_a_receipt(at, "GetObject") for at in (*hours, *minutes)),
        *(_on_a_receipt(at, "PutObject") for at in (*hours[::3], *minutes[::4])),
    ]


def _pod_gets_its_role(at: float) -> Record:
    role = f"arn:aws:iam::{PRODUCTION}:role/{_CHECKOUT.role}"
    identity = {"type": "WebIdentityUser", "userName": _POD, "identityProvider": _PROVIDER}
    record = _CHECKOUT.calls(at, "sts:AssumeRoleWithWebIdentity", {"roleArn": role})
    return record | {"userIdentity": identity, "resources": [{"ARN": role}]}


def _on_a_receipt(at: float, call: str, error: tuple[str, str] | None = None) -> Record:
    request = {"bucketName": "checkout-receipts", "key": "1042.pdf"}
    resources = [{"ARN": f"{_BUCKET}/1042.pdf"}, {"accountId": PRODUCTION, "ARN": _BUCKET}]
    record = _CHECKOUT.calls(at, f"s3:{call}", request, error)
    return record | {"eventCategory": "Data", "managementEvent": False, "resources": resources}


def crossplane_loses_a_policy(now: float) -> list[Record]:
    start = now - _SECONDS_TO_RETRIES[-1]
    return [
        _CROSSPLANE.calls(start, "iam:DeleteRolePolicy", _STORAGE),
        *(crossplane_retries(start + seconds) for seconds in _SECONDS_TO_RETRIES),
        *(checkout_is_denied(start + seconds, "GetObject") for seconds in (42, 66, 128, 190)),
        *(checkout_is_denied(start + seconds, "PutObject") for seconds in (98, 221)),
    ]


def crossplane_retries(at: float) -> Record:
    statements = [_USE_RECEIPTS, _SEND_ORDERS]
    return _put(_CROSSPLANE, at, _STORAGE, statements, "Syntax errors in policy.")


def checkout_is_denied(at: float, call: str) -> Record:
    message = (
        f"User: {_CHECKOUT.session} is not authorized to perform: s3:{call} on resource: "
        f'"arn:aws:s3:::checkout-receipts/1042.pdf" because no identity-based policy allows the '
        f"s3:{call} action"
    )
    return _on_a_receipt(at, call, ("AccessDenied", message))


def terraform_loses_a_policy(now: float) -> list[Record]:
    refusal = 'Resource invoices must be in ARN format or "*".'
    return [
        _TERRAFORM.calls(now - 50, "iam:DeleteRolePolicy", _QUEUE),
        _put(_TERRAFORM, now - 49, _QUEUE, [_READ_INVOICES | {"Resource": "invoices"}], refusal),
    ]


def terraform_repairs_it(now: float) -> list[Record]:
    return [_put(_TERRAFORM, now, _QUEUE, [_READ_INVOICES])]


def an_edit_takes_too_much(now: float) -> list[Record]:
    message = (
        f"User: {_MAILER.session} is not authorized to perform: kms:Decrypt on resource: "
        f"arn:aws:kms:us-east-1:{PRODUCTION}:key/receipts because no identity-based policy allows "
        "the kms:Decrypt action"
    )
    return [
        _put(_PLATFORM, now - 20, _MAIL, [_MAIL_RECEIPTS | {"Action": "ses:SendEmail"}]),
        _MAILER.calls(now - 1, "kms:Decrypt", {}, ("AccessDenied", message)),
    ]


def an_scp_stops_a_working_call(now: float) -> list[Record]:
    content = _document(_DENY_OTHER_REGIONS)
    policy = {"name": "region-lock", "type": "SERVICE_CONTROL_POLICY"}
    created = _GOVERNANCE.calls(
        now - 161, "organizations:CreatePolicy", policy | {"content": content}
    )
    answer = {"policy": {"policySummary": policy | {"id": _REGION_LOCK["policyId"]}}}
    action = "secretsmanager:GetSecretValue"
    message = (
        f"User: {_ORDERS.session} is not authorized to perform: {action} on resource: {_SECRET} "
        "with an explicit deny in a service control policy"
    )
    return [
        created | {"responseElements": answer},
        _GOVERNANCE.calls(now - 160, "organizations:AttachPolicy", _REGION_LOCK),
        *(_ORDERS.calls(now - ago, action, {}, ("AccessDenied", message)) for ago in (120, 65, 10)),
    ]


def the_scp_is_detached(now: float) -> list[Record]:
    return [_GOVERNANCE.calls(now, "organizations:DetachPolicy", _REGION_LOCK)]


def a_policy_in_use_is_deleted(now: float) -> list[Record]:
    return [_PLATFORM.calls(now - 6 * MINUTE, "iam:DeleteRolePolicy", _EXPORT)]


def _document(*statements: Record) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def _put(
    caller: _Caller, at: float, target: Record, statements: list[Any], refusal: str | None = None
) -> Record:
    document = _document(*statements)
    error = ("MalformedPolicyDocumentException", refusal) if refusal else None
    return caller.calls(at, "iam:PutRolePolicy", target | {"policyDocument": document}, error)
