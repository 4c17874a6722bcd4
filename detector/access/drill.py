"""The policy that a drill loses, which tells the drill's incident from a real one.

A role's name plays no part. Whoever has lost only this policy has lost nothing, since it allows one
read in a bucket that cannot exist: S3 refuses a name with an underscore.
"""

import json
from typing import Any

from detector.cloudtrail.arn import Arn
from detector.policy.documents import parse_document

POLICY_NAME = "cloudtrail-detector-drill"

_BUCKET = "cloudtrail-detector-drill_no-such-bucket"


def drill_document(partition: str, run: str, *, malformed: bool = False) -> str:
    """The drill's policy. `run` is letters and digits that tell one drill from the next."""
    return json.dumps(_policy(partition, run, malformed))


def drill_run(name: object, document: str | None, *, malformed: bool = False) -> str | None:
    """The run that wrote this inline policy, or None if the policy is not exactly a drill's."""
    if name != POLICY_NAME or not document:
        return None
    match parsed := parse_document(document):
        case {"Statement": [{"Sid": str(run), "Resource": str(arn)}]}:
            return run if parsed == _policy(Arn.parse(arn).partition, run, malformed) else None
    return None


def _policy(partition: str, run: str, malformed: bool) -> dict[str, Any]:
    statement = {
        "Sid": run,
        "Effect": "Drill" if malformed else "Allow",
        "Action": "s3:GetObject",
        "Resource": f"arn:{partition}:s3:::{_BUCKET}/nothing",
    }
    return {"Version": "2012-10-17", "Statement": [statement]}
