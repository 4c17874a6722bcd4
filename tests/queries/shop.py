"""A day in a shop's account, about which every kind of question can be asked."""

import json

from tests.support import iam, workload
from tests.support.iam import LONG_AGO
from tests.support.records import ACCOUNT, policy, record

OTHER = "444455556666"
ROLE = f"arn:aws:iam::{ACCOUNT}:role"
BUCKET = "arn:aws:s3:::invoices"
ISSUER = "oidc.eks.us-east-1.amazonaws.com/id/PROD"
PROVIDER = f"arn:aws:iam::{ACCOUNT}:oidc-provider/{ISSUER}"
ADMIN = "AWSReservedSSO_Admin_0123456789abcdef"
READ_ONLY = "arn:aws:iam::aws:policy/ReadOnlyAccess"


def allow(action, resource="*", **more):
    return {"Effect": "Allow", "Action": action, "Resource": resource} | more


def deny(action, resource="*", **more):
    return allow(action, resource, **more) | {"Effect": "Deny"}


def document(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": list(statements)})


def to(*principals):
    return {"Principal": {"AWS": list(principals)}}


def trusting(sub):
    claims = {f"{ISSUER}:sub": f"system:serviceaccount:{sub}", f"{ISSUER}:aud": "sts.amazonaws.com"}
    web_identity = {"Principal": {"Federated": PROVIDER}, "Condition": {"StringLike": claims}}
    return document({"Effect": "Allow", "Action": "sts:AssumeRoleWithWebIdentity"} | web_identity)


def assumes(at, sub="shop:api", role="api", **options):
    arn, name = f"{ROLE}/{role}", f"system:serviceaccount:{sub}"
    identity = {"type": "WebIdentityUser", "userName": name, "identityProvider": PROVIDER}
    call = record(at, "sts:AssumeRoleWithWebIdentity", {"roleArn": arn}, **options)
    return call | {"userIdentity": identity, "readOnly": True, "resources": [{"ARN": arn}]}


def associates(at, role="worker", association="a-1", verb="Create"):
    request = {"name": "prod", "namespace": "shop", "serviceAccount": "worker"}
    request |= {"roleArn": f"{ROLE}/{role}"}
    answer = {"responseElements": {"association": request | {"associationId": association}}}
    return record(at, f"eks:{verb}PodIdentityAssociation", request) | answer


def dissociates(at, association="a-1"):
    request = {"name": "prod", "associationId": association}
    return record(at, "eks:DeletePodIdentityAssociation", request, by="janitor")


def bucket_policy(at, *statements, **options):
    request = {"bucketName": "invoices", "bucketPolicy": json.loads(document(*statements))}
    return record(at, "s3:PutBucketPolicy", request, **options)


def reads_object(at, by="api", bucket="invoices"):
    call = record(at, "s3:GetObject", {"bucketName": bucket, "key": "a"}, by=by, agent="Boto3/1.40")
    return call | {"eventCategory": "Data"}


def role(name, *statements, trust=iam.TRUST, **options):
    """A role that has long had these statements as its inline policy `app`."""
    holder = f"role/{name}"
    put = [iam.put(LONG_AGO + 1, "app", document(*statements), holder, **options)]
    return [iam.create(LONG_AGO, holder, trust, **options), *(put if statements else ())]


POD_IDENTITY = iam.TRUST.replace("ec2.", "pods.eks.")
READS_INVOICES = allow("s3:GetObject", f"{BUCKET}/*")
STORY = [
    *role("api", READS_INVOICES, allow("ssm:GetParameter"), trust=trusting("shop:api")),
    *role("worker", allow("s3:GetObject", f"{BUCKET}/2025/*"), trust=POD_IDENTITY),
    *role("auditor"),
    associates(LONG_AGO + 5),
    iam.attach(LONG_AGO + 2, READ_ONLY, "role/auditor"),
    iam.create_policy(LONG_AGO, "legacy", policy("secretsmanager:GetSecretValue")),
    iam.attach(LONG_AGO + 3, "legacy"),
    iam.attach(LONG_AGO + 4, "legacy", "role/worker"),
    iam.put(LONG_AGO + 5, "deploy", policy("iam:PassRole")),
    bucket_policy(LONG_AGO + 6, READS_INVOICES | to(f"arn:aws:iam::{OTHER}:root")),
    workload.create_scp(LONG_AGO, "ec2:*"),
    assumes(-7300),
    *workload.in_use(),
    workload.attach_scp(-60, ACCOUNT),
    iam.put(0, "app", document(READS_INVOICES), by=ADMIN, session="dana", agent="aws-cli/2.17"),
    workload.fails(40, "because no identity-based policy allows the ssm:GetParameter action"),
]
