"""A workload's calls, and the changes outside IAM that can stop them."""

import json

from detector.util.durations import HOUR
from tests.support.records import ACCOUNT, new_id, record

READ = "ssm:GetParameter"
PARAMETER = f"arn:aws:ssm:us-east-1:{ACCOUNT}:parameter/db"
KEY = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/1234"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/api"
PROVIDER = f"arn:aws:iam::{ACCOUNT}:oidc-provider/oidc.example.com"
MANAGEMENT, PARTNER = "999900001111", "555566667777"
NO_ALLOW = "because no identity-based policy allows the action"
NOT_ADMITTED = "because no resource-based policy allows the action"
BY_RESOURCE = "with an explicit deny in a resource-based policy"
BY_BOUNDARY = "with an explicit deny in a permissions boundary"
BY_RCP = "with an explicit deny in a resource control policy"
BY_SCP = "with an explicit deny in a service control policy"
BY_DENY = "with an explicit deny in an identity-based policy"
BY_ENDPOINT = "because no VPC endpoint policy allows the action"


def works(at, action=READ, by="api", resource=PARAMETER, **options):
    call = record(at, action, by=by, **{"agent": "Boto3/1.40.0"} | options)
    return call | ({"resources": [{"ARN": resource}]} if resource else {})


def fails(at, because="", action=READ, by="api", resource=PARAMETER, **options):
    user = f"arn:aws:sts::{options.get('account', ACCOUNT)}:assumed-role/{by}/run"
    message = (
        f"User: {user} is not authorized to perform: {action} on resource: {resource} {because}"
    )
    return works(at, action, by, None, error=("AccessDenied", message), **options)


def in_use(until=-300, **options):
    """Successes in three different hours."""
    return [works(until - hours * HOUR, **options) for hours in (2, 1, 0)]


def other_work(*times, **options):
    """Another role's successes, which show that the account's reads still arrive."""
    return [works(at, "sqs:ListQueues", "other", None, **options) for at in times]


def organization(at, name, request):
    return record(at, f"organizations:{name}", request, by="platform-ci", account=MANAGEMENT)


def create_scp(at, *actions, policy_id="p-lock", name="region-lock"):
    content = {"Statement": [{"Effect": "Deny", "Action": actions, "Resource": "*"}]}
    request = {"name": name, "type": "SERVICE_CONTROL_POLICY", "content": json.dumps(content)}
    summary = {"id": policy_id, "name": name, "type": "SERVICE_CONTROL_POLICY"}
    created = {"responseElements": {"policy": {"policySummary": summary}}}
    return organization(at, "CreatePolicy", request) | created


def attach_scp(at, target="ou-prod", policy_id="p-lock"):
    return organization(at, "AttachPolicy", {"policyId": policy_id, "targetId": target})


def detach_scp(at, target="ou-prod", policy_id="p-lock"):
    return organization(at, "DetachPolicy", {"policyId": policy_id, "targetId": target})


def edit_scp(at, *statements, policy_id="p-lock"):
    request = {"policyId": policy_id, "content": document(*statements)}
    return organization(at, "UpdatePolicy", request)


def allow(action, resource="*", **more):
    """A statement. `more` is such as `Principal=...`."""
    return {"Effect": "Allow", "Action": action, "Resource": resource} | more


def deny(action, resource="*", **more):
    return allow(action, resource, **more) | {"Effect": "Deny"}


def admit(name, action="*", account=ACCOUNT):
    """A statement of a resource policy, for a name such as `role/api` or `root`."""
    return allow(action, Principal={"AWS": f"arn:aws:iam::{account}:{name}"})


def document(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def key_policy(at, *statements, **options):
    request = {"keyId": "1234", "policy": document(*statements)}
    return record(at, "kms:PutKeyPolicy", request, **options)


def bucket_policy(at, *statements, **options):
    request = {"bucketName": "orders", "bucketPolicy": document(*statements)}
    return record(at, "s3:PutBucketPolicy", request, **options)


def unexplained(call, message="Access Denied"):
    """The call, denied with a message that names no action or resource."""
    return call | {"errorCode": "AccessDenied", "errorMessage": message}


def gets_object(at, because=None, *, bucket="orders", account=ACCOUNT):
    """A data event of `role/api` in `account`, on a bucket of ACCOUNT. `because` denies it."""
    arn, call = f"arn:aws:s3:::{bucket}", {"action": "s3:GetObject", "account": account}
    made = works(at, **call) if because is None else fails(at, because, resource=f"{arn}/a", **call)
    return made | {
        "eventCategory": "Data",
        "requestParameters": {"bucketName": bucket, "key": "a"},
        "resources": [{"ARN": f"{arn}/a"}, {"accountId": ACCOUNT, "ARN": arn}],
    }


def owners_copy(call):
    """The record that ACCOUNT gets of another account's call on its resource."""
    identity = {"type": "AWSAccount", "accountId": call["recipientAccountId"]}
    return call | {"eventID": new_id(), "recipientAccountId": ACCOUNT, "userIdentity": identity}


def by_service(call, service="lambda.amazonaws.com"):
    return call | {"userIdentity": {"type": "AWSService", "invokedBy": service}}


def pod_assumes(at, sub="system:serviceaccount:shop:api"):
    identity = {
        "type": "WebIdentityUser",
        "principalId": f"{PROVIDER}:sts.amazonaws.com:{sub}",
        "userName": sub,
        "identityProvider": PROVIDER,
    }
    return works(at, "sts:AssumeRoleWithWebIdentity", resource=ROLE) | {"userIdentity": identity}


def pod_trust(*names):
    subs = [f"system:serviceaccount:shop:{name}" for name in names]
    tests = {"oidc.example.com:sub": subs, "oidc.example.com:aud": "sts.amazonaws.com"}
    statement = {
        "Effect": "Allow",
        "Action": "sts:AssumeRoleWithWebIdentity",
        "Principal": {"Federated": PROVIDER},
        "Condition": {"StringEquals": tests},
    }
    return document(statement)
