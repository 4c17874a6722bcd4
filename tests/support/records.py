"""Synthetic CloudTrail records, in the shape of real ones."""

import json
import random
import time
import uuid
from datetime import datetime

from detector.util.durations import format_time

ACCOUNT = "111122223333"
START = int(datetime.fromisoformat("2025-03-04T09:00:00Z").timestamp())
TERRAFORM = "APN/1.0 HashiCorp/1.0 Terraform/1.9.5 terraform-provider-aws/5.80.0"
CROSSPLANE = f"{TERRAFORM} crossplane-provider-aws/v1.19.0"
MALFORMED = ("MalformedPolicyDocumentException", "Syntax errors in policy.")
IDS = random.Random()
"""Draws the records' ids. Every test seeds it."""


def new_id():
    return str(uuid.UUID(int=IDS.getrandbits(128), version=4))


def policy(*actions, effect="Allow"):
    statement = {"Effect": effect, "Action": list(actions), "Resource": "*"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


GOOD = policy("s3:GetObject")
BAD = policy("s3:GetObject", "sqs:SendMessage", effect="allow")


def record(
    at,
    action,
    request=None,
    *,
    error=None,
    by="deployer",
    agent=TERRAFORM,
    account=ACCOUNT,
    region="us-east-1",
    session="run",
):
    """A call `at` seconds after START. `error` is a code and a message."""
    service, name = action.split(":")
    return {
        "eventVersion": "1.10",
        "eventID": new_id(),
        "requestID": new_id(),
        "eventTime": format_time(START + at),
        "eventSource": f"{service}.amazonaws.com",
        "eventName": name,
        "eventType": "AwsApiCall",
        "awsRegion": region,
        "recipientAccountId": account,
        "userAgent": agent,
        "userIdentity": {
            "type": "AssumedRole",
            "accountId": account,
            "arn": f"arn:aws:sts::{account}:assumed-role/{by}/{session}",
            "sessionContext": {"sessionIssuer": {"arn": f"arn:aws:iam::{account}:role/{by}"}},
        },
        "requestParameters": request,
        "readOnly": name.startswith(("Get", "List", "Describe")),
        **({"errorCode": error[0], "errorMessage": error[1]} if error else {}),
    }


def delete(at, name="app", *, role="orders-api", **options):
    return record(at, "iam:DeleteRolePolicy", {"roleName": role, "policyName": name}, **options)


def put(at, name="app", *, role="orders-api", document=GOOD, **options):
    request = {"roleName": role, "policyName": name, "policyDocument": document}
    return record(at, "iam:PutRolePolicy", request, **options)


def refused(at, name="app", *, document=BAD, error=MALFORMED, **options):
    return put(at, name, document=document, error=error, **options)


def denied(at, action="s3:GetObject", *, by="orders-api", resource="*", because=None, **options):
    because = because or f"because no identity-based policy allows the {action} action"
    message = f"User: {by} is not authorized to perform: {action} on resource: {resource} {because}"
    return record(at, action, error=("AccessDenied", message), by=by, **options)


def loss(at=0, **options):
    """The headline story: a delete, and a put that IAM refuses."""
    return [delete(at, **options), refused(at + 1, **options)]


def seconds_until_now():
    """The `at` that dates a record at this moment."""
    return int(time.time()) - START


def seconds_of(record):
    """The `at` of a record."""
    return int(datetime.fromisoformat(record["eventTime"]).timestamp()) - START


def shifted(records, by):
    def moved(text):
        return format_time(datetime.fromisoformat(text).timestamp() + by)

    return [{**each, "eventTime": moved(each["eventTime"])} for each in records]


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)
