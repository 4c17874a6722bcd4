"""The made-up CloudTrail records that `detector demo` plays."""

import json
import uuid
from typing import Any, NamedTuple

from detector.util.durations import DAY, HOUR, MINUTE, format_time

Record = dict[str, Any]

PRODUCTION, STAGING, MANAGEMENT = "111122223333", "444455556666", "999988887777"
ACCOUNTS = {PRODUCTION: "production", STAGING: "staging", MANAGEMENT: "management"}

_TERRAFORM_AGENT = "APN/1.0 HashiCorp/1.0 Terraform/1.9.5 terraform-provider-aws/5.80.0"
_RECEIPTS = "arn:aws:s3:::checkout-receipts/*"
# A controller backs off, so its first retries come close together.
_SECONDS_TO_RETRIES = (1, 3, 7, 15, 31, 55, 85, 115, 145, 175, 205, 235)


class _Caller(NamedTuple):
    account: str
    role: str
    agent: str
    region: str = "us-east-1"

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
        return f"arn:aws:sts::{self.account}:assumed-role/{self.role}/demo"


_CROSSPLANE = _Caller(
    PRODUCTION, "crossplane-provider", f"{_TERRAFORM_AGENT} crossplane-provider-aws/v1.19.0"
)
_CHECKOUT = _Caller(PRODUCTION, "checkout-api", "aws-sdk-go-v2/1.32.6")
_PLATFORM = _Caller(PRODUCTION, "platform-ci", _TERRAFORM_AGENT)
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


def good_policies(now: float) -> list[Record]:
    return [
        _put(_CROSSPLANE, now - 6 * DAY, _STORAGE, [_USE_RECEIPTS]),
        _put(_TERRAFORM, now - 2 * DAY, _QUEUE, [_READ_INVOICES]),
        _put(_PLATFORM, now - 4 * DAY, _MAIL, [_MAIL_RECEIPTS]),
        _put(_PLATFORM, now - 9 * DAY, _EXPORT, [_RUN_QUERIES]),
    ]


def calls_that_work(now: float) -> list[Record]:
    reads = (now - 5 * MINUTE - hours * HOUR for hours in range(24))
    nights = (now - 9 * HOUR - days * DAY for days in range(5))
    return [
        *(
            _ORDERS.calls(at, "secretsmanager:GetSecretValue", {"secretId": _SECRET})
            for at in reads
        ),
        *(_REPORT.calls(at, "athena:StartQueryExecution", {}) for at in nights),
    ]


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
    request = {"bucketName": "checkout-receipts", "key": "1042.pdf"}
    record = _CHECKOUT.calls(at, f"s3:{call}", request, ("AccessDenied", message))
    return record | {"eventCategory": "Data", "managementEvent": False}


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
    content = json.dumps({"Version": "2012-10-17", "Statement": [_DENY_OTHER_REGIONS]})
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


def _put(
    caller: _Caller, at: float, target: Record, statements: list[Any], refusal: str | None = None
) -> Record:
    document = json.dumps({"Version": "2012-10-17", "Statement": statements})
    error = ("MalformedPolicyDocumentException", refusal) if refusal else None
    return caller.calls(at, "iam:PutRolePolicy", target | {"policyDocument": document}, error)
