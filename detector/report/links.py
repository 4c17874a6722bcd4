"""Where the AWS console shows the subject of an incident."""

import re
from urllib.parse import quote

from detector.correlation.incident import Incident

_CONSOLES = {
    "aws": "https://console.aws.amazon.com",
    "aws-us-gov": "https://console.amazonaws-us-gov.com",
    "aws-cn": "https://console.amazonaws.cn",
}
_PARTITION_OF_REGION = {
    "us-gov-": "aws-us-gov",
    "cn-": "aws-cn",
    "eusc-": "aws-eusc",
    "us-iso": "aws-iso",
    "eu-iso": "aws-iso",
}


def console_url(incident: Incident) -> str | None:
    """None for a subject with no page of its own, or a partition with no known console."""
    console = _CONSOLES.get(_partition(incident))
    kind, _, name = incident.subject.partition("/")
    if console is None or not name:
        return None
    name, region = quote(name, safe=""), quote(incident.latest.region or "", safe="")
    match kind:
        case "role" | "user" | "group":
            return f"{console}/iam/home#/{kind}s/details/{name}"
        case "policy" if arn := incident.latest.policy_arn:
            return f"{console}/iam/home#/policies/details/{quote(arn, safe='')}"
        case "policy":
            return f"{console}/iam/home#/policies"
        case "bucket":
            return f"{console}/s3/buckets/{name}?tab=permissions"
        case "key" if region:
            return f"{console}/kms/home?region={region}#/kms/keys/{name}"
    return None


def _partition(incident: Incident) -> str:
    if arn := re.match(r"arn:([^:]+):", incident.latest.caller or ""):
        return arn[1]
    region = incident.latest.region or ""
    return next(
        (name for key, name in _PARTITION_OF_REGION.items() if region.startswith(key)), "aws"
    )
