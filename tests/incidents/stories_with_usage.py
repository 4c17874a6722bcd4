"""Random stories in which workloads make calls while their access changes."""

import json

from detector.util.durations import HOUR
from tests.support import iam, workload
from tests.support.records import ACCOUNT, policy, record
from tests.support.workload import BY_DENY, BY_SCP, READ, fails, in_use, works

_BUCKET = "arn:aws:s3:::orders"
_CALLS = [
    {},
    {},
    {"action": "sqs:ListQueues", "resource": None},
    {"action": "s3:GetBucketPolicy", "resource": _BUCKET},
]
_DOCUMENTS = [policy(READ, "sqs:*"), policy("sqs:*"), policy(READ), policy("ssm:*", effect="Deny")]
_ADMITS_API = json.dumps(
    {
        "Statement": {
            "Effect": "Allow",
            "Action": "*",
            "Resource": "*",
            "Principal": {"AWS": f"arn:aws:iam::{ACCOUNT}:role/api"},
        }
    }
)


def story_with_usage(chance, length):
    """Two roles and a successor, whose calls work and fail with little regard to the changes."""
    at, records = 3 * HOUR, [*in_use(3 * HOUR), *in_use(3 * HOUR, by="web")]
    while len(records) < length:
        at += chance.choice([0, 1, 10, 30, 61, 61, 121, 301, 601, 3601])
        name = chance.choice(["api", "api", "api", "web", "api-v2"])
        role, call = f"role/{name}", chance.choice(_CALLS) | {"by": name}
        document, because = chance.choice(_DOCUMENTS), chance.choice(["", "", BY_SCP, BY_DENY])
        bucket = {"bucketName": "orders"}
        traffic = [
            [works(at, **call)],
            [works(at + gap, **call) for gap in (0, 70)],
            [fails(at, because, **call)],
            [fails(at + gap, because, **call) for gap in (0, 40, 80)],
        ]
        changes = [
            [iam.put(at, chance.choice(["app", "guard"]), document, role)],
            [iam.put(at, "app", _DOCUMENTS[0], role)],
            [iam.delete(at, chance.choice(["app", "guard"]), role)],
            [chance.choice([iam.attach, iam.detach])(at, holder=role)],
            [iam.new_version(at, document)],
            [iam.destroy(at, role), iam.create(at + 3, chance.choice([role, "role/api-v2"]))],
            [chance.choice([workload.attach_scp, workload.detach_scp])(at)],
            [workload.create_scp(at, chance.choice(["ssm:*", "ec2:*"]))],
            [record(at, "s3:PutBucketPolicy", bucket | {"bucketPolicy": _ADMITS_API})],
            [record(at, "s3:DeleteBucketPolicy", bucket)],
        ]
        records += chance.choice(chance.choice([traffic, changes]))
    return [call | {"eventID": f"{chance.getrandbits(64):x}"} for call in records], at + 80
