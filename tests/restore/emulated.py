"""Plays CloudTrail records onto moto, and reads back what each holder is given."""

import functools
import io
import json
import os
import random
import re
import subprocess
import zipfile

import botocore.session
from botocore import xform_name

from detector.cloudtrail.parameters import as_api_value
from detector.policy.documents import as_list
from detector.util.nested import value_at
from tests.support.command import detector
from tests.support.records import ACCOUNT, lines
from tests.support.tools import AWS_CLI
from tests.support.warm_aws import path_with_aws

_session = botocore.session.Session()


class Cloud:
    """One account on moto."""

    def __init__(self, url, account):
        self.url, self.account = url, account
        sts = _session.create_client("sts", endpoint_url=url)
        arn = f"arn:aws:iam::{account}:role/on-call"
        keys = sts.assume_role(RoleArn=arn, RoleSessionName="test")["Credentials"]
        self._keys = (keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        self.env = dict(zip(names, self._keys, strict=True)) | {"AWS_ENDPOINT_URL": url}
        self.client = functools.cache(self._client)
        self.iam = self.client("iam")

    def _client(self, service):
        key, secret, token = self._keys
        return _session.create_client(
            service,
            endpoint_url=self.url,
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            aws_session_token=token,
        )

    def play(self, records):
        """Makes the calls that succeeded, and returns the records."""
        for record in records:
            if "errorCode" not in record and not record.get("readOnly"):
                self.call(record)
        return records

    def call(self, record):
        client = self.client(record["eventSource"].split(".")[0])
        name = re.sub(r"\d{8}(v\d)?$", "", record["eventName"])
        request = as_api_value(record["requestParameters"], capitalise=True)
        request |= _AS_THE_API_TAKES.get(name, lambda _: {})(record["requestParameters"])
        taken = client.meta.service_model.operation_model(name).input_shape.members
        if client.meta.service_model.service_name == "ecr":  # Its names are as CloudTrail's.
            request = record["requestParameters"]
        return getattr(client, xform_name(name))(**{k: v for k, v in request.items() if k in taken})

    def access(self):
        """Pairs of a holder and something that it has, read without the detector's help."""
        details = self.iam.get_account_authorization_details(Filter=["Role", "User", "Group"])
        found = set()
        for kind in ("Role", "User", "Group"):
            for each in details[f"{kind}DetailList"]:
                found |= {(each["Arn"].split("/")[-1], e) for e in self._held_by(kind, each)}
        for profile in self.iam.list_instance_profiles()["InstanceProfiles"]:
            found |= {(profile["InstanceProfileName"], e["RoleName"]) for e in profile["Roles"]}
        return found

    def _held_by(self, kind, detail):
        documents = [each["PolicyDocument"] for each in detail.get(f"{kind}PolicyList", [])]
        for attached in detail["AttachedManagedPolicies"]:
            arn = attached["PolicyArn"]
            default = self.iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
            version = self.iam.get_policy_version(PolicyArn=arn, VersionId=default)
            documents.append(version["PolicyVersion"]["Document"])
        yield from (f"member of {each}" for each in detail.get("GroupList", []))
        if kind == "Role":
            role = self.iam.get_role(RoleName=detail["RoleName"])["Role"]
            documents.append(role["AssumeRolePolicyDocument"])
            yield f"bounded by {role.get('PermissionsBoundary', {}).get('PermissionsBoundaryArn')}"
        yield from (text for document in documents for text in statements_in(document))

    def inline(self, role):
        names = self.iam.list_role_policies(RoleName=role)["PolicyNames"]
        found = (self.iam.get_role_policy(RoleName=role, PolicyName=name) for name in names)
        return {each["PolicyName"]: each["PolicyDocument"] for each in found}

    def attached(self, role):
        found = self.iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"]
        return sorted(each["PolicyName"] for each in found)


def new_account(moto):
    return Cloud(moto, f"{random.SystemRandom().randrange(10**11, 10**12)}")


def happen(cloud, *records):
    """Plays the records in the cloud's account, and returns them as its trail."""
    return cloud.play(json.loads(json.dumps(records).replace(ACCOUNT, cloud.account)))


def in_shell(cloud, script, **env):
    path = path_with_aws(AWS_CLI.require())
    env = os.environ | cloud.env | {"PATH": path} | env
    return subprocess.run(["sh"], input=script, env=env, capture_output=True, text=True)


def outcomes(steps):
    return [(each["call"], each["item"].split("/")[-1], each["status"]) for each in steps]


def statements_in(document):
    """As text, and once for each AWS principal that a statement names."""
    document = json.loads(document) if isinstance(document, str) else document
    for statement in document["Statement"]:
        for name in as_list(value_at(statement, "Principal", "AWS")) or [None]:
            named = {"Principal": statement["Principal"] | {"AWS": name}} if name else {}
            yield json.dumps(statement | named, sort_keys=True)


def save_scan(records, folder, *options):
    """The path of the JSON that `scan` gives."""
    path = folder / "scan.json"
    path.write_text(
        detector("scan", "-", "--format", "json", *options, stdin=lines(records)).stdout
    )
    return path


def _code(_):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("index.py", "")
    return {"Code": {"ZipFile": data.getvalue()}}


def _bucket(request):
    return {"Bucket": request["bucketName"], "Policy": json.dumps(request.get("bucketPolicy"))}


_AS_THE_API_TAKES = {
    "CreateBucket": _bucket,
    "PutBucketPolicy": _bucket,
    "DeleteBucketPolicy": _bucket,
    "CreateFunction": _code,
    "CreateSecurityGroup": lambda request: {"Description": request["groupDescription"]},
}
