"""A workload's calls, and the changes outside IAM that can stop them."""

import json

from detector.util.durations import HOUR
from tests.support.records import ACCOUNT, record

READ = "ssm:GetParameter"
PARAMETER = f"arn:aws:ssm:us-east-1:{ACCOUNT}:parameter/db"
MANAGEMENT = "999900001111"
BY_SCP = "with an explicit deny in a service control policy"
BY_DENY = "with an explicit deny in an identity-based policy"
BY_ENDPOINT = "because no VPC endpoint policy allows the action"


def works(at, action=READ, by="api", resource=PARAMETER, **options):
    call = record(at, action, by=by, **{"agent": "Boto3/1.40.0"} | options)
    return call | ({"resources": [{"ARN": resource}]} if resource else {})


def fails(at, because="", action=READ, by="api", resource=PARAMETER, **options):
    message = f"User: {by} is not authorized to perform: {action} on resource: {resource} {because}"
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
