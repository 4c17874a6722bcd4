"""Records of the IAM calls that the ledger follows. `holder` is such as `role/api`."""

import json

from tests.support.records import ACCOUNT, GOOD, record

TRUST = json.dumps(
    {
        "Statement": [
            {
                "Effect": "Allow",
                "Action": "sts:AssumeRole",
                "Principal": {"Service": "ec2.amazonaws.com"},
            }
        ]
    }
)
LIMIT = ("LimitExceededException", "Cannot exceed quota")
LONG_AGO = -86400


def trusting(*principals):
    statement = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": principals}}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def arn(name):
    return name if name.startswith("arn:") else f"arn:aws:iam::{ACCOUNT}:policy/{name}"


def on(at, verb, holder, request=None, **options):
    """`verb` has {} where the holder's type goes, as in `Put{}Policy`."""
    kind, name = holder.split("/")
    request = {f"{kind}Name": name} | (request or {})
    return record(at, f"iam:{verb.format(kind.title())}", request, **options)


def create(at, holder="role/api", trust=TRUST, tags=None, **options):
    request = {"assumeRolePolicyDocument": trust} if holder.startswith("role/") else {}
    return on(at, "Create{}", holder, request | (_tags(tags) if tags else {}), **options)


def tag(at, tags, holder="role/api", **options):
    return on(at, "Tag{}", holder, _tags(tags), **options)


def untag(at, *keys, holder="role/api", **options):
    return on(at, "Untag{}", holder, {"tagKeys": list(keys)}, **options)


def _tags(tags):
    return {"tags": [{"key": key, "value": value} for key, value in tags.items()]}


def destroy(at, holder="role/api", **options):
    return on(at, "Delete{}", holder, **options)


def put(at, name="app", document=GOOD, holder="role/api", **options):
    return on(
        at, "Put{}Policy", holder, {"policyName": name, "policyDocument": document}, **options
    )


def delete(at, name="app", holder="role/api", **options):
    return on(at, "Delete{}Policy", holder, {"policyName": name}, **options)


def attach(at, name="shared", holder="role/api", **options):
    return on(at, "Attach{}Policy", holder, {"policyArn": arn(name)}, **options)


def detach(at, name="shared", holder="role/api", **options):
    return on(at, "Detach{}Policy", holder, {"policyArn": arn(name)}, **options)


def bound(at, name="limits", holder="role/api", **options):
    request = {"permissionsBoundary": arn(name)}
    return on(at, "Put{}PermissionsBoundary", holder, request, **options)


def set_trust(at, document, holder="role/api", **options):
    return on(at, "UpdateAssume{}Policy", holder, {"policyDocument": document}, **options)


def create_policy(at, name="shared", document=GOOD, **options):
    request = {"policyName": name, "policyDocument": document}
    created = {"responseElements": {"policy": {"defaultVersionId": "v1"}}}
    return record(at, "iam:CreatePolicy", request, **options) | created


def new_version(at, document, name="shared", version="v2", **options):
    request = {"policyArn": arn(name), "policyDocument": document, "setAsDefault": True}
    created = {"responseElements": {"policyVersion": {"versionId": version}}}
    return record(at, "iam:CreatePolicyVersion", request, **options) | created


def delete_policy(at, name="shared", **options):
    return record(at, "iam:DeletePolicy", {"policyArn": arn(name)}, **options)


def join(at, group="readers", user="ops", **options):
    return record(at, "iam:AddUserToGroup", {"groupName": group, "userName": user}, **options)


def leave(at, group="readers", user="ops", **options):
    return record(at, "iam:RemoveUserFromGroup", {"groupName": group, "userName": user}, **options)


def denied(at, action="s3:GetObject", holder="role/api", resource="*", because="", **options):
    kind, name = holder.split("/")
    who = f"arn:aws:iam::{ACCOUNT}:{holder}"
    message = (
        f"User: {who} is not authorized to perform: {action} on resource: {resource} {because}"
    )
    options = {"agent": "Boto3/1.40.0"} | options
    call = record(at, action, error=("AccessDenied", message), by=name, **options)
    return call | ({"userIdentity": {"type": "IAMUser", "arn": who}} if kind == "user" else {})


def unrelated_failure(at, **options):
    return record(
        at, "rds:CreateDBInstance", {"dBInstanceIdentifier": "db"}, error=LIMIT, **options
    )
