"""Where the AWS console shows the subject of an incident."""

from urllib.parse import quote

from detector.cloudtrail.event import partition_of
from detector.correlation.incident import Incident

_CONSOLES = {
    "aws": "https://console.aws.amazon.com",
    "aws-us-gov": "https://console.amazonaws-us-gov.com",
    "aws-cn": "https://console.amazonaws.cn",
}


def console_url(incident: Incident) -> str | None:
    """None for a subject with no page of its own, or a partition with no known console."""
    console = _CONSOLES.get(partition_of(incident.latest))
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
